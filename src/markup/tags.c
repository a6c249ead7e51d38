#include "markup/tags.h"

#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"

enum { MAX_SPECIAL_BYTES = 64 };

static bool opens_group(char c) {
    return c == *TAG_GROUP || c == *TAG_UNUSUAL_GROUP;
}

/* The TAG_OR or TAG_GROUP_END that ends the alternative at `p`. */
static const char *alternative_end(const char *p) {
    for (int depth = 0; depth > 0 || (*p != *TAG_OR && *p != *TAG_GROUP_END); p++)
        depth += opens_group(*p) - (*p == *TAG_GROUP_END);
    return p;
}

static const char *group_end(const char *p) {
    for (p = alternative_end(p); *p == *TAG_OR;)
        p = alternative_end(p + 1);
    return p;
}

/* ---- Resolving ---- */

/* Of the longest special token that starts here, or 0. All that are tags start with a bracket, or
 * with a sign outside ASCII. */
static size_t special_length(const char *p, const tokenizer *vocabulary) {
    if (*p != '<' && *p != '[' && character_length(p) == 1)
        return 0;
    size_t length = strnlen(p, MAX_SPECIAL_BYTES);
    while (length > 0 && !tokenizer_is_special(vocabulary, tokenizer_find(vocabulary, p, length)))
        length--;
    return length;
}

const char *tags_resolve(const char *pattern, const tokenizer *vocabulary, bool usual_only,
                         arena *memory, infer_error *error) {
    buffer out = {0};
    for (const char *p = pattern; *p; p++) {
        size_t special = special_length(p, vocabulary);
        if (special > 0) {
            markup_append_special(&out, p, special);
            p += special - 1;
        } else if (usual_only && (*p == *TAG_UNUSUAL_GROUP || *p == *TAG_OR)) {
            p = group_end(p + 1);
        } else if (!usual_only || (*p != *TAG_GROUP && *p != *TAG_GROUP_END)) {
            buffer_append(&out, p, 1);
        }
    }
    const char *resolved =
        buffer_check(&out, error) ? arena_copy(memory, out.data, out.length, error) : NULL;
    buffer_free(&out);
    return resolved;
}

/* ---- Matching ---- */

static bool is_mark(char c) {
    return c == SPECIAL_START || c == SPECIAL_END;
}

static bool is_name_byte(char c) {
    return (unsigned char)c > ' ' && !is_mark(c) && !strchr("<>[](){}\"=,\\", c);
}

static bool is_key_byte(char c) {
    return (unsigned char)c >= ' ' && !is_mark(c) && !strchr("<>\"", c);
}

static bool can_hold(span text, bool (*allows)(char)) {
    for (size_t i = 0; i < text.length; i++)
        if (!allows(text.data[i]))
            return false;
    return text.length > 0 && text.length < MAX_TAG_PART_BYTES;
}

bool tags_can_name(span name) {
    return can_hold(name, is_name_byte);
}

bool tags_can_key(span key) {
    return can_hold(key, is_key_byte);
}

bool tags_is_foreign(const text_cursor *text, size_t at) {
    const char *unit = text->data + at;
    return *unit == SPECIAL_START &&
           !memmem(text->tags, strlen(text->tags), unit, markup_unit_length(unit));
}

static read_result match_from(const char *p, const text_cursor *text, size_t at, tag_match *found);

/* Takes the result of one way to go on, and says whether the later ways need no trying. While text
 * may still come, an earlier way that needs more has to be settled first. */
static bool settles(read_result *best, read_result next, const text_cursor *text) {
    *best = MAX(*best, next);
    return next == READ_DONE || (next == READ_NEEDS_MORE && !text->ended);
}

static read_result match_group(const char *p, const text_cursor *text, size_t at,
                               tag_match *found) {
    read_result best = READ_FAILED;
    while (*p != *TAG_GROUP_END && !settles(&best, match_from(p + 1, text, at, found), text))
        p = alternative_end(p + 1);
    return best;
}

/* Takes the longest word after which the rest matches. */
static read_result match_word(const char *p, const text_cursor *text, size_t at, tag_match *found) {
    bool (*allows)(char) = *p == *TAG_KEY ? is_key_byte : is_name_byte;
    size_t length = 0;
    while (at + length < text->length && allows(text->data[at + length]))
        if (++length == MAX_TAG_PART_BYTES)
            return READ_FAILED;
    read_result best = at + length == text->length ? READ_NEEDS_MORE : READ_FAILED;
    if (best == READ_NEEDS_MORE && !text->ended)
        return best;
    while (length > 0 && !settles(&best, match_from(p + 1, text, at + length, found), text))
        length--;
    if (best == READ_DONE && *p != *TAG_WORD)
        *(*p == *TAG_NAME  ? &found->name
          : *p == *TAG_KEY ? &found->key
                           : &found->flag) = (span){text->data + at, length};
    return best;
}

static size_t skip_gap(const text_cursor *text, size_t at) {
    size_t end = MIN(text->length, at + MAX_TAG_PART_BYTES);
    while (at < end && (markup_is_space(text->data[at]) || tags_is_foreign(text, at)))
        at += markup_unit_length(text->data + at);
    return at;
}

static read_result match_from(const char *p, const text_cursor *text, size_t at, tag_match *found) {
    for (; *p; p++) {
        if (opens_group(*p))
            return match_group(p, text, at, found);
        if (*p == *TAG_NAME || *p == *TAG_KEY || *p == *TAG_WORD || *p == *TAG_FLAG)
            return match_word(p, text, at, found);
        if (*p == *TAG_OR || *p == *TAG_GROUP_END) {
            p = group_end(p);
        } else if (*p == *TAG_GAP) {
            at = skip_gap(text, at);
            if (at == text->length && !text->ended)
                return READ_NEEDS_MORE;
        } else if (at == text->length) {
            return READ_NEEDS_MORE;
        } else if (text->data[at++] != *p) {
            return READ_FAILED;
        }
    }
    found->end = at;
    return READ_DONE;
}

read_result tags_match(const char *pattern, const text_cursor *text, tag_match *found) {
    *found = (tag_match){0};
    return pattern ? match_from(pattern, text, text->at, found) : READ_FAILED;
}

read_result tags_match_text(const char *literal, const text_cursor *text) {
    size_t length = strlen(literal), left = text->length - text->at;
    if (memcmp(text->data + text->at, literal, MIN(length, left)) != 0)
        return READ_FAILED;
    return length <= left ? READ_DONE : READ_NEEDS_MORE;
}
