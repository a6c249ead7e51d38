/* Continuous batching: decides which sequences run, and what each step computes.
 *
 * When pages run out, the youngest sequence is preempted, and starts again later. A prompt whose
 * start an older sequence is reading waits for that, and then shares it.
 * With several stages, a step starts while earlier ones are in flight. A prompt's next rows need
 * not wait for them, but a decoding sequence's do, and so does preemption. It belongs to one
 * thread. */
#pragma once

#include "engine/cache.h"

/* Costs are counted in rows at position 0. */
typedef struct {
    cache_options cache;
    int mixed_cost;       /* what prompts may add to a step that others are waiting for */
    double position_cost; /* what attention adds to a row for each position before it */
    int stages;           /* that its steps are to keep busy; 0 means 1 */
} scheduler_options;

typedef struct {
    step_limits limits;
    scheduler_options options;
    sequence_cache cache;
    struct sequence_list running, waiting;
    int running_count, waiting_count;
    int32_t *slots;     /* those from running_count on are free */
    sequence **prompts; /* [sequences], for sorting */
    uint64_t arrivals;
    bool prompts_first; /* nothing decodes in a step that can read a prompt */
    bool others_wait;   /* for another engine's step, so this one's are kept short */
    int exact_rows; /* drafts never make a step larger, as that would change its results' bits */
} scheduler;

bool scheduler_init(scheduler *self, const step_limits *limits, scheduler_options options,
                    arena *memory, infer_error *error);

void scheduler_add(scheduler *self, sequence *s);
void scheduler_remove(scheduler *self, sequence *s);
/* The tokens that a sequence would find in the cache, if it were added now. */
int scheduler_count_cached(scheduler *self, sequence *s);

/* That the sequence can take in its next step; 0 unless it is decoding. */
int scheduler_most_drafts(const scheduler *self, const sequence *s);
/* Whether each running sequence can have one more row, with none preempted. */
bool scheduler_has_room(const scheduler *self);

/* The most rows that a step gives to prompts which have this many tokens in all. */
int scheduler_prompt_rows(int64_t tokens, int stages, int mixed_cost, int step_tokens);

/* How many steps should be in flight through the stages. */
int scheduler_most_steps(const scheduler *self);
/* How many sequences may decode in the next: the oldest of those that are ready. */
int scheduler_most_decoding(const scheduler *self);

/* Sets the rows and outputs of each running sequence, and the states that it restores and saves.
 * False if there is no step: if there is no sequence, or all must wait for those in flight. */
bool scheduler_next_step(scheduler *self);
/* Moves them all past the step, as it starts. */
void scheduler_advance(scheduler *self);
/* Once the step's results are in: the sequence's first `positions` are right. It rolls back any
 * drafts past them, and shares what they fill. */
void scheduler_commit(scheduler *self, sequence *s, int positions);

static inline bool scheduler_in_flight(const scheduler *self, const sequence *s) {
    return self->options.stages > 1 && s->committed < s->computed;
}

/* Its next rows wait for its next token, or for a state that is being saved: it saves one at a
 * time.
 */
static inline bool scheduler_must_wait(const scheduler *self, const sequence *s) {
    return scheduler_in_flight(self, s) && (s->computed >= s->length || s->saving != NO_ENTRY);
}

/* share_step.c: the part of scheduler_next_step that deals out the rows. False if it deals none. */
bool scheduler_share_step(scheduler *self);
