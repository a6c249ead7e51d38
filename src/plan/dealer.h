/* What the files that deal out axes share. */
#pragma once

#include "plan/plan.h"

/* Shares that differ by less than this are equal. */
#define SHARE_TOLERANCE 1e-9

/* Ranks, or runs of them. */
typedef struct {
    int count;
    double shares[INFER_MAX_RANKS]; /* they sum to 1 */
    double loads[INFER_MAX_RANKS];  /* bytes of weights dealt so far */
} takers;

/* What one stage's ops do with an axis. */
typedef struct {
    bool used;
    double channel_bytes; /* of the weights that are cut along it */
    int kv_heads, window; /* of the attention whose query heads it has; or 0 */
} axis_use;

/* It deals among the ranks of one stage. */
typedef struct {
    const sharding *plan;
    int first_rank;
    takers ranks;
    const axis_id *origins; /* [axes]: the model's own axis, of which each is a copy */
    axis_use *uses;         /* [axes] */
} dealer;

static inline infer_range *dealer_ranges(const dealer *d, axis_id id) {
    return d->plan->ranges + (size_t)id * (size_t)d->plan->ranks + d->first_rank;
}

/* A model's layers share their axes. This gives each block, such as one layer's attention or MLP,
 * copies of its heads and widths, so that the next block's remainders can go to other ranks.
 * Returns the origins, or NULL. */
axis_id *separate_blocks(program *p, arena *memory, infer_error *error);

/* A piece runs from one cut to the next, and the last may be short. Each taker gets the whole
 * pieces of its share, and the leftover ones go to those that they leave least full. */
void deal_pieces(const takers *to, const axis *a, double channel_bytes, infer_range *ranges);

/* Fills the ranges of an axis that has a leader. */
void follow_leader(const dealer *d, axis_id id);

/* Adds the weights that an axis's ranges give each rank. */
void add_loads(dealer *d, axis_id id);

/* Deals out every axis of heads. */
void deal_heads(dealer *d);
