#include "cli/plan/memory_chart.h"

#include <string.h>

#include "base/numbers.h"
#include "cli/plan/svg.h"
#include "cli/values.h"

/* In pixels. */
enum { LABEL_WIDTH = 70, FIGURES_WIDTH = 320, LINE_HEIGHT = 20, BAR_HEIGHT = 14, LETTER_WIDTH = 7 };
/* svg_text takes little more. */
enum { MOST_LINE_LETTERS = 200 };

#define FITS_COLOUR "#13977f"
#define SHORT_COLOUR "#cf3550"
#define FREE_COLOUR "#e3e8ef"

enum { PARTS = 5 };

static const struct {
    const char *name, *colour;
} inks[PARTS] = {{"weights", "#2f6fdb"},
                 {"KV cache", "#e07b1a"},
                 {"recurrent state", "#8a56c9"},
                 {"workspace", "#13977f"},
                 {"reserve", "#8793a3"}};

typedef struct {
    uint64_t of[PARTS];
} part_bytes;

static part_bytes parts_of(const infer_rank_need *need) {
    return (part_bytes){{need->weight_bytes, need->kv_bytes, need->state_bytes, need->work_bytes,
                         need->reserved_bytes}};
}

/* A tick marks where the memory ends. `scale` is in pixels for a byte. */
static void draw_bar(const infer_fit *fit, int rank, double left, int top, double scale,
                     buffer *out) {
    double memory = scale * (double)fit->rank_bytes[rank], x = left;
    svg_box(out, (box){left, top, memory, BAR_HEIGHT}, 0, FREE_COLOUR, 1);
    part_bytes parts = parts_of(&fit->ranks[rank]);
    for (int i = 0; i < PARTS; i++) {
        double width = scale * (double)parts.of[i];
        if (width > 0)
            svg_box(out, (box){x, top, width, BAR_HEIGHT}, 0, inks[i].colour, 1);
        x += width;
    }
    svg_box(out, (box){left + memory - 1, top - 2, 2, BAR_HEIGHT + 4}, 0,
            fit->ranks[rank].short_bytes ? SHORT_COLOUR : "#1c2430", 1);
}

static void draw_figures(const infer_fit *fit, int rank, int x, int y, buffer *out) {
    const infer_rank_need *need = &fit->ranks[rank];
    short_text needed = show_bytes(need->needed_bytes), memory = show_bytes(fit->rank_bytes[rank]);
    if (need->short_bytes)
        svg_text(out, x, y, "strong left", SHORT_COLOUR, "needs %s of %s: %s short", needed.text,
                 memory.text, show_bytes(need->short_bytes).text);
    else
        svg_text(out, x, y, "left", NULL, "needs %s of %s", needed.text, memory.text);
}

static int draw_key(int x, int top, const char *colour, const char *name, buffer *out) {
    svg_box(out, (box){x, top, 12, 12}, 2, colour, 1);
    svg_text(out, x + 18, top + 10, "left", NULL, "%s", name);
    return x + 30 + (int)strlen(name) * LETTER_WIDTH;
}

static void draw_legend(const plan_view *view, int x, int top, buffer *out) {
    for (int i = 0; i < PARTS; i++) {
        bool used = false;
        for (int rank = 0; rank < plan_rank_count(view->plan); rank++)
            used |= parts_of(&view->fit->ranks[rank]).of[i] > 0;
        if (used)
            x = draw_key(x, top, inks[i].colour, inks[i].name, out);
    }
    draw_key(x, top, FREE_COLOUR, "room for more, up to the tick at the memory's end", out);
}

/* Lines break at spaces. The first sentence is the verdict itself. */
static int draw_verdict(const plan_view *view, int left, int letters, int top, buffer *out) {
    buffer text = {0};
    plan_format_verdict(view, &text);
    out->out_of_memory |= text.out_of_memory;
    const char *colour = view->fit->fits ? FITS_COLOUR : SHORT_COLOUR;
    for (const char *line = text.data; line && *line; top += LINE_HEIGHT) {
        int length = (int)strcspn(line, "\n");
        const char *space = length > letters ? memrchr(line, ' ', (size_t)letters) : NULL;
        length = space ? (int)(space - line) : MIN(length, letters);
        svg_text(out, left, top + 12, colour ? "strong left" : "lead left", colour, "%.*s", length,
                 line);
        line += length;
        colour = *line == '\n' ? NULL : colour;
        line += *line == '\n' || *line == ' ';
    }
    buffer_free(&text);
    return top;
}

int draw_memory_chart(const plan_view *view, int left, int right, int top, buffer *out) {
    const infer_fit *fit = view->fit;
    int ranks = plan_rank_count(view->plan), bars_right = right - FIGURES_WIDTH;
    uint64_t most = 1;
    for (int rank = 0; rank < ranks; rank++)
        most = MAX(most, MAX(fit->rank_bytes[rank], fit->ranks[rank].needed_bytes));
    double scale = (bars_right - left - LABEL_WIDTH) / (double)most;
    svg_text(out, left, top + 10, "strong left", NULL, "memory");
    draw_legend(view, left + LABEL_WIDTH, top, out);
    top += LINE_HEIGHT + 4;
    for (int rank = 0; rank < ranks; rank++, top += LINE_HEIGHT) {
        svg_text(out, left, top + 11, "strong left", NULL, "rank %d", rank);
        draw_bar(fit, rank, left + LABEL_WIDTH, top, scale, out);
        draw_figures(fit, rank, bars_right + 10, top + 11, out);
    }
    int letters = MIN((right - left) / LETTER_WIDTH, MOST_LINE_LETTERS);
    return draw_verdict(view, left, letters, top + 8, out) + LINE_HEIGHT;
}
