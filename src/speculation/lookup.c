#include "speculation/lookup.h"

#include <string.h>

#include "base/numbers.h"

enum {
    LONG_MATCH = 32,  /* a longer one is no better */
    EDIT_TOKENS = 24, /* the most that an edit may drop or add, for its copy to be found again */
    RESUMED_COPY = 3, /* a nearby match of this length goes on with a copy */
    STARTED_COPY = 6, /* and any other of this length starts one */
};
enum { NO_EDIT = -1 };

/* Each class's shortest match, and its chances before a reply has a record. */
static const struct {
    int length;
    float priors[MATCH_KINDS];
} CLASSES[MATCH_CLASSES] = {
    {0, {0, 0.4F}},     {1, {0.15F, 0.5F}},  {2, {0.3F, 0.7F}},
    {3, {0.45F, 0.8F}}, {4, {0.6F, 0.85F}},  {6, {0.7F, 0.85F}},
    {9, {0.8F, 0.88F}}, {16, {0.9F, 0.92F}}, {LONG_MATCH, {0.96F, 0.97F}},
};
#define EDIT_PRIOR 0.75F

static int class_of(int length) {
    int found = MATCH_CLASSES - 1;
    while (CLASSES[found].length > length)
        found--;
    return found;
}

/* ---- Edits ---- */

static bool has_run(const int32_t *tokens, int count, int at, infer_range run) {
    int size = run.end - run.first;
    return at + size <= count &&
           memcmp(tokens + at, tokens + run.first, (size_t)size * sizeof *tokens) == 0;
}

/* The newest edit of the tokens from `at` on, if it is likelier than not. */
static int find_edit(const lookup *self, const int32_t *tokens, int count, int at) {
    for (int age = 1; age <= MIN(self->edit_count, KEPT_EDITS); age++) {
        int index = (self->edit_count - age) % KEPT_EDITS;
        const text_edit *edit = &self->edits[index];
        if (has_run(tokens, count, at, edit->before))
            return hit_rate_chance(edit->rate, EDIT_PRIOR) > 0.5F ? index : NO_EDIT;
    }
    return NO_EDIT;
}

/* An insertion or a deletion is known by the token before it. */
static void add_edit(lookup *self, infer_range before, infer_range after) {
    if (before.end == before.first || after.end == after.first) {
        before.first--;
        after.first--;
    }
    self->edits[self->edit_count++ % KEPT_EDITS] = (text_edit){.before = before, .after = after};
}

/* ---- Guessing ---- */

typedef struct {
    int from; /* the position of the token to repeat */
    int edit; /* that it starts, or NO_EDIT */
} guess;

static guess advance(const lookup *self, const int32_t *tokens, int count, int kind,
                     match_cursor *cursor) {
    bool is_edit = cursor->pending.first < cursor->pending.end;
    int edit = kind == MATCH_COPY && !is_edit ? find_edit(self, tokens, count, cursor->match.next)
                                              : NO_EDIT;
    if (edit != NO_EDIT) {
        cursor->pending = self->edits[edit].after;
        cursor->match.next += self->edits[edit].before.end - self->edits[edit].before.first;
    }
    cursor->match.length++;
    return (guess){is_edit || edit != NO_EDIT ? cursor->pending.first++ : cursor->match.next++,
                   edit};
}

/* A match that runs into the text's end goes on in its own guesses, as a repetition does. */
static guesses follow(const lookup *self, const int32_t *tokens, int kind, int most) {
    match_cursor cursor = self->cursors[kind];
    guesses found = {0};
    for (int end = self->text.length; cursor.match.next > 0 && found.count < most;) {
        int size = class_of(cursor.match.length);
        guess next = advance(self, tokens, end, kind, &cursor);
        guesses_add(&found, next.from < end ? tokens[next.from] : found.tokens[next.from - end],
                    next.edit == NO_EDIT
                        ? hit_rate_chance(self->rates[kind][size], CLASSES[size].priors[kind])
                        : hit_rate_chance(self->edits[next.edit].rate, EDIT_PRIOR));
    }
    return found;
}

guesses lookup_guess(const lookup *self, const int32_t *tokens, int most) {
    guesses longest = follow(self, tokens, MATCH_LONGEST, most);
    guesses copy = follow(self, tokens, MATCH_COPY, most);
    return guesses_worth(&longest) > guesses_worth(&copy) ? longest : copy;
}

/* ---- Reading ---- */

/* Teaches the record of the cursor's guess at the token at `at`, and moves it on if it can. */
static bool check_guess(lookup *self, const int32_t *tokens, int at, int kind) {
    match_cursor *cursor = &self->cursors[kind];
    text_match before = cursor->match;
    if (before.next == 0)
        return false;
    guess next = advance(self, tokens, at, kind, cursor);
    bool hit = tokens[next.from] == tokens[at];
    hit_rate_add(next.edit == NO_EDIT ? &self->rates[kind][class_of(before.length)]
                                      : &self->edits[next.edit].rate,
                 hit);
    if (hit || next.edit == NO_EDIT)
        return hit;
    *cursor = (match_cursor){.match = {before.next + 1, before.length + 1}};
    return tokens[before.next] == tokens[at];
}

/* With no match at all, one stray token may have replaced one of the source's. */
static text_match find_copy(const lookup *self, const int32_t *tokens, int count) {
    int strayed = count - self->copied;
    if (self->source == 0 || strayed > EDIT_TOKENS)
        return (text_match){0};
    text_match best = {.next = strayed == 1 ? self->source + 1 : 0};
    for (int next = self->source + 1; next < MIN(count, self->source + EDIT_TOKENS); next++) {
        int length = 0;
        while (length < MIN(next - self->source, strayed) &&
               tokens[next - 1 - length] == tokens[count - 1 - length])
            length++;
        if (length > best.length)
            best = (text_match){next, length};
    }
    return best;
}

static void follow_copy(lookup *self, const int32_t *tokens, int count) {
    match_cursor *cursor = &self->cursors[MATCH_COPY];
    if (!check_guess(self, tokens, count - 1, MATCH_COPY))
        *cursor = (match_cursor){.match = find_copy(self, tokens, count)};
    text_match *copy = &cursor->match;
    if (copy->length < RESUMED_COPY) {
        if (count - self->copied <= RESUMED_COPY || self->text.longest.length < STARTED_COPY)
            return;
        *cursor = (match_cursor){.match = self->text.longest};
    } else if (count - copy->length >= self->copied && copy->next - copy->length >= self->source) {
        add_edit(self, (infer_range){self->source, copy->next - copy->length},
                 (infer_range){self->copied, count - copy->length});
    }
    self->source = copy->next;
    self->copied = count;
}

bool lookup_read(lookup *self, const int32_t *tokens, int count, int prompt_count,
                 infer_error *error) {
    for (int at = self->text.length; at < count; at++) {
        if (!suffixes_append(&self->text, tokens[at], error))
            return false;
        if (at < prompt_count)
            continue;
        check_guess(self, tokens, at, MATCH_LONGEST);
        text_match longest = self->text.longest;
        self->cursors[MATCH_LONGEST].match = longest.length > 0 ? longest : (text_match){0};
        follow_copy(self, tokens, at + 1);
    }
    return true;
}

void lookup_free(lookup *self) {
    suffixes_free(&self->text);
    *self = (lookup){0};
}
