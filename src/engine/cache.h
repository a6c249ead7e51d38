/* What sequences hold of the devices' state, and what they leave for those that start the same way.
 *
 * Each full page of accepted tokens gets a prefix_id, under which its KV pages are published, and
 * perhaps a saved recurrent state. A sequence can resume at the end of such a page if the cache has
 * all that the next row reads. Windows and recurrent states are of use at just one position, so
 * they are kept at the checkpoints where a later prompt is likely to part from this one: near its
 * prompt's end, near its reply's end, where it resumed, and at a fork. */
#pragma once

#include "engine/cache_pool.h"
#include "engine/sequence.h"
#include "runtime/page_tables.h"

typedef struct {
    page_tables tables;
    int pages;        /* enough for any one sequence */
    int idle_pages;   /* the most unused ones that may keep their memory */
    int saved_states; /* of a model with recurrent state */
    bool no_prefixes; /* nothing is published */
    int steps_ahead;  /* with a sequence's rows, that may start before one of them has finished */
} cache_options;

typedef struct {
    page_tables tables;
    step_limits limits;
    bool no_prefixes;
    int steps_ahead;
    cache_pool pages, prefixes, states;
    held_pages *slot_tables; /* [slots][tables] */
    int32_t *slot_prefixes;  /* [slots][page_stride] */
} sequence_cache;

/* ---- cache.c: the pages that a running sequence holds ---- */

bool cache_init(sequence_cache *self, const step_limits *limits, const cache_options *options,
                arena *memory, infer_error *error);

/* Gives a sequence its slot's tables, with the longest prefix that it can resume from. */
void cache_attach(sequence_cache *self, sequence *s);
void cache_detach(sequence_cache *self, sequence *s);

int cache_held_pages(const sequence_cache *self, const sequence *s);
/* Those that it lacks to go on: for all its tokens, or for a whole window and some rows. */
int cache_missing_pages(const sequence_cache *self, const sequence *s);
/* These take all the pages or none: the missing ones; or those, and any for rows before `end`. */
bool cache_reserve(sequence_cache *self, sequence *s);
bool cache_extend(sequence_cache *self, sequence *s, int end);

/* The sequence's first `positions` are right. Publishes them, and gives back the pages that have
 * left their windows. */
void cache_commit(sequence_cache *self, sequence *s, int positions);

/* ---- prefixes.c: what others can find ---- */

typedef struct {
    prefix_id before;
    uint8_t salt[INFER_SALT_BYTES];
    int32_t tokens[PAGE_TOKENS];
} prefix_key;

typedef struct {
    prefix_id prefix;
    uint64_t table;
} page_key;

/* Recurrent state is not in the pages, so they are of no use without a saved one. */
static inline bool cache_is_shared(const sequence_cache *self) {
    return !self->no_prefixes && (!self->limits.recurrent || self->states.count > 0);
}

/* Sets `computed`, and shares what the rows from there on read. */
void prefix_resume(sequence_cache *self, sequence *s);
/* Whether `other`, which runs, is yet to publish more of the start of `s` than the cache had.
 * If so, `*fork` is where that ends. */
bool prefix_is_coming(const sequence_cache *self, const sequence *s, const sequence *other,
                      int *fork);
void prefix_publish(sequence_cache *self, sequence *s, int positions);
/* The name of the sequence's first `pages`, which it has found or published. */
prefix_id prefix_of(const sequence_cache *self, const sequence *s, int pages);
/* The published page that has the same tokens as one of those, or NO_ENTRY. */
int32_t prefix_find_page(const sequence_cache *self, const sequence *s, int table, int page);

/* ---- checkpoints.c: where windows and recurrent states are kept ---- */

/* Asks for a checkpoint at a position that the sequence has not reached. */
void checkpoint_at_fork(sequence *s, int position);
bool checkpoint_reads_page(const sequence *s, const page_table *table, int page);
/* The position at which the sequence's rows in a step must end, for its state to be saved. */
int checkpoint_next_stop(const sequence_cache *self, const sequence *s);
/* The drafts that a decoding sequence can take, and still save the states that it would without. */
int checkpoint_most_drafts(const sequence_cache *self, const sequence *s);
/* Once its rows are chosen: sets `saving`, if the state after them is worth it. */
void checkpoint_plan_save(sequence_cache *self, sequence *s, int running_count);
void checkpoint_commit(sequence_cache *self, sequence *s, int positions);
