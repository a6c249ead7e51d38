/* utf8proc supplies the Unicode tables. Its own normalization is not used, since that would lose
 * the marks, and takes quadratic time on a run of accents. */
#include "text/unicode_forms.h"

#include <stdlib.h>

#include "base/numbers.h"

enum { LONGEST_DECOMPOSITION = 18, DOTTED_CAPITAL_I = 0x130 };

typedef struct {
    int32_t first, last;
} code_range;

/* `tokenizers` normalizes by Unicode 9, and so leaves these later characters as they are. */
static const code_range LATER_CHARACTERS[] = {
    {0x7fd, 0x7fd},     {0x898, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1ace},
    {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},   {0xa7f2, 0xa7f4},   {0xa82c, 0xa82c},
    {0xab69, 0xab69},   {0x10781, 0x107ba}, {0x10d24, 0x10f85}, {0x11070, 0x11070},
    {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x11a99}, {0x11d42, 0x11f42},
    {0x16ff0, 0x16ff1}, {0x1e030, 0x1e4ef}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
};

typedef struct {
    int32_t code;
    int marks;
    int combining_class; /* 0 for a starter */
    size_t order;
} letter;

typedef struct {
    int form;
    buffer letters; /* the latest starter, and the accents that follow it */
    marked_buffer *out;
} composer;

static int compare_to_range(const void *code, const void *range) {
    const code_range *bounds = range;
    return (*(const int32_t *)code > bounds->last) - (*(const int32_t *)code < bounds->first);
}

static bool is_after_unicode_9(int32_t code) {
    return bsearch(&code, LATER_CHARACTERS, COUNT_OF(LATER_CHARACTERS), sizeof *LATER_CHARACTERS,
                   compare_to_range);
}

static int compare_letters(const void *left, const void *right) {
    const letter *a = left, *b = right;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return (a->order > b->order) - (a->order < b->order);
}

static void append_code(marked_buffer *out, int32_t code, int marks) {
    char bytes[CHARACTER_MAX_BYTES];
    marked_append(out, (span){bytes, (size_t)utf8proc_encode_char(code, (void *)bytes)}, marks);
}

static bool compose_pair(letter *starter, const letter *next) {
    int32_t pair[] = {starter->code, next->code};
    /* utf8proc wrongly composes U+11A7, a vowel, as if it were an empty trailing jamo. */
    enum { BEFORE_TRAILING_JAMO = 0x11a7 };
    if (starter->combining_class || next->code == BEFORE_TRAILING_JAMO ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        is_after_unicode_9(pair[0]))
        return false;
    starter->code = pair[0];
    starter->marks |= next->marks & RANGE_MARKS;
    return true;
}

/* Sorts the accents, composes them with the starter, and returns how many letters remain. */
static size_t reorder_and_compose(int form, letter *letters, size_t count) {
    if (count > 2 || (count == 2 && letters[0].combining_class)) {
        int first =
            letters[0].marks & MARK_FIRST; /* MARK_FIRST stays on the first letter after sorting */
        qsort(letters, count, sizeof *letters, compare_letters);
        letters[0].marks |= first;
    }
    if (!(form & FORM_COMPOSED) || !count)
        return count;
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        bool blocked = letters[kept - 1].combining_class == letters[i].combining_class;
        if (blocked || !compose_pair(&letters[0], &letters[i]))
            letters[kept++] = letters[i];
    }
    return kept;
}

/* Writes out the buffered letters, unless `starter` composes with them. Returns whether it did. */
static bool flush(composer *self, const letter *starter) {
    letter *letters = (letter *)self->letters.data;
    size_t count = reorder_and_compose(self->form, letters, self->letters.length / sizeof *letters);
    bool composed =
        starter && count == 1 && (self->form & FORM_COMPOSED) && compose_pair(&letters[0], starter);
    for (size_t i = 0; !composed && i < count; i++)
        append_code(self->out, letters[i].code, letters[i].marks);
    buffer_truncate(&self->letters, composed ? sizeof *letters : 0);
    return composed;
}

static void add_character(composer *self, int32_t code, int marks) {
    int32_t parts[LONGEST_DECOMPOSITION] = {code};
    utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (self->form & FORM_COMPATIBLE ? UTF8PROC_COMPAT : 0);
    bool later = is_after_unicode_9(code);
    utf8proc_ssize_t count =
        later ? 1 : utf8proc_decompose_char(code, parts, LONGEST_DECOMPOSITION, options, NULL);
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        int combining_class = later ? 0 : utf8proc_get_property(parts[i])->combining_class;
        letter next = {parts[i], marks, combining_class, self->letters.length};
        if (combining_class || !flush(self, &next))
            buffer_append(&self->letters, &next, sizeof next);
    }
}

void unicode_normalize(marked_span input, int form, marked_buffer *out) {
    composer self = {.form = form, .out = out};
    const char *text = input.text.data;
    for (size_t at = 0; at < input.text.length; at += character_length(text + at)) {
        /* Of a run of ASCII, only the last character can change. */
        size_t end = at;
        while (end < input.text.length && (unsigned char)text[end] < ASCII_END)
            end++;
        if (end > at + 1) {
            flush(&self, NULL);
            marked_copy(out, marked_part(input, at, end - 1));
            at = end - 1;
        }
        add_character(&self, character_code(text + at), input.marks[at]);
    }
    flush(&self, NULL);
    out->text.out_of_memory |= self.letters.out_of_memory;
    buffer_free(&self.letters);
}

void unicode_lowercase(marked_span input, marked_buffer *out) {
    for (size_t at = 0; at < input.text.length; at += character_length(input.text.data + at)) {
        int32_t code = character_code(input.text.data + at);
        if (code == DOTTED_CAPITAL_I)
            marked_append(out, SPAN("i\u0307"), input.marks[at]);
        else
            append_code(out, utf8proc_tolower(code), input.marks[at]);
    }
}
