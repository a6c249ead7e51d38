#include "grammar/character_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff, TRAILING_BITS = 6 };

void set_add(buffer *set, int32_t first, int32_t last) {
    if (first <= last)
        buffer_append(set, &(character_range){first, last}, sizeof(character_range));
}

static int by_first(const void *a, const void *b) {
    return ((const character_range *)a)->first - ((const character_range *)b)->first;
}

/* Sorts the ranges and joins those that touch. Returns how many are left. */
static size_t tidy(buffer *set) {
    character_range *ranges = (character_range *)set->data;
    size_t count = set->length / sizeof *ranges, kept = 0;
    if (count > 1)
        qsort(ranges, count, sizeof *ranges, by_first);
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && ranges[i].first <= ranges[kept - 1].last + 1)
            ranges[kept - 1].last = MAX(ranges[kept - 1].last, ranges[i].last);
        else
            ranges[kept++] = ranges[i];
    }
    return kept;
}

void set_take(buffer *set, buffer *other, bool inverted) {
    size_t count = tidy(other);
    const character_range *ranges = (const character_range *)other->data;
    int32_t next = 0;
    for (size_t i = 0; i < count; next = ranges[i++].last + 1)
        set_add(set, inverted ? next : ranges[i].first,
                inverted ? ranges[i].first - 1 : ranges[i].last);
    if (inverted)
        set_add(set, next, LAST_CHARACTER);
    set->out_of_memory |= other->out_of_memory;
    buffer_free(other);
}

bool set_add_category(buffer *set, span name) {
    bool found = false;
    int32_t first = 0;
    for (int32_t code = 0; name.length > 0 && name.length <= 2 && code <= LAST_CHARACTER; code++) {
        const char *category = utf8proc_category_string(code);
        if (category[0] == name.data[0] && (name.length == 1 || category[1] == name.data[1])) {
            found = true;
            continue;
        }
        set_add(set, first, code - 1);
        first = code + 1;
    }
    set_add(set, first, LAST_CHARACTER);
    return found;
}

/* ---- Terms ---- */

/* Where to split a range, until its encodings are all the texts with each byte in a range. Gives
 * the last character of the first part, or `last`. */
static int32_t split_point(int32_t first, int32_t last) {
    static const int32_t length_ends[] = {0x7f, 0x7ff, 0xffff};
    for (size_t i = 0; i < COUNT_OF(length_ends); i++)
        if (first <= length_ends[i] && last > length_ends[i])
            return length_ends[i];
    for (int bytes = 1; last >= ASCII_END && bytes < CHARACTER_MAX_BYTES; bytes++) {
        int32_t low = (1 << TRAILING_BITS * bytes) - 1;
        if ((first | low) != (last | low) && (first & low) != 0)
            return first | low;
        if ((first | low) != (last | low) && (last & low) != low)
            return (last & ~low) - 1;
    }
    return last;
}

static term_id utf8_range(term_store *s, int32_t first, int32_t last) {
    if (first > last)
        return NOTHING;
    int32_t middle = split_point(first, last);
    if (middle < last) {
        term_id lower = utf8_range(s, first, middle);
        return grammar_either(s, lower, utf8_range(s, middle + 1, last));
    }
    utf8proc_uint8_t low[CHARACTER_MAX_BYTES], high[CHARACTER_MAX_BYTES];
    utf8proc_encode_char(last, high);
    term_id rest = EMPTY;
    for (utf8proc_ssize_t at = utf8proc_encode_char(first, low); at-- > 0;)
        rest = grammar_then(s, term_bytes(s, low[at], high[at]), rest);
    return rest;
}

term_id term_encoded(term_store *s, span text, text_encoding encoding) {
    if (encoding == ENCODE_RAW)
        return grammar_text(s, text.data, text.length);
    buffer quoted = {0};
    json_quote(&quoted, text.data, text.length);
    term_id result =
        store_check(s, &quoted) ? grammar_text(s, quoted.data + 1, quoted.length - 2) : NOTHING;
    buffer_free(&quoted);
    return result;
}

static term_id add_range(term_store *s, term_id result, character_range range,
                         text_encoding encoding) {
    for (int32_t code = range.first; encoding == ENCODE_JSON && code <= MIN(range.last, '\\');
         code++) {
        if (code >= ' ' && code != '"' && code != '\\')
            continue;
        result = grammar_either(s, result, term_bytes(s, range.first, code - 1));
        result =
            grammar_either(s, result, term_encoded(s, (span){&(char){(char)code}, 1}, encoding));
        range.first = code + 1;
    }
    result =
        grammar_either(s, result, utf8_range(s, range.first, MIN(range.last, FIRST_SURROGATE - 1)));
    return grammar_either(s, result,
                          utf8_range(s, MAX(range.first, LAST_SURROGATE + 1), range.last));
}

term_id term_of_set(term_store *s, buffer *set, text_encoding encoding) {
    size_t count = store_check(s, set) ? tidy(set) : 0;
    term_id result = NOTHING;
    for (size_t i = 0; i < count; i++)
        result = add_range(s, result, ((const character_range *)set->data)[i], encoding);
    buffer_free(set);
    return result;
}

term_id term_any_character(term_store *s, text_encoding encoding) {
    return add_range(s, NOTHING, (character_range){0, LAST_CHARACTER}, encoding);
}

term_id term_texts_except(term_store *s, term_id texts, term_id unwanted, text_encoding encoding) {
    if (unwanted == NOTHING || !term_has(s, texts, TERM_HAS_LONG_COUNT))
        return term_except(s, texts, unwanted);
    term_id any_text = term_star(s, term_any_character(s, encoding));
    return term_both(s, texts, term_except(s, any_text, unwanted));
}
