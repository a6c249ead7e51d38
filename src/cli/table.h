/* A table, as aligned text or as Markdown. A zeroed table is empty. */
#pragma once

#include "base/buffer.h"

enum { MAX_COLUMNS = 24 };

typedef struct {
    const char *titles[MAX_COLUMNS];
    int columns;
    int next;     /* the column of the next cell */
    buffer cells; /* each ends with a NUL */
} table;

/* Adds a cell. Every row gives the same titles, in the same order. */
void table_text(table *self, const char *title, const char *text);
/* The cell is empty unless the number is finite. `format` may take a second one. */
void table_numbers(table *self, const char *title, const char *format, double first, double second);
void table_end_row(table *self);

static inline void table_number(table *self, const char *title, const char *format, double number) {
    table_numbers(self, title, format, number, 0);
}

/* Appends a blank line, and the table without its empty columns, and frees it. */
void table_finish(table *self, buffer *out, bool markdown);

/* Appends any text so that it shows as it is. */
void format_plain(buffer *out, const char *text, bool markdown);
