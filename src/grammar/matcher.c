#include "grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"
#include "grammar/automaton.h"
#include "grammar/character_set.h"

enum {
    MAX_STEPS_PER_TOKEN = GRAMMAR_MAX_STEPS / 8,
    /* Past these, the automaton starts afresh from its current term. */
    MAX_KEPT_STATES = 4096,
    MAX_NEW_TERMS = 1 << 16,
    KEPT_MASKS = 8,
    WORTH_KEEPING = 1000, /* trie nodes that a mask took */
    MAX_FRONTIER = 32,
    MAX_FORCED_BYTES = 24,
    LAYOUT_BYTES = 256, /* of the reply's end, which show whether it is indented */
};

struct matcher {
    const token_vocabulary *vocabulary;
    infer_constraint *unstarted; /* until the machine has its copy */
    automaton machine;
    state_id state;
    state_id plain_character; /* matches one character of a plain token */
    int32_t first_terms;
    bool drops_space; /* the next token is the first of a text */
    bool done, refuses_drafts;
    buffer text;     /* the reply so far, for its keys */
    uint32_t *masks; /* [KEPT_MASKS + 1][mask_words]; the last is scratch */
    state_id mask_states[KEPT_MASKS];
    int masks_kept;
    infer_error failure;
};

/* ---- Starting ---- */

static term_id plain_character(term_store *store) {
    buffer set = {0};
    set_add(&set, ' ', '"' - 1);
    set_add(&set, '"' + 1, '\\' - 1);
    set_add(&set, '\\' + 1, LAST_CHARACTER);
    return term_of_set(store, &set, ENCODE_RAW);
}

/* The decoder will drop a first space, so the text's own, if it has one, takes two. */
static term_id allow_for_dropped_space(term_store *store, term_id whole) {
    term_id space = term_literal(store, " "), any = grammar_free_text(store, NOTHING, true);
    term_id unspaced = term_except(store, whole, grammar_then(store, space, any));
    return grammar_either(store, unspaced, grammar_then(store, space, whole));
}

static void start_machine(matcher *self, const term_store *from, term_id id, bool drops_space) {
    automaton *machine = &self->machine;
    memset(self->mask_states, 0, sizeof self->mask_states);
    if (!automaton_init(machine, from, &id, &self->failure))
        return;
    id = drops_space ? allow_for_dropped_space(&machine->store, id) : id;
    self->state = automaton_state(machine, id);
    self->plain_character = automaton_state(machine, plain_character(&machine->store));
    self->first_terms = machine->store.count;
}

/* From the current term alone. */
static void restart_machine(matcher *self) {
    automaton old = self->machine;
    start_machine(self, &old.store, old.states[self->state].id, false);
    automaton_free(&old);
}

/* Not before it is needed, so that requests in a queue share their constraint. */
static bool is_ready(matcher *self) {
    if (self->unstarted) {
        start_machine(self, &self->unstarted->store, self->unstarted->whole, self->drops_space);
        infer_constraint_close(self->unstarted);
        self->unstarted = NULL;
        self->masks = malloc((KEPT_MASKS + 1) * self->vocabulary->mask_words * sizeof *self->masks);
        if (!self->masks)
            store_fail_memory(&self->machine.store);
    }
    self->machine.store.steps_left = MAX_STEPS_PER_TOKEN;
    return !self->machine.store.failed;
}

/* ---- Following text ---- */

/* It adds the bytes to the text, which the caller may take back. */
static state_id follow(matcher *self, state_id state, span bytes) {
    automaton *machine = &self->machine;
    size_t start = self->text.length;
    buffer_append(&self->text, bytes.data, bytes.length);
    if (bytes.length == 0 || !store_check(&machine->store, &self->text))
        return DEAD_STATE;
    for (size_t at = 0; at < bytes.length && state != DEAD_STATE; at++) {
        state = automaton_next(machine, state, (unsigned char)bytes.data[at]);
        term_id id = machine->states[state].id;
        if (term_has(&machine->store, id, TERM_AT_KEY)) {
            span so_far = {self->text.data, start + at + 1};
            state = automaton_state(machine, distinct_learn_key(&machine->store, id, so_far));
        }
    }
    return state;
}

static state_id follow_drafts(matcher *self, token_ids drafts) {
    state_id state = self->state;
    for (int i = 0; i < drafts.count; i++)
        state = follow(self, state, vocabulary_text(self->vocabulary, drafts.ids[i]));
    return state;
}

/* Takes the text back to `length`. The reply may never go where its drafts did, so a failure there
 * ends only the drafts. */
static void leave_drafts(matcher *self, size_t length) {
    buffer_truncate(&self->text, length);
    if (self->machine.store.failed) {
        self->refuses_drafts = true;
        restart_machine(self);
    }
}

static state_id try_token(matcher *self, state_id state, int32_t token) {
    size_t length = self->text.length;
    state = follow(self, state, vocabulary_text(self->vocabulary, token));
    buffer_truncate(&self->text, length);
    return state;
}

/* ---- How many plain characters are sure to be allowed ---- */

typedef struct {
    state_id states[MAX_FRONTIER];
    int count;
    bool refuses_some, unsure;
} frontier;

static bool has_state(const frontier *f, state_id state) {
    for (int i = 0; i < f->count; i++)
        if (f->states[i] == state)
            return true;
    return false;
}

/* Adds the states that any rest of a plain character leads to. */
static void follow_character(automaton *machine, state_id state, state_id rest, frontier *reached) {
    if (state == DEAD_STATE) {
        reached->refuses_some = true;
    } else if (machine->states[state].needs_key || reached->count == MAX_FRONTIER) {
        reached->unsure = true;
    } else if (!automaton_accepts(machine, rest)) {
        for (int byte = 0, end; byte < BYTE_VALUES; byte = end) {
            state_id less = automaton_next(machine, rest, byte);
            end = automaton_run_end(machine, rest, byte);
            if (less == DEAD_STATE)
                continue;
            end = MIN(end, automaton_run_end(machine, state, byte));
            follow_character(machine, automaton_next(machine, state, byte), less, reached);
            if (reached->refuses_some && reached->count > 0)
                return;
        }
    } else if (!has_state(reached, state)) {
        reached->states[reached->count++] = state;
    }
}

/* Every plain token of up to that many characters is allowed. If `exactly`, no longer one is. */
static int count_plain(matcher *self, state_id state, bool *exactly) {
    frontier now = {.states = {state}, .count = 1};
    for (int count = 0; count < COUNTED_CHARACTERS; count++) {
        frontier next = {0};
        for (int i = 0; i < now.count; i++)
            follow_character(&self->machine, now.states[i], self->plain_character, &next);
        *exactly = next.count == 0 && !next.unsure;
        if (next.refuses_some || next.unsure)
            return count;
        *exactly = true;
        for (int i = 0; i < next.count; i++)
            *exactly &= has_state(&now, next.states[i]);
        if (*exactly)
            return COUNTED_CHARACTERS + 1; /* it is the same from here on */
        now = next;
    }
    return COUNTED_CHARACTERS;
}

/* ---- Masks ---- */

typedef struct {
    uint32_t *mask;
    state_id start;
    size_t visited;
    bool used_keys; /* so the mask is not that of the state alone */
} walk;

/* Rare tokens go on past a key and its value. Each of those is followed by itself. */
static void try_each(matcher *self, walk *w, const trie_node *first, const trie_node *end) {
    for (const trie_node *node = first; node < end; node++) {
        w->used_keys = true;
        if (node->token >= 0 && try_token(self, w->start, node->token) != DEAD_STATE)
            mask_set(w->mask, node->token, true);
    }
}

/* It skips subtrees whose tokens are all shorter than `from_length`. */
static void walk_trie(matcher *self, walk *w, const flat_trie *trie, int from_length) {
    automaton *machine = &self->machine;
    state_id path[MAX_TOKEN_BYTES + 1];
    path[0] = w->start;
    const trie_node *nodes = trie->nodes, *end = nodes + trie->count;
    size_t visited = 0;
    for (const trie_node *node = nodes; node < end; visited++) {
        state_id state =
            node->longest < from_length
                ? DEAD_STATE
                // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): its parent set it
                : automaton_next(machine, path[node->depth], node->byte);
        if (state == DEAD_STATE) {
            node = nodes + node->end;
            continue;
        }
        if (node->token >= 0)
            mask_set(w->mask, node->token, true);
        if (machine->states[state].needs_key) {
            try_each(self, w, node + 1, nodes + node->end);
            node = nodes + node->end;
        } else {
            path[node->depth + 1] = state;
            node++;
        }
    }
    w->visited += visited;
}

static void compute_mask(matcher *self, state_id state, uint32_t *mask) {
    const token_vocabulary *vocabulary = self->vocabulary;
    size_t words = vocabulary->mask_words;
    for (size_t i = 0; i < KEPT_MASKS; i++) {
        if (self->mask_states[i] == state) {
            memcpy(mask, self->masks + i * words, words * sizeof *mask);
            return;
        }
    }
    bool exactly;
    int plain = count_plain(self, state, &exactly);
    memcpy(mask, vocabulary->plain_masks + (size_t)plain * words, words * sizeof *mask);
    walk w = {.mask = mask, .start = state};
    if (!exactly)
        walk_trie(self, &w, &vocabulary->plain, plain + 1);
    walk_trie(self, &w, &vocabulary->others, 0);
    if (w.visited >= WORTH_KEEPING && !w.used_keys) {
        size_t slot = (size_t)self->masks_kept++ % KEPT_MASKS;
        self->mask_states[slot] = state;
        memcpy(self->masks + slot * words, mask, words * sizeof *mask);
    }
}

static bool may_end_with(matcher *self, state_id state, int32_t token) {
    span text = vocabulary_text(self->vocabulary, token);
    return automaton_accepts(&self->machine, state) ||
           (text.length > 0 && text.data[0] == SPECIAL_START &&
            automaton_accepts(&self->machine, try_token(self, state, token)));
}

static void intersect(uint32_t *restrict mask, const uint32_t *restrict other, size_t words) {
    for (size_t i = 0; i < words; i++)
        mask[i] &= other[i];
}

void matcher_narrow(matcher *self, token_ids drafts, token_ids ends, uint32_t *mask) {
    const token_vocabulary *vocabulary = self->vocabulary;
    term_store *store = &self->machine.store;
    size_t words = vocabulary->mask_words, length = self->text.length;
    if (!is_ready(self) || (drafts.count > 0 && self->refuses_drafts))
        return;
    state_id state = follow_drafts(self, drafts);
    uint32_t *allowed = self->masks + KEPT_MASKS * words;
    if (state != DEAD_STATE) {
        compute_mask(self, state, allowed);
        if (self->drops_space && drafts.count == 0)
            intersect(allowed, vocabulary->first_tokens, words);
        for (int i = 0; i < ends.count; i++)
            if (ends.ids[i] >= 0 && ends.ids[i] < vocabulary->size)
                mask_set(allowed, ends.ids[i], may_end_with(self, state, ends.ids[i]));
        if (!store->failed)
            intersect(mask, allowed, words);
    }
    if (drafts.count > 0)
        leave_drafts(self, length);
}

/* ---- The reply's own course ---- */

matcher *matcher_open(const infer_constraint *constraint, const token_vocabulary *vocabulary,
                      bool new_text, infer_error *error) {
    matcher *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->vocabulary = vocabulary;
    self->drops_space = new_text && vocabulary->first_tokens;
    self->unstarted = constraint_hold(constraint);
    return self;
}

void matcher_close(matcher *self) {
    if (!self)
        return;
    infer_constraint_close(self->unstarted);
    automaton_free(&self->machine);
    buffer_free(&self->text);
    free(self->masks);
    free(self);
}

static bool can_go_on(automaton *machine, state_id state) {
    for (int byte = 0; byte < BYTE_VALUES; byte = automaton_run_end(machine, state, byte))
        if (automaton_next(machine, state, byte) != DEAD_STATE)
            return true;
    return false;
}

static void forget_old_states(matcher *self) {
    const automaton *machine = &self->machine;
    if (machine->count >= MAX_KEPT_STATES ||
        machine->store.count >= self->first_terms + MAX_NEW_TERMS)
        restart_machine(self);
}

bool matcher_advance(matcher *self, int32_t token, infer_error *error) {
    automaton *machine = &self->machine;
    if (is_ready(self) && token >= 0) {
        self->state = follow(self, self->state, vocabulary_text(self->vocabulary, token));
        self->drops_space = false;
        self->done = automaton_accepts(machine, self->state) && !can_go_on(machine, self->state);
        if (self->state == DEAD_STATE)
            store_fail(&machine->store, INFER_ERROR_ARGUMENT,
                       "the constraint does not allow token %d", token);
        if (!machine->store.failed)
            forget_old_states(self);
    }
    if (machine->store.failed)
        *error = self->failure;
    return !machine->store.failed;
}

bool matcher_is_done(const matcher *self) {
    return self->done;
}

/* ---- Drafts ---- */

bool matcher_refuses_drafts(const matcher *self) {
    return self->refuses_drafts;
}

bool matcher_goes_on(matcher *self, token_ids drafts) {
    if (self->refuses_drafts || !is_ready(self))
        return false;
    size_t length = self->text.length;
    state_id state = follow_drafts(self, drafts);
    bool goes_on = state != DEAD_STATE && can_go_on(&self->machine, state);
    leave_drafts(self, length);
    return goes_on;
}

/* Where white space may come before `next`. Indented text gets a guess only after a colon. */
static int guess_layout(span text, bool allows_space, int next) {
    text = span_part(text, text.length - MIN(text.length, LAYOUT_BYTES), text.length);
    const char *end = text.data + text.length;
    bool after_colon = text.length >= 2 && (end[-1] == ':' || memcmp(end - 2, ": ", 2) == 0);
    if (text.length == 0 || (!after_colon && memchr(text.data, '\n', text.length)))
        return -1;
    return allows_space && (end[-1] == ':' || end[-1] == ',') ? ' ' : next;
}

/* The byte that must come next, or -1. If the only choice is of white space, it is a guess. */
static int next_forced_byte(matcher *self, state_id state, bool *is_guess) {
    automaton *machine = &self->machine;
    int spaces = 0, others = 0, space = -1, other = -1;
    for (int byte = 0, end = 0; byte < BYTE_VALUES && others <= 1; byte++) {
        end = byte < end ? end : automaton_run_end(machine, state, byte);
        if (automaton_next(machine, state, byte) == DEAD_STATE) {
            byte = end - 1;
        } else if (markup_is_space((char)byte)) {
            spaces++;
            space = byte;
        } else {
            others++;
            other = byte;
        }
    }
    *is_guess = spaces + others > 1;
    if (others != 1)
        return *is_guess ? -1 : space;
    return *is_guess ? guess_layout(span_of_buffer(&self->text), space == ' ', other) : other;
}

/* Adds the forced bytes to the text, and returns how many come before any guess. */
static size_t follow_forced(matcher *self, state_id state) {
    size_t sure = 0;
    for (size_t count = 0; count < MAX_FORCED_BYTES && state != DEAD_STATE; count++) {
        bool is_guess = false;
        int byte = automaton_accepts(&self->machine, state)
                       ? -1
                       : next_forced_byte(self, state, &is_guess);
        if (byte < 0)
            break;
        sure += sure == count && !is_guess;
        state = follow(self, state, (span){&(char){(char)byte}, 1});
    }
    return sure;
}

forced_token matcher_find_forced(matcher *self, token_ids drafts) {
    forced_token found = {.token = -1};
    if (self->refuses_drafts || !is_ready(self))
        return found;
    size_t length = self->text.length;
    state_id state = follow_drafts(self, drafts);
    size_t start = self->text.length, sure = follow_forced(self, state);
    if (self->text.length > start) {
        span text = span_part(span_of_buffer(&self->text), start, self->text.length);
        found.token = vocabulary_longest_token(self->vocabulary, text);
        found.is_sure = vocabulary_text(self->vocabulary, found.token).length < sure;
    }
    leave_drafts(self, length);
    return found;
}
