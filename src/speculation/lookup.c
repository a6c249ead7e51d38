#include "speculation/lookup.h"

#include "base/numbers.h"

enum {
    LONG_MATCH = 32,   /* a longer one is no better */
    EDIT_TOKENS = 24,  /* the most that an edit may drop or add, for its copy to be found again */
    RESUMED_COPY = 4,  /* a nearby match of this length goes on with a copy */
    STARTED_COPY = 8,  /* and any other of this length starts one */
};

/* Each class's shortest match, and its chances before a reply has a record. */
static const struct {
    int length;
    float priors[MATCH_KINDS];
} CLASSES[MATCH_CLASSES] = {
    {0, {0, 0.4F}},      {1, {0.15F, 0.5F}}, {2, {0.3F, 0.7F}},
    {3, {0.45F, 0.8F}},  {4, {0.6F, 0.85F}}, {6, {0.7F, 0.85F}},
    {9, {0.8F, 0.88F}}, {16, {0.9F, 0.92F}}, {LONG_MATCH, {0.96F, 0.96F}},
};

static int class_of(int length) {
    int found = MATCH_CLASSES - 1;
    while (CLASSES[found].length > length)
        found--;
    return found;
}

static int match_length(const int32_t *tokens, int count, int next) {
    int length = 0;
    while (length < MIN(next, LONG_MATCH) &&
           tokens[next - 1 - length] == tokens[count - 1 - length])
        length++;
    return length;
}

/* With no match at all, one stray token may have replaced one of the copy's. */
static text_match find_nearby(const lookup *self, const int32_t *tokens, int count) {
    if (self->place == 0 || self->strayed > EDIT_TOKENS)
        return (text_match){0};
    text_match best = {.next = self->strayed == 0 ? self->place + 1 : 0};
    for (int next = self->place + 1; next < MIN(count, self->place + EDIT_TOKENS); next++) {
        int length = match_length(tokens, count, next);
        if (length > best.length)
            best = (text_match){next, length};
    }
    return best;
}

static void follow_copy(lookup *self, const int32_t *tokens, int count) {
    text_match longest = self->text.longest, nearby = find_nearby(self, tokens, count);
    bool copies = nearby.length >= RESUMED_COPY;
    if (!copies && self->strayed >= RESUMED_COPY && longest.length >= STARTED_COPY) {
        nearby = longest;
        copies = true;
    }
    self->place = copies ? nearby.next : self->place;
    self->strayed = copies ? 0 : self->strayed + 1;
    self->matches[MATCH_NEARBY] = nearby;
}

static void learn(lookup *self, const int32_t *tokens, int32_t token) {
    for (int kind = 0; kind < MATCH_KINDS; kind++) {
        text_match match = self->matches[kind];
        if (match.next > 0)
            hit_rate_add(&self->rates[kind][class_of(match.length)], tokens[match.next] == token);
    }
}

bool lookup_read(lookup *self, const int32_t *tokens, int count, int prompt_count,
                 infer_error *error) {
    for (int at = self->text.length; at < count; at++) {
        if (!suffixes_append(&self->text, tokens[at], error))
            return false;
        if (at < prompt_count)
            continue;
        learn(self, tokens, tokens[at]);
        follow_copy(self, tokens, at + 1);
        text_match longest = self->text.longest;
        self->matches[MATCH_LONGEST] = longest.length > 0 ? longest : (text_match){0};
    }
    return true;
}

/* A match that runs into the text's end goes on in its own guesses, as a repetition does. Each
 * guess that is right makes the match one longer. */
static guesses follow_match(const lookup *self, const int32_t *tokens, int kind, int most) {
    text_match match = self->matches[kind];
    guesses found = {0};
    for (int i = 0, end = self->text.length; match.next > 0 && i < most; i++) {
        int from = match.next + i, size = class_of(match.length + i);
        guesses_add(&found, from < end ? tokens[from] : found.tokens[from - end],
                    hit_rate_chance(self->rates[kind][size], CLASSES[size].priors[kind]));
    }
    return found;
}

guesses lookup_guess(const lookup *self, const int32_t *tokens, int most) {
    guesses longest = follow_match(self, tokens, MATCH_LONGEST, most);
    guesses nearby = follow_match(self, tokens, MATCH_NEARBY, most);
    return guesses_worth(&longest) > guesses_worth(&nearby) ? longest : nearby;
}

void lookup_free(lookup *self) {
    suffixes_free(&self->text);
    *self = (lookup){0};
}
