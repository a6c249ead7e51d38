#include "engine/reply.h"

#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"

/* Bounds the search when a model repeats a special token without end. */
enum { MAX_HELD_BYTES = 4 * MAX_STOP_BYTES };

bool reply_check_stops(const char *const *stops, size_t count, infer_error *error) {
    if (count > MAX_STOP_STRINGS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%zu stop strings are past the limit of %d", count,
                    MAX_STOP_STRINGS);
    for (size_t i = 0; i < count; i++) {
        span stop = {stops[i], strlen(stops[i])};
        if (!stop.length || stop.length > MAX_STOP_BYTES || span_valid_length(stop) < stop.length)
            return FAIL(error, INFER_ERROR_ARGUMENT, "a stop string must be 1 to %d bytes of UTF-8",
                        MAX_STOP_BYTES);
    }
    return true;
}

void reply_init(reply *self, const tokenizer *vocabulary, bool continues_text,
                const char *const *stops, size_t stop_count) {
    *self = (reply){.stops = stops,
                    .stop_count = stop_count,
                    .opening = REASONING_START,
                    .closing = REASONING_END};
    if (vocabulary)
        detokenizer_init(&self->decoder, vocabulary, continues_text, true);
}

/* ---- Reasoning ---- */

bool reply_allow_reasoning(reply *self, const char *opening, const char *closing,
                           const int32_t *prompt, size_t count, infer_error *error) {
    if (self->stop_count == 0)
        return true;
    buffer end = {0};
    detokenizer_spell_end(self->decoder.vocabulary, prompt, count, &end);
    self->opening = opening;
    self->closing = closing;
    self->section = markup_ends_with(end.data, end.length, opening) ? REPLY_REASONING : REPLY_START;
    bool ok = buffer_check(&end, error);
    buffer_free(&end);
    return ok;
}

/* After a mismatch, only this byte can start another match. */
static void follow_byte(reply *self, char c) {
    if (self->section == REPLY_REASONING) {
        self->matched = c == self->closing[self->matched] ? self->matched + 1 : c == *self->closing;
        if (self->matched == strlen(self->closing)) {
            self->section = REPLY_AFTER_REASONING;
            self->matched = 0;
        }
    } else if (self->section == REPLY_START && c == self->opening[self->matched]) {
        if (++self->matched == strlen(self->opening)) {
            self->section = REPLY_REASONING;
            self->matched = 0;
        }
    } else if (self->matched > 0 || !markup_is_space(c)) {
        self->section = REPLY_ANSWER;
    }
}

static bool holds(const char *text, span part) {
    return memmem(text, strlen(text), part.data, part.length);
}

static void follow_special(reply *self, span spelling) {
    bool is_tag = markup_is_tag(spelling.data, spelling.length) || holds(self->opening, spelling) ||
                  holds(self->closing, spelling);
    for (size_t i = 0; i < self->stop_count; i++)
        if (!is_tag && holds(self->stops[i], spelling))
            self->section = REPLY_ANSWER; /* such a stop string serves as an end token */
    if (is_tag)
        for (size_t i = 0; i < spelling.length && self->section != REPLY_ANSWER; i++)
            follow_byte(self, spelling.data[i]);
}

/* Moves through the sections with the text from `at` on. */
static void follow_text(reply *self, size_t at) {
    while (self->section != REPLY_ANSWER && at < self->text.length) {
        const char *unit = self->text.data + at;
        size_t length = markup_unit_length(unit);
        if (*unit == SPECIAL_START)
            follow_special(self, (span){unit + 1, length - 2});
        else
            follow_byte(self, *unit);
        at += length;
        if (self->section == REPLY_REASONING || self->section == REPLY_AFTER_REASONING)
            self->answer = at;
    }
}

/* ---- Stop strings ---- */

typedef enum { MATCH_NONE, MATCH_SO_FAR, MATCH_WHOLE } match;

/* Compares the text from `at` on with a stop string, with its special tokens or without them. */
static match match_at(const reply *self, size_t at, const char *stop, bool with_specials) {
    for (size_t start = at; *stop && at - start < MAX_HELD_BYTES;) {
        if (at == self->text.length)
            return MATCH_SO_FAR;
        const char *c = self->text.data + at;
        if (*c == SPECIAL_START || *c == SPECIAL_END)
            at += with_specials ? 1 : markup_unit_length(c);
        else if (*c == *stop++)
            at++;
        else
            return MATCH_NONE;
    }
    return *stop ? MATCH_NONE : MATCH_WHOLE;
}

static match match_stop(const reply *self, size_t at, const char *stop, bool in_special) {
    match found = match_at(self, at, stop, true);
    if (found != MATCH_WHOLE && !in_special) {
        match as_shown = match_at(self, at, stop, false);
        found = MAX(found, as_shown);
    }
    if (!found || strstr(stop, self->opening) || strstr(stop, self->closing))
        return found;
    if (at < self->answer)
        return MATCH_NONE;
    return self->section == REPLY_START ? MATCH_SO_FAR : found;
}

/* Where the first such match starts, or the special token that it starts in. */
static size_t find_stop(reply *self, match wanted) {
    for (size_t at = 0, unit = 0, next_unit = 0; at < self->text.length; at++) {
        if (at == next_unit) {
            unit = at;
            next_unit += markup_unit_length(self->text.data + at);
        }
        for (size_t i = 0; i < self->stop_count; i++) {
            if (*self->stops[i] != self->text.data[at] ||
                match_stop(self, at, self->stops[i], at > unit) != wanted)
                continue;
            self->stopped = wanted == MATCH_WHOLE ? self->stops[i] : NULL;
            return unit;
        }
    }
    return self->text.length;
}

static bool ends_with(span text, span end) {
    return text.length >= end.length &&
           (!end.length || !memcmp(text.data + text.length - end.length, end.data, end.length));
}

/* The decoder holds one byte more with each token, so a new stop string can only end at the last.
 */
static bool held_bytes_end_a_stop(const reply *self) {
    span held = detokenizer_peek(&self->decoder);
    for (size_t i = 0; held.length && i < self->stop_count; i++) {
        span stop = {self->stops[i], strlen(self->stops[i])};
        size_t seam = stop.length - MIN(stop.length, held.length);
        if (ends_with(held, span_part(stop, seam, stop.length)) &&
            ends_with(span_of_buffer(&self->text), span_part(stop, 0, seam)))
            return span_valid_length(held) == held.length;
    }
    return false;
}

static void decode(reply *self, int32_t token, bool last) {
    span special = detokenizer_special(self->decoder.vocabulary, token);
    self->decoder.skip_special = !self->keeps_specials || (special.length && self->tags.data &&
                                                           holds(self->tags.data, special));
    if (special.length && self->decoder.skip_special) {
        span held = detokenizer_peek(&self->decoder);
        if (span_valid_length(held) == held.length)
            detokenizer_finish(&self->decoder, &self->text); /* they came first */
        markup_append_special(&self->text, special.data, special.length);
    }
    detokenizer_push(&self->decoder, token, &self->text);
    if (last || held_bytes_end_a_stop(self))
        detokenizer_finish(&self->decoder, &self->text);
}

bool reply_advance(reply *self, int32_t token, bool last, infer_error *error) {
    if (self->piece > 0) {
        memmove(self->text.data, self->text.data + self->piece, self->text.length - self->piece);
        buffer_truncate(&self->text, self->text.length - self->piece);
        self->answer -= MIN(self->answer, self->piece);
    }
    size_t held = self->text.length;
    if (self->decoder.vocabulary)
        decode(self, token, last);
    if (!buffer_check(&self->text, error))
        return false;
    follow_text(self, held);
    if (self->section == REPLY_START && (last || self->text.length > MAX_HELD_BYTES))
        self->section = REPLY_ANSWER;
    self->piece = find_stop(self, MATCH_WHOLE);
    if (!self->stopped && !last)
        self->piece = find_stop(self, MATCH_SO_FAR);
    return true;
}

void reply_free(reply *self) {
    if (self->decoder.vocabulary)
        detokenizer_finish(&self->decoder, &self->text);
    buffer_free(&self->text);
    buffer_free(&self->tags);
}
