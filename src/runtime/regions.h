/* A rank's memory: one allocation for each region, handed out in order. */
#pragma once

#include "backend/backend.h"
#include "base/numbers.h"

typedef enum { REGION_WEIGHTS, REGION_CACHE, REGION_STATE, REGION_VALUES, REGION_COUNT } region;

typedef struct {
    size_t bytes[REGION_COUNT];
    size_t saved_state_bytes; /* what each saved state adds to REGION_STATE */
} footprint;

/* With no bases, it only adds up the sizes, so what is measured cannot differ from what is used. */
typedef struct {
    char *bases[REGION_COUNT];
    footprint taken;
} regions;

static inline void *region_address(const regions *self, region where, size_t offset) {
    return self->bases[where] ? self->bases[where] + offset : NULL;
}

static inline void *region_take(regions *self, region where, size_t bytes) {
    size_t offset = self->taken.bytes[where];
    /* KV pages are already aligned, and without padding the cache's size is linear in them. */
    self->taken.bytes[where] += where == REGION_CACHE ? bytes : ROUND_UP(bytes, DEVICE_ALIGNMENT);
    return region_address(self, where, offset);
}
