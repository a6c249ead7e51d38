#include "text/jinja/marked_string.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

enum { MAX_MEBIBYTES = 64, QUOTED_BYTES = 400, FORMATTED_BYTES = 512 };

/* A buffer that several strings share. A string may grow in place only if it ends at the last used
 * byte. */
struct string_store {
    size_t used, capacity;
    char bytes[]; /* `capacity` bytes of text, then as many marks */
};

int jinja_quoted_length(string text) {
    return text.length ? (int)span_valid_length((span){text.data, MIN(text.length, QUOTED_BYTES)})
                       : 0;
}

char jinja_marks(string text, size_t at) {
    return text.store ? text.data[text.store->capacity + at] : text.marks;
}

size_t jinja_character_count(job *j, string text) {
    jinja_spend_bytes(j, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        count += starts_character(text.data[at]);
    return count;
}

/* ---- Building ---- */

static void store_add(struct string_store *store, string more) {
    if (!more.length)
        return;
    char *end = store->bytes + store->used;
    memcpy(end, more.data, more.length);
    if (more.store)
        memcpy(end + store->capacity, more.data + more.store->capacity, more.length);
    else
        memset(end + store->capacity, more.marks, more.length);
    store->used += more.length;
}

void jinja_append(job *j, string *out, string more) {
    if (!more.length)
        return;
    size_t length = (size_t)out->length + more.length;
    if (length > MAX_MEBIBYTES * MEBIBYTE)
        jinja_fail(j, "the template makes text longer than the limit of %d MiB", MAX_MEBIBYTES);
    struct string_store *store = out->store;
    if (!store || out->data + out->length != store->bytes + store->used ||
        more.length > store->capacity - store->used) {
        size_t capacity = length + length / 2 + sizeof *store;
        store = jinja_allocate(j, sizeof *store + 2 * capacity, 1);
        store->capacity = capacity;
        store_add(store, *out);
        *out = (string){.data = store->bytes, .store = store};
    }
    store_add(store, more);
    out->length = (uint32_t)length;
}

void jinja_append_code(job *j, string *out, int32_t code, char marks) {
    char bytes[CHARACTER_MAX_BYTES];
    uint32_t length = (uint32_t)utf8proc_encode_char(code, (void *)bytes);
    jinja_append(j, out, (string){.data = bytes, .length = length, .marks = marks});
}

void jinja_append_format(job *j, string *out, const char *format, ...) {
    char text[FORMATTED_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    jinja_append(j, out, string_of(text));
}

/* ---- Searching ---- */

static bool matches_at(job *j, string text, size_t at, string part) {
    if (!part.length)
        return true;
    if (text.data[at] != part.data[0])
        return false;
    jinja_spend_bytes(j, part.length);
    return memcmp(text.data + at, part.data, part.length) == 0;
}

ptrdiff_t jinja_find(job *j, string text, string part, size_t from) {
    size_t at = from;
    while (at + part.length <= text.length && !matches_at(j, text, at, part))
        at++;
    jinja_spend_bytes(j, at - from);
    return at + part.length <= text.length ? (ptrdiff_t)at : -1;
}

ptrdiff_t jinja_find_last(job *j, string text, string part) {
    ptrdiff_t last = (ptrdiff_t)text.length - part.length, at = last;
    while (at >= 0 && !matches_at(j, text, (size_t)at, part))
        at--;
    jinja_spend_bytes(j, (size_t)(last - at));
    return MAX(at, -1);
}

bool jinja_is_space(int32_t code) {
    return character_is_space(code) || (code >= '\x1c' && code <= '\x1f');
}

static bool is_stripped(job *j, string character, const string *characters) {
    jinja_spend(j, 1);
    return characters ? jinja_find(j, *characters, character, 0) >= 0
                      : jinja_is_space(character_code(character.data));
}

string jinja_strip(job *j, string text, const string *characters, int sides) {
    size_t first = 0, end = text.length;
    while (sides & SIDE_LEFT && first < end &&
           is_stripped(j, string_character(text, first), characters))
        first += character_length(text.data + first);
    while (sides & SIDE_RIGHT && first < end &&
           is_stripped(j, string_character(text, character_before(text.data, end)), characters))
        end = character_before(text.data, end);
    return string_part(text, first, end);
}

/* ---- Rewriting ---- */

string jinja_replace(job *j, string text, string from, string to, int64_t most) {
    string out = {0};
    size_t copied = 0, searched = 0;
    for (; most != 0; most -= most > 0) {
        ptrdiff_t at = jinja_find(j, text, from, searched);
        if (at < 0)
            break;
        jinja_spend(j, 1);
        jinja_append(j, &out, string_part(text, copied, (size_t)at));
        jinja_append(j, &out, to);
        searched = copied = (size_t)at + from.length;
        if (!from.length)
            searched += copied < text.length ? character_length(text.data + copied) : 1;
    }
    jinja_append(j, &out, string_part(text, copied, text.length));
    return out;
}

string jinja_escape_html(job *j, string text) {
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    for (size_t i = 0; i < COUNT_OF(entities); i++)
        text = jinja_replace(j, text, string_of(entities[i][0]), string_of(entities[i][1]), -1);
    return text;
}

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

static bool has_case(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static void append_lower(job *j, string *out, int32_t code, char marks, bool ends_word) {
    bool is_final = code == CAPITAL_SIGMA && ends_word;
    jinja_append_code(j, out, is_final ? FINAL_SIGMA : utf8proc_tolower(code), marks);
    if (code == DOTTED_CAPITAL_I)
        jinja_append_code(j, out, DOT_ABOVE, marks);
}

/* A letter such as ß becomes several in upper case: the capitals of its case folding. */
static void append_upper(job *j, string *out, int32_t code, char marks, bool as_title) {
    int32_t letters[CHARACTER_MAX_BYTES];
    ptrdiff_t count =
        utf8proc_decompose_char(code, letters, COUNT_OF(letters), UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
        letters[0] = code;
        count = 1;
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        int32_t titled = i ? letters[i] : utf8proc_totitle(letters[i]);
        jinja_append_code(j, out, as_title ? titled : utf8proc_toupper(letters[i]), marks);
    }
}

static bool wants_capital(letter_case wanted, bool is_first, int32_t previous) {
    switch (wanted) {
    case CASE_CAPITALIZE:
        return is_first;
    case CASE_TITLE:
        return !has_case(previous);
    case CASE_WORDS:
        return jinja_is_space(previous) ||
               (previous && previous < ASCII_END && strchr("-({[<", previous));
    default:
        return wanted == CASE_UPPER;
    }
}

string jinja_change_case(job *j, string text, letter_case wanted) {
    jinja_spend(j, text.length);
    string out = {0};
    int32_t previous = ' ';
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + character_length(text.data + at);
        int32_t code = character_code(text.data + at);
        int32_t following = next < text.length ? character_code(text.data + next) : ' ';
        char marks = jinja_marks(text, at);
        if (wants_capital(wanted, at == 0, previous))
            append_upper(j, &out, code, marks, wanted == CASE_CAPITALIZE || wanted == CASE_TITLE);
        else
            append_lower(j, &out, code, marks, has_case(previous) && !has_case(following));
        previous = code;
    }
    return out;
}
