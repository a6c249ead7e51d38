#include "engine/scheduler.h"

#include "base/numbers.h"

bool scheduler_init(scheduler *self, const step_limits *limits, int pages, int idle_pages,
                    arena *memory, infer_error *error) {
    *self = (scheduler){.limits = *limits};
    TAILQ_INIT(&self->running);
    TAILQ_INIT(&self->waiting);
    size_t rows = (size_t)limits->rows, sequences = (size_t)limits->sequences;
    batch *step = &self->step;
    step->page_stride = limits->page_stride;
    step->tokens = ARENA_NEW(memory, int32_t, rows, error);
    step->positions = ARENA_NEW(memory, int32_t, rows, error);
    step->row_sequences = ARENA_NEW(memory, int32_t, rows, error);
    step->output_rows = ARENA_NEW(memory, int32_t, rows, error);
    step->sequence_starts = ARENA_NEW(memory, int32_t, sequences + 1, error);
    step->pages = ARENA_NEW(memory, int32_t, sequences * (size_t)limits->page_stride, error);
    step->state_slots = ARENA_NEW(memory, int32_t, sequences, error);
    self->page_tables = ARENA_NEW(memory, int32_t, sequences * (size_t)limits->page_stride, error);
    self->slots = ARENA_NEW(memory, int32_t, sequences, error);
    for (int32_t slot = 0; self->slots && slot < limits->sequences; slot++)
        self->slots[slot] = slot;
    return self->slots && step->state_slots && step->tokens && step->positions &&
           step->row_sequences && step->output_rows && step->sequence_starts && step->pages &&
           self->page_tables && pages_init(&self->pool, pages, idle_pages, memory, error);
}

/* ---- Pages ---- */

/* Last page first, so that the start of a prefix is the last of it to be lost. */
static void release_pages(scheduler *self, sequence *s) {
    while (s->page_count > 0)
        pages_release(&self->pool, s->pages[--s->page_count]);
    s->computed = 0;
    s->prefix = EMPTY_PREFIX;
}

/* Takes pages for all its tokens, or none. */
static bool take_pages(scheduler *self, sequence *s) {
    int needed = DIVIDE_UP(s->length, PAGE_TOKENS);
    if (needed - s->page_count > self->pool.unused)
        return false;
    while (s->page_count < needed)
        s->pages[s->page_count++] = pages_take(&self->pool);
    return true;
}

/* Recurrent state is not in the pages, so they are of no use to another sequence. */
static bool shares_pages(const scheduler *self) {
    return self->limits.scan_width == 0;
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
        s->computed += PAGE_TOKENS;
    }
}

/* Whether a running sequence is about to compute the first page that `s` did not find. */
static bool next_page_is_coming(const scheduler *self, const sequence *s) {
    if (!could_share_next_page(self, s))
        return false;
    for (sequence *other = TAILQ_FIRST(&self->running); other; other = TAILQ_NEXT(other, link))
        if (other->prefix == s->prefix && other->length >= s->computed + PAGE_TOKENS &&
            memcmp(sequence_tokens(other) + s->computed, sequence_tokens(s) + s->computed,
                   PAGE_TOKENS * sizeof(int32_t)) == 0)
            return true;
    return false;
}

/* ---- Queues ---- */

void scheduler_add(scheduler *self, sequence *s) {
    s->reused = -1;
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
    TAILQ_INSERT_HEAD(&self->waiting, s, link);
    self->waiting_count++;
}

typedef enum { ADMITTED, PUT_OFF, NO_ROOM } admission;

static admission admit(scheduler *self, sequence *s) {
    s->slot = self->slots[self->running_count];
    s->pages = self->page_tables + (size_t)s->slot * (size_t)self->limits.page_stride;
    share_pages(self, s);
    bool put_off = next_page_is_coming(self, s);
    if (put_off || !take_pages(self, s)) {
        release_pages(self, s);
        return put_off ? PUT_OFF : NO_ROOM;
    }
    scheduler_remove(self, s);
    TAILQ_INSERT_TAIL(&self->running, s, link);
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

/* ---- Steps ---- */

/* Adds as many of the sequence's tokens as fit beside `held` rows and outputs kept for others. */
static void add_rows(scheduler *self, sequence *s, int held) {
    batch *step = &self->step;
    int last_with_room = s->next_output + self->limits.outputs - step->outputs - held;
    int end =
        MIN(MIN(s->length, last_with_room), s->computed + self->limits.rows - step->rows - held);
    s->rows = end - s->computed;
    s->outputs = MAX(end - s->next_output, 0);
    if (s->rows == 0)
        return;
    for (int position = s->computed; position < end; position++, step->rows++) {
        ((int32_t *)step->tokens)[step->rows] = sequence_tokens(s)[position];
        ((int32_t *)step->positions)[step->rows] = position;
        ((int32_t *)step->row_sequences)[step->rows] = step->sequences;
        if (position >= s->next_output)
            ((int32_t *)step->output_rows)[step->outputs++] = step->rows;
    }
    memcpy((int32_t *)step->pages + (size_t)step->sequences * (size_t)step->page_stride, s->pages,
           (size_t)s->page_count * sizeof *s->pages);
    ((int32_t *)step->state_slots)[step->sequences] = s->slot;
    ((int32_t *)step->sequence_starts)[++step->sequences] = step->rows;
}

static bool is_decoding(const sequence *s) {
    return s->length - s->computed == 1;
}

/* One that is put off keeps its seat, so those behind it cannot starve it. */
static void admit_waiting(scheduler *self) {
    sequence *s = TAILQ_FIRST(&self->waiting);
    for (int seats = self->limits.sequences - self->running_count; s && seats > 0; seats--) {
        if (self->step.rows == self->limits.rows || self->step.outputs == self->limits.outputs)
            return;
        sequence *next = TAILQ_NEXT(s, link);
        admission result = admit(self, s);
        if (result == NO_ROOM)
            return;
        if (result == ADMITTED)
            add_rows(self, s, 0);
        s = next;
    }
}

static void fill_step(scheduler *self, bool only_prompts) {
    self->step.rows = self->step.sequences = self->step.outputs = 0;
    int decoding = 0;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        decoding += is_decoding(s) && !only_prompts;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        decoding -= is_decoding(s) && !only_prompts;
        if (only_prompts && s->replying)
            s->rows = s->outputs = 0;
        else
            add_rows(self, s, decoding);
    }
    admit_waiting(self);
}

const batch *scheduler_next_step(scheduler *self) {
    make_room(self);
    if (self->prompts_first)
        fill_step(self, true);
    if (!self->prompts_first || self->step.rows == 0)
        fill_step(self, false);
    return &self->step;
}

void scheduler_advance(scheduler *self, sequence *s) {
    int full_before = s->computed / PAGE_TOKENS;
    s->computed += s->rows;
    s->next_output += s->outputs;
    s->replying |= s->computed == s->length;
    if (!shares_pages(self))
        return;
    for (int page = full_before; page < s->computed / PAGE_TOKENS; page++)
        pages_publish(&self->pool, s->pages[page], &s->prefix,
                      sequence_tokens(s) + (size_t)page * PAGE_TOKENS);
}
