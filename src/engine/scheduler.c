#include "engine/scheduler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

/* How many sequences that wait for pages a step looks past. */
enum { MOST_OVERTAKEN = 64 };

bool scheduler_init(scheduler *self, const step_limits *limits, scheduler_options options,
                    arena *memory, infer_error *error) {
    *self = (scheduler){.limits = *limits, .options = options};
    TAILQ_INIT(&self->running);
    TAILQ_INIT(&self->waiting);
    size_t sequences = (size_t)limits->sequences;
    self->page_tables = ARENA_NEW(memory, int32_t, sequences * (size_t)limits->page_stride, error);
    self->prompts = ARENA_NEW(memory, sequence *, sequences, error);
    self->slots = ARENA_NEW(memory, int32_t, sequences, error);
    for (int32_t slot = 0; self->slots && slot < limits->sequences; slot++)
        self->slots[slot] = slot;
    return self->slots && self->page_tables && self->prompts &&
           pages_init(&self->pool, options.pages, options.idle_pages, memory, error);
}

/* ---- Pages ---- */

/* Last page first, so that the start of a prefix is the last of it to be lost. */
static void release_pages(scheduler *self, sequence *s) {
    while (s->page_count > 0)
        pages_release(&self->pool, s->pages[--s->page_count]);
    s->computed = s->shared_pages = s->drafts = s->counted = 0;
    s->prefix = EMPTY_PREFIX;
}

static int missing_pages(const sequence *s) {
    return DIVIDE_UP(s->length, PAGE_TOKENS) - s->page_count;
}

/* Takes pages for all its tokens, or none. */
static bool take_pages(scheduler *self, sequence *s) {
    if (missing_pages(s) > self->pool.unused)
        return false;
    while (missing_pages(s) > 0)
        s->pages[s->page_count++] = pages_take(&self->pool);
    return true;
}

/* Recurrent state is not in the pages, so they are of no use to another sequence. */
static bool shares_pages(const scheduler *self) {
    return !self->limits.recurrent;
}

/* The cache holds no logits, so a position whose logits are wanted must be computed again. */
static bool could_share_next_page(const scheduler *self, const sequence *s) {
    return shares_pages(self) && s->computed + PAGE_TOKENS <= s->next_output;
}

static void share_pages(scheduler *self, sequence *s) {
    while (could_share_next_page(self, s)) {
        int32_t page = pages_share(&self->pool, &s->prefix, sequence_tokens(s) + s->computed);
        if (page == NO_PAGE)
            return;
        s->pages[s->page_count++] = page;
        s->shared_pages++;
        s->computed += PAGE_TOKENS;
    }
}

/* Whether a running sequence will compute the first page that `s` did not find, before `s` could.
 */
static bool next_page_is_coming(const scheduler *self, const sequence *s) {
    if (!could_share_next_page(self, s))
        return false;
    for (sequence *other = TAILQ_FIRST(&self->running); other; other = TAILQ_NEXT(other, link))
        if (other->prefix == s->prefix && other->length >= s->computed + PAGE_TOKENS &&
            (!other->passed_over || other->length <= s->length) &&
            memcmp(sequence_tokens(other) + s->computed, sequence_tokens(s) + s->computed,
                   PAGE_TOKENS * sizeof(int32_t)) == 0)
            return true;
    return false;
}

/* ---- Queues ---- */

static void insert_by_arrival(struct sequence_list *list, sequence *s) {
    sequence *older = TAILQ_LAST(list, sequence_list);
    while (older && older->arrival > s->arrival)
        older = TAILQ_PREV(older, sequence_list, link);
    if (older)
        TAILQ_INSERT_AFTER(list, older, s, link);
    else
        TAILQ_INSERT_HEAD(list, s, link);
}

void scheduler_add(scheduler *self, sequence *s) {
    s->reused = -1;
    s->arrival = self->arrivals++;
    TAILQ_INSERT_TAIL(&self->waiting, s, link);
    self->waiting_count++;
}

void scheduler_remove(scheduler *self, sequence *s) {
    TAILQ_REMOVE(s->running ? &self->running : &self->waiting, s, link);
    --*(s->running ? &self->running_count : &self->waiting_count);
    if (s->running) {
        release_pages(self, s);
        self->slots[self->running_count] = s->slot;
    }
    s->running = false;
}

static void preempt(scheduler *self, sequence *s) {
    scheduler_remove(self, s);
    insert_by_arrival(&self->waiting, s);
    self->waiting_count++;
}

static int pages_of_younger(const scheduler *self, const sequence *s) {
    int pages = 0;
    for (sequence *other = TAILQ_LAST(&self->running, sequence_list);
         other && other->arrival > s->arrival; other = TAILQ_PREV(other, sequence_list, link))
        pages += other->page_count;
    return pages;
}

typedef enum { ADMITTED, AWAITS_PREFIX, AWAITS_OLDER, AWAITS_YOUNGER } admission;

static admission admit(scheduler *self, sequence *s) {
    s->slot = self->slots[self->running_count];
    s->pages = self->page_tables + (size_t)s->slot * (size_t)self->limits.page_stride;
    share_pages(self, s);
    admission result = ADMITTED;
    if (next_page_is_coming(self, s))
        result = AWAITS_PREFIX;
    else if (!take_pages(self, s))
        result = missing_pages(s) > self->pool.unused + pages_of_younger(self, s) ? AWAITS_OLDER
                                                                                  : AWAITS_YOUNGER;
    if (result != ADMITTED) {
        release_pages(self, s);
        return result;
    }
    scheduler_remove(self, s);
    insert_by_arrival(&self->running, s);
    self->running_count++;
    s->running = true;
    s->reused = s->reused < 0 ? s->computed : s->reused;
    return ADMITTED;
}

static void make_room(scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        while (!take_pages(self, s)) {
            sequence *youngest = TAILQ_LAST(&self->running, sequence_list);
            preempt(self, youngest);
            if (youngest == s)
                return;
        }
    }
}

/* A sequence that waits for a prefix keeps a slot free. One that waits for pages may be overtaken,
 * but not once those that overtook it are all that keeps it out. So neither starves. */
static void admit_waiting(scheduler *self) {
    int slots = self->limits.sequences - self->running_count, overtaken = 0;
    for (sequence *s = TAILQ_FIRST(&self->waiting), *next; s && slots > 0; s = next) {
        next = TAILQ_NEXT(s, link);
        admission result = admit(self, s);
        if (result == AWAITS_YOUNGER || (result == AWAITS_OLDER && ++overtaken > MOST_OVERTAKEN))
            return;
        slots -= result != AWAITS_OLDER;
    }
}

/* ---- Sharing a step ---- */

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
static void give_rows(const scheduler *self, sequence *s, allowance *left, allowance kept) {
    while (rows_left(s) > 0 && left->rows > kept.rows && left->cost > kept.cost) {
        bool is_output = s->computed + s->rows >= s->next_output;
        bool starts_counts = is_output && s->outputs == 0 && s->counts_tokens && s->counted == 0;
        int counted = starts_counts ? s->length : 0;
        if ((is_output && left->outputs <= kept.outputs) || counted > left->counted)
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
    if (decoding_cost > 0)
        return fmax(self->options.mixed_cost, decoding_cost);
    if (shortest != oldest && !self->prompts_first &&
        cost_of(self, oldest, rows_left(oldest)) > self->limits.rows)
        return fmax(self->options.mixed_cost, 2 * cost_of(self, shortest, rows_left(shortest)));
    return DBL_MAX;
}

static void share_among_prompts(scheduler *self, int count, allowance *left, double decoding_cost) {
    sequence *oldest = self->prompts[0];
    qsort(self->prompts, (size_t)count, sizeof(sequence *), shorter_first);
    double budget = left->cost = prompt_budget(self, oldest, decoding_cost);
    give_rows(self, oldest, left, (allowance){left->rows / 2, left->outputs / 2, budget / 2, 0});
    /* One row deep in a context may cost more than all. The others keep their half even so. */
    allowance overdraft = {.cost = fmin(left->cost - budget / 2, 0)};
    for (sequence **s = self->prompts; s < self->prompts + count; s++)
        give_rows(self, *s, left, *s == oldest ? (allowance){0} : overdraft);
}

/* Drafts get only what nobody else wants: of rows, of outputs and of pages. */
static void give_draft_rows(scheduler *self, sequence *s, allowance *left) {
    int room = (s->page_count + self->pool.unused) * PAGE_TOKENS - s->length;
    s->drafts = s->rows > 0 ? MIN(MIN(s->drafts, room), MIN(left->rows, left->outputs)) : 0;
    while (s->page_count * PAGE_TOKENS < s->length + s->drafts)
        s->pages[s->page_count++] = pages_take(&self->pool);
    s->rows += s->drafts;
    s->outputs += s->drafts;
    left->rows -= s->drafts;
    left->outputs -= s->drafts;
}

static void share_step(scheduler *self) {
    bool only_prompts = false;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        s->rows = s->outputs = 0;
        only_prompts |= self->prompts_first && !s->replying;
    }
    allowance left = {self->limits.rows, self->limits.outputs, DBL_MAX,
                      self->limits.counted_tokens};
    double decoding_cost = 0;
    int prompts = 0;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        if (only_prompts && s->replying)
            continue;
        if (rows_left(s) > 1 || only_prompts) {
            self->prompts[prompts++] = s;
        } else {
            decoding_cost += cost_of(self, s, 1);
            give_rows(self, s, &left, (allowance){0});
        }
    }
    if (prompts > 0)
        share_among_prompts(self, prompts, &left, decoding_cost);
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        give_draft_rows(self, s, &left);
}

/* ---- Steps ---- */

bool scheduler_takes_drafts(const scheduler *self, const sequence *s) {
    return shares_pages(self) && s->replying && s->length - s->computed == 1;
}

void scheduler_next_step(scheduler *self) {
    make_room(self);
    admit_waiting(self);
    share_step(self);
}

void scheduler_advance(scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        s->computed += s->rows;
        s->next_output += s->outputs;
        s->replying |= s->computed >= s->length;
        s->passed_over = s->rows == 0;
    }
}

void scheduler_commit(scheduler *self, sequence *s, int positions) {
    if (s->drafts > 0)
        s->computed = s->next_output = positions;
    s->drafts = 0;
    for (; shares_pages(self) && s->shared_pages < positions / PAGE_TOKENS; s->shared_pages++)
        pages_publish(&self->pool, s->pages[s->shared_pages], &s->prefix,
                      sequence_tokens(s) + (size_t)s->shared_pages * PAGE_TOKENS);
}

bool sequence_put(sequence *s, int position, int32_t token, infer_error *error) {
    if ((size_t)position * sizeof token < s->tokens.length)
        ((int32_t *)s->tokens.data)[position] = token;
    else
        buffer_append(&s->tokens, &token, sizeof token);
    return buffer_check(&s->tokens, error);
}
