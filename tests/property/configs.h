/* The config.json of a small model of any family, in any shape. */
#pragma once

#include "base/buffer.h"
#include "dice.h"

typedef struct {
    int vocabulary;
    bool rounded;   /* it will run in 16 or 8 bits */
    bool quantized; /* it names a scheme */
} config_needs;

void draw_config(dice *d, config_needs needs, buffer *config);
