/* Text with a set of flags, or marks, for each byte. They say where it came from, and survive
 * normalization. */
#pragma once

#include <string.h>

#include "text/characters.h"

enum {
    MARK_FIRST = 1,  /* from the first character of the input */
    MARK_PLAIN = 2,  /* from a range in which special tokens stay text */
    MARK_STRICT = 4, /* from a range in which every added token stays text */
    RANGE_MARKS = MARK_PLAIN | MARK_STRICT,
};

typedef struct {
    span text;
    const char *marks; /* one for each byte */
} marked_span;

typedef struct {
    buffer text, marks;
} marked_buffer;

static inline marked_span marked_part(marked_span whole, size_t first, size_t end) {
    return (marked_span){span_part(whole.text, first, end), whole.marks + first};
}

static inline marked_span marked_view(const marked_buffer *whole) {
    return (marked_span){span_of_buffer(&whole->text), whole->marks.data};
}

static inline void marked_copy(marked_buffer *out, marked_span part) {
    buffer_append(&out->text, part.text.data, part.text.length);
    buffer_append(&out->marks, part.marks, part.text.length);
}

/* Appends text whose bytes all have the same marks. */
static inline void marked_append(marked_buffer *out, span text, int marks) {
    marked_copy(out, (marked_span){text, text.data}); /* any bytes will do to make room */
    if (!out->marks.out_of_memory)
        memset(out->marks.data + out->marks.length - text.length, marks, text.length);
}

static inline bool marked_check(marked_buffer *out, infer_error *error) {
    return buffer_check(&out->text, error) && buffer_check(&out->marks, error);
}

static inline void marked_clear(marked_buffer *out) {
    buffer_truncate(&out->text, 0);
    buffer_truncate(&out->marks, 0);
}

static inline void marked_free(marked_buffer *out) {
    buffer_free(&out->text);
    buffer_free(&out->marks);
}
