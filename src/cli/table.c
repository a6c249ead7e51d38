#include "cli/table.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "frontend/format.h"

#define MARKDOWN_SIGNS "\\`*_[]<>|&~$"

void format_plain(buffer *out, const char *text, bool markdown) {
    format_escaped(out, text, markdown ? MARKDOWN_SIGNS : "", "\\%c");
}

static void end_cell(table *self, const char *title) {
    buffer_append(&self->cells, "", 1);
    self->titles[self->next++] = title;
}

void table_text(table *self, const char *title, const char *text) {
    format_printable(&self->cells, text ? text : "");
    end_cell(self, title);
}

void table_numbers(table *self, const char *title, const char *format, double first,
                   double second) {
    if (isfinite(first))
        buffer_format(&self->cells, format, first, second);
    end_cell(self, title);
}

void table_end_row(table *self) {
    self->columns = self->next;
    self->next = 0;
}

/* Points `row` at the cells from `*cursor` on. Returns false at the end. */
static bool next_row(const table *self, size_t *cursor, const char **row) {
    if (*cursor >= self->cells.length || self->cells.out_of_memory)
        return false;
    for (int column = 0; column < self->columns; column++) {
        row[column] = self->cells.data + *cursor;
        *cursor += strlen(row[column]) + 1;
    }
    return true;
}

/* On a terminal. Cells and titles are valid UTF-8. */
static int width_of(const char *text) {
    int width = 0;
    for (utf8proc_int32_t point; *text; width += utf8proc_charwidth(point))
        text += utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
    return width;
}

/* Columns of no width are left out. */
static void format_row(buffer *out, const table *self, const char *const *row, const int *widths,
                       bool markdown) {
    const char *separator = markdown ? "| " : "";
    for (int column = 0; column < self->columns; column++) {
        if (widths[column] == 0)
            continue;
        int padding = markdown ? 0 : widths[column] - width_of(row[column]);
        buffer_format(out, "%s%*s", separator, padding, "");
        format_plain(out, row[column], markdown);
        separator = markdown ? " | " : "  ";
    }
    buffer_append_text(out, markdown ? " |\n" : "\n");
}

void table_finish(table *self, buffer *out, bool markdown) {
    const char *row[MAX_COLUMNS];
    int widths[MAX_COLUMNS] = {0};
    for (size_t cursor = 0; next_row(self, &cursor, row);)
        for (int column = 0; column < self->columns; column++)
            if (*row[column])
                widths[column] =
                    MAX(widths[column], MAX(width_of(row[column]), width_of(self->titles[column])));
    buffer_append_text(out, "\n");
    format_row(out, self, self->titles, widths, markdown);
    if (markdown) {
        for (int column = 0; column < self->columns; column++)
            row[column] = "--:";
        format_row(out, self, row, widths, markdown);
    }
    for (size_t cursor = 0; next_row(self, &cursor, row);)
        format_row(out, self, row, widths, markdown);
    out->out_of_memory |= self->cells.out_of_memory;
    buffer_free(&self->cells);
}
