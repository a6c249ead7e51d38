/* Continuous batching: decides what each step computes, and in which pages.
 *
 * Every sequence that is decoding gets its row. The oldest prompt gets half of what is left, so
 * that none starves, and the other half goes to the shortest prompts first. When pages run out, the
 * youngest sequence is preempted, and starts again later.
 * A prompt whose start another sequence is reading waits for those pages, and then shares them.
 * It belongs to one thread. */
#pragma once

#include <sys/queue.h>

#include "backend/backend.h"
#include "base/buffer.h"
#include "engine/pages.h"

typedef struct sequence {
    /* Its owner sets these, and appends a token whenever all have been computed. */
    buffer tokens;      /* int32_t */
    int length;         /* of tokens */
    int drafts;         /* guesses that follow them in `tokens`; a step may drop the last ones */
    int next_output;    /* the first position whose logits are still wanted */
    bool counts_tokens; /* for penalties */
    int counted;        /* the tokens that its slot has counts of; 0 once it loses the slot */

    uint64_t arrival;  /* both lists are in this order */
    int computed;      /* positions that the KV cache holds, or will after the started steps */
    int reused;        /* how many of them it found there when it first started; -1 before that */
    int rows, outputs; /* its share of the current step */

    int32_t *pages; /* its slot's page table, while it runs */
    int page_count;
    int shared_pages; /* the first ones, which others can find */
    prefix_id prefix; /* of those */
    int32_t slot;     /* for its recurrent state and its counts, while it runs */
    bool replying;    /* its whole prompt has been read */
    bool passed_over; /* it got no rows in the last step */
    bool running;
    TAILQ_ENTRY(sequence) link;
} sequence;

TAILQ_HEAD(sequence_list, sequence);

/* Costs are counted in rows at position 0. */
typedef struct {
    int pages;            /* enough for any one sequence */
    int idle_pages;       /* the most unused ones that may keep their memory */
    int mixed_cost;       /* what prompts may add to a step that others are waiting for */
    double position_cost; /* what attention adds to a row for each position before it */
} scheduler_options;

typedef struct {
    step_limits limits;
    scheduler_options options;
    page_pool pool;
    struct sequence_list running, waiting;
    int running_count, waiting_count;
    int32_t *slots;       /* those from running_count on are free */
    int32_t *page_tables; /* [slots][page_stride] */
    sequence **prompts;   /* [sequences], for sorting */
    uint64_t arrivals;
    bool prompts_first; /* nothing decodes in a step that can read a prompt */
} scheduler;

bool scheduler_init(scheduler *self, const step_limits *limits, scheduler_options options,
                    arena *memory, infer_error *error);

void scheduler_add(scheduler *self, sequence *s);
void scheduler_remove(scheduler *self, sequence *s);

/* Whether the sequence is decoding, and its state can be rolled back. */
bool scheduler_takes_drafts(const scheduler *self, const sequence *s);

/* Sets the rows and outputs of each running sequence. There must be a sequence. */
void scheduler_next_step(scheduler *self);
/* Moves them all past the step, as it starts. */
void scheduler_advance(scheduler *self);
/* Once the step's results are in: the sequence's first `positions` are right. It rolls back any
 * drafts past them, and shares the pages that they fill. */
void scheduler_commit(scheduler *self, sequence *s, int positions);

/* Overwrites or appends an entry of `tokens`. It leaves `length` alone. */
bool sequence_put(sequence *s, int position, int32_t token, infer_error *error);

static inline const int32_t *sequence_tokens(const sequence *s) {
    return (const int32_t *)s->tokens.data;
}
