/* Seeded choices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/numbers.h"

typedef struct {
    unsigned short state[3];
} dice;

static inline dice dice_of(int seed) {
    uint64_t bits = ((uint64_t)seed + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    return (dice){{(uint16_t)(bits >> 16), (uint16_t)(bits >> 32), (uint16_t)(bits >> 48)}};
}

static inline int roll(dice *d, int least, int most) {
    return least + (int)(erand48(d->state) * (most - least + 1));
}

static inline bool one_in(dice *d, int odds) {
    return roll(d, 1, odds) == 1;
}

#define PICK(d, choices) ((choices)[roll(d, 0, COUNT_OF(choices) - 1)])
