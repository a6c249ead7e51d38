/* Deals a step's rows out to the running sequences. Every one that is decoding gets its row. The
 * oldest prompt gets half of what is left, so that none starves, and the other half goes to the
 * shortest prompts first.
 *
 * With several stages, a step takes only its share of the decoding sequences and of the prompts'
 * rows, so that each stage has a step to work on. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/scheduler.h"

/* Prompts take this many steps for each stage after the first, so that stages are idle for about a
 * sixteenth of their time. A step of fewer rows than the least would waste more than it gains. */
enum { STEPS_FOR_EACH_STAGE = 16, LEAST_PROMPT_ROWS = 64 };

typedef struct {
    int rows, outputs;
    double cost;
    int counted; /* tokens, of sequences that start their counts */
} allowance;

static int rows_left(const sequence *s) {
    return s->length - s->computed - s->rows;
}

/* Of the sequence's next `rows` rows. */
static double cost_of(const scheduler *self, const sequence *s, int rows) {
    double middle = s->computed + s->rows + (rows - 1) / 2.0;
    return rows * (1 + self->options.position_cost * middle);
}

/* Gives the sequence rows, while more than `kept` is left. The last may exceed the budget. */
static void give_rows(scheduler *self, sequence *s, allowance *left, allowance kept) {
    int end = MIN(s->length, checkpoint_next_stop(&self->cache, s));
    while (s->computed + s->rows < end && left->rows > kept.rows && left->cost > kept.cost) {
        bool is_output = s->computed + s->rows >= s->next_output;
        bool starts_counts = is_output && s->outputs == 0 && s->counts_tokens && s->counted == 0;
        int counted = starts_counts ? s->length : 0;
        if ((is_output && left->outputs <= kept.outputs) || counted > left->counted ||
            !cache_extend(&self->cache, s, s->computed + s->rows + 1))
            return;
        left->counted -= counted;
        left->rows--;
        left->outputs -= is_output;
        left->cost -= cost_of(self, s, 1);
        s->rows++;
        s->outputs += is_output;
    }
}

static int shorter_first(const void *a, const void *b) {
    const sequence *x = *(sequence *const *)a, *y = *(sequence *const *)b;
    if (rows_left(x) != rows_left(y))
        return rows_left(x) - rows_left(y);
    return x->arrival < y->arrival ? -1 : 1;
}

/* Others wait for the step if they are decoding, or can end a prompt long before the oldest does.
 * Then it is kept short. Prompts still get as much of it as decoding does. */
static double prompt_budget(const scheduler *self, const sequence *oldest, double decoding_cost) {
    const sequence *shortest = self->prompts[0];
    if (decoding_cost > 0 || self->others_wait)
        return fmax(self->options.mixed_cost, decoding_cost);
    if (shortest != oldest && !self->prompts_first &&
        cost_of(self, oldest, rows_left(oldest)) > self->limits.rows)
        return fmax(self->options.mixed_cost, 2 * cost_of(self, shortest, rows_left(shortest)));
    return DBL_MAX;
}

int scheduler_prompt_rows(int64_t tokens, int stages, int mixed_cost, int step_tokens) {
    if (stages == 1)
        return step_tokens;
    int64_t rows = tokens / ((int64_t)STEPS_FOR_EACH_STAGE * (stages - 1));
    int least = MAX(LEAST_PROMPT_ROWS, mixed_cost);
    return (int)MIN(MAX(ROUND_UP(rows, PAGE_TOKENS), least), step_tokens);
}

static int most_prompt_rows(const scheduler *self, int count) {
    int64_t tokens = 0;
    for (int i = 0; i < count; i++)
        tokens += self->prompts[i]->length - self->prompts[i]->resumed;
    return scheduler_prompt_rows(tokens, self->options.stages, self->options.mixed_cost,
                                 self->limits.rows);
}

static void share_among_prompts(scheduler *self, int count, allowance *left, double decoding_cost) {
    int withheld = MAX(left->rows - most_prompt_rows(self, count), 0);
    left->rows -= withheld;
    sequence *oldest = self->prompts[0];
    qsort(self->prompts, (size_t)count, sizeof(sequence *), shorter_first);
    double budget = left->cost = prompt_budget(self, oldest, decoding_cost);
    give_rows(self, oldest, left, (allowance){left->rows / 2, left->outputs / 2, budget / 2, 0});
    /* One row deep in a context may cost more than all. The others keep their half even so. */
    allowance overdraft = {.cost = fmin(left->cost - budget / 2, 0)};
    for (sequence **s = self->prompts; s < self->prompts + count; s++)
        give_rows(self, *s, left, *s == oldest ? (allowance){0} : overdraft);
    left->rows += withheld;
}

/* Drafts get only what nobody else wants: of rows, of outputs and of pages. */
static void give_draft_rows(scheduler *self, sequence *s, allowance *left) {
    int room =
        MIN(MIN(left->rows, left->outputs), self->exact_rows - (self->limits.rows - left->rows));
    int wanted = s->rows > 0 ? MIN(MIN(s->drafts, room), scheduler_most_drafts(self, s)) : 0;
    s->drafts = 0;
    while (s->drafts < wanted && cache_extend(&self->cache, s, s->length + s->drafts + 1))
        s->drafts++;
    s->rows += s->drafts;
    s->outputs += s->drafts;
    left->rows -= s->drafts;
    left->outputs -= s->drafts;
}

static bool only_prompts_may_run(const scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); self->prompts_first && s;
         s = TAILQ_NEXT(s, link))
        if (!s->replying)
            return true;
    return false;
}

/* Those in flight included. */
static int count_decoding(const scheduler *self) {
    int count = 0;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        count += s->length - s->computed <= 1;
    return only_prompts_may_run(self) ? 0 : count;
}

/* A step more keeps the first stage busy with prompts. For decoding, it would be one more batch to
 * read the weights for. */
int scheduler_most_steps(const scheduler *self) {
    int stages = self->options.stages;
    return stages + (stages > 1 && count_decoding(self) == 0);
}

int scheduler_most_decoding(const scheduler *self) {
    return DIVIDE_UP(count_decoding(self), self->options.stages);
}

bool scheduler_share_step(scheduler *self) {
    bool only_prompts = only_prompts_may_run(self);
    int decoding = count_decoding(self), places = scheduler_most_decoding(self);
    allowance left = {self->limits.rows, self->limits.outputs, DBL_MAX,
                      self->limits.counted_tokens};
    double decoding_cost = 0;
    int prompts = 0;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        s->rows = s->outputs = 0;
        if (scheduler_must_wait(self, s) || (only_prompts && s->replying))
            continue;
        if (rows_left(s) > 1 || only_prompts) {
            self->prompts[prompts++] = s;
        } else if (places-- > 0) {
            decoding_cost += cost_of(self, s, 1);
            give_rows(self, s, &left, (allowance){0});
        }
    }
    /* Those that decode in other steps wait for this one too. */
    if (prompts > 0)
        share_among_prompts(self, prompts, &left, fmax(decoding_cost, decoding > 0));
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        if (!scheduler_in_flight(self, s))
            give_draft_rows(self, s, &left);
    return left.rows < self->limits.rows;
}
