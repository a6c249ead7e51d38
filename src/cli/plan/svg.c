#include "cli/plan/svg.h"

#include <stdarg.h>
#include <stdio.h>

#include "frontend/format.h"

enum { MAX_TEXT_BYTES = 256 };

void svg_text(buffer *out, int x, int y, const char *classes, const char *colour,
              const char *format, ...) {
    char text[MAX_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    buffer_format(out, "<text x=\"%d\" y=\"%d\"", x, y);
    if (*classes)
        buffer_format(out, " class=\"%s\"", classes);
    if (colour)
        buffer_format(out, " style=\"fill:%s\"", colour);
    buffer_append_text(out, ">");
    format_escaped(out, text, "<>&", "&#%d;");
    buffer_append_text(out, "</text>\n");
}

void svg_upright_text(buffer *out, int x, int y, const char *classes, const char *colour,
                      const char *text) {
    buffer_format(out, "<g transform=\"translate(%d %d) rotate(-90)\">", x, y);
    svg_text(out, 0, 0, classes, colour, "%s", text);
    buffer_append_text(out, "</g>\n");
}

void svg_box(buffer *out, box area, int radius, const char *colour, double opacity) {
    buffer_format(out,
                  "<rect x=\"%g\" y=\"%g\" width=\"%g\" height=\"%g\" rx=\"%d\" fill=\"%s\" "
                  "opacity=\"%g\"/>\n",
                  area.x, area.y, area.width, area.height, radius, colour, opacity);
}

void svg_dot(buffer *out, int x, int y, int radius, const char *colour) {
    buffer_format(out, "<circle cx=\"%d\" cy=\"%d\" r=\"%d\" fill=\"%s\"/>\n", x, y, radius,
                  colour);
}

void svg_document(buffer *out, int width, int height, const char *style, buffer *shapes) {
    buffer_format(out,
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                  "viewBox=\"0 0 %d %d\">\n<style>%s</style>\n",
                  width, height, width, height, style);
    svg_box(out, (box){0, 0, width, height}, 0, "#ffffff", 1);
    buffer_append(out, shapes->data, shapes->length);
    buffer_append_text(out, "</svg>\n");
    out->out_of_memory |= shapes->out_of_memory;
    buffer_free(shapes);
}
