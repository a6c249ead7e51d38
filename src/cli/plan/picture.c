/* `infer plan --svg`: ranks are rows, and a step runs from left to right. Each box is one weight,
 * filled where the rank holds it. Blocks stand side by side, in as many strips as they need, and
 * each stage has its own. */
#include <string.h>

#include "base/numbers.h"
#include "cli/plan/memory_chart.h"
#include "cli/plan/svg.h"
#include "cli/plan/view.h"
#include "cli/values.h"

/* In pixels. */
enum {
    MARGIN = 24,
    TITLE_HEIGHT = 64,
    RANK_WIDTH = 124,
    STRIP_WIDTH = 1400, /* past this, a block starts a new strip */
    MIN_WIDTH = 760,
    BLOCK_GAP = 10,
    BLOCK_PADDING = 6,
    HEADER_HEIGHT = 92,
    STRIP_GAP = 20,
    LEGEND_HEIGHT = 28,
    PART_WIDTH = 84,
    PART_PADDING = 14,
    COLLECTIVE_WIDTH = 30,
    LETTER_WIDTH = 6, /* about, as the viewer chooses the font */
    HEADING_LETTER_WIDTH = 7,
    BOLD_LETTER_WIDTH = 8,
    TITLE_LETTER_WIDTH = 12,
};

/* Up to this many ranks, a row has room for tall boxes with their ranges beneath. */
enum { MAX_ROOMY_RANKS = 8 };
/* More of a model's name would make the picture wider than its blocks do. */
enum { MAX_NAME_BYTES = 72 };

typedef struct {
    const char *name, *colour, *meaning;
} ink;

static const ink action_inks[] = {
    {"colwise", "#2f6fdb", "outputs split"},
    {"rowwise", "#e07b1a", "inputs split"},
    {"gather", "#13977f", "outputs split, then gathered"},
    {"replicate", "#8793a3", "a whole copy"},
    {"mamba", "#8a56c9", "split by heads and groups"},
    {"delta", "#6b8e23", "split by key and value heads"},
    {"expert", "#b8408f", "whole experts dealt out"},
    {"", "#1c2430", NULL}, /* any other action */
};

static const ink collective_inks[] = {
    {"all_reduce", "#cf3550", NULL},
    {"", "#13977f", NULL},
};

static const char style[] = "text{font-family:Helvetica,Arial,sans-serif;font-size:11px;"
                            "fill:#5b6675;text-anchor:middle}"
                            ".left{text-anchor:start}.right{text-anchor:end}"
                            ".strong{font-size:12px;font-weight:bold;fill:#1c2430}"
                            ".title{font-size:18px;font-weight:bold;fill:#1c2430}"
                            ".lead{font-size:13px}";

typedef struct {
    const infer_plan_info *plan;
    const infer_fit *fit; /* or NULL */
    buffer *out;
    bool roomy;
    int row_height, box_height;
    int top, first_rank; /* of the strip being drawn */
    bool used[COUNT_OF(action_inks)];
} canvas;

static const ink *find_ink(const ink *inks, const char *name) {
    while (*inks->name && strcmp(inks->name, name) != 0)
        inks++;
    return inks;
}

static int box_top(const canvas *picture, int rank) {
    return picture->top + HEADER_HEIGHT + rank * picture->row_height;
}

static int strip_height(const canvas *picture) {
    return HEADER_HEIGHT + picture->plan->tp * picture->row_height + BLOCK_PADDING;
}

/* ---- Widths ---- */

static int part_width(const infer_part_info *part) {
    int letters = part->axis ? (int)strlen(part->axis) : 0;
    return MAX(PART_WIDTH, letters * LETTER_WIDTH + PART_PADDING);
}

static int parts_width(const infer_module_info *module) {
    int width = 0;
    plan_axes axes = plan_axes_of(module);
    for (size_t i = 0; i < axes.count; i++)
        width += part_width(&axes.parts[i]);
    return width;
}

static const char *leaf_of(const plan_row *row) {
    const char *dot = strrchr(row->label, '.');
    return dot ? dot + 1 : row->label;
}

static int module_width(const plan_row *row) {
    int leaf = (int)strlen(leaf_of(row)), parent = (int)(leaf_of(row) - row->label);
    return MAX(parts_width(row->module),
               MAX(leaf * BOLD_LETTER_WIDTH, parent * LETTER_WIDTH) + PART_PADDING);
}

static int block_width(const plan_block *block) {
    int width = 2 * BLOCK_PADDING;
    for (size_t i = 0; i < block->row_count; i++)
        width +=
            module_width(&block->rows[i]) + (int)block->rows[i].collective_count * COLLECTIVE_WIDTH;
    return MAX(width, (int)strlen(block->title) * HEADING_LETTER_WIDTH);
}

/* ---- Drawing ---- */

static box slice_of(box whole, const infer_part_info *part, int rank, bool horizontal) {
    if (!part->ranges)
        return whole;
    infer_range range = part->ranges[rank];
    double start = (double)range.first / part->units;
    double share = (double)(range.end - range.first) / part->units;
    if (horizontal)
        return (box){whole.x, whole.y + start * whole.height, whole.width, share * whole.height};
    /* Even a tiny share is drawn wide enough to see. */
    double width = share > 0 ? MAX(share * whole.width, 2) : 0;
    return (box){whole.x + MIN(start * whole.width, whole.width - width), whole.y, width,
                 whole.height};
}

static void draw_part(const canvas *picture, const infer_part_info *part, const ink *action,
                      int x) {
    buffer *out = picture->out;
    int middle = x + part_width(part) / 2, box_width = PART_WIDTH - 2 * PART_PADDING;
    if (part->axis) {
        svg_text(out, middle, box_top(picture, 0) - 20, "", NULL, "%d", part->units);
        svg_text(out, middle, box_top(picture, 0) - 8, "", NULL, "%s", part->axis);
    }
    bool horizontal = picture->roomy && strcmp(action->name, "rowwise") == 0;
    for (int rank = 0; rank < picture->plan->tp; rank++) {
        int top = box_top(picture, rank), own = picture->first_rank + rank;
        box whole = {middle - box_width / 2.0, top, box_width, picture->box_height};
        svg_box(out, whole, 1, action->colour, 0.16);
        svg_box(out, slice_of(whole, part, own, horizontal), 1, action->colour, 1);
        if (picture->roomy)
            svg_text(out, middle, top + picture->box_height + 13, "", NULL, "%s",
                     part->ranges ? show_range(part->ranges[own]).text : "all");
    }
}

static void draw_module(canvas *picture, const plan_row *row, int x) {
    const infer_module_info *module = row->module;
    const ink *action = find_ink(action_inks, module->action);
    picture->used[action - action_inks] = true;
    const char *leaf = leaf_of(row);
    int middle = x + module_width(row) / 2, parent = MAX((int)(leaf - row->label) - 1, 0);
    svg_text(picture->out, middle, picture->top + 16, "", NULL, "%.*s", parent, row->label);
    svg_text(picture->out, middle, picture->top + 31, "strong", NULL, "%s", leaf);
    svg_text(picture->out, middle, picture->top + 50, "strong", action->colour, "%s",
             module->action);
    x = middle - parts_width(module) / 2;
    plan_axes axes = plan_axes_of(module);
    for (size_t i = 0; i < axes.count; i++) {
        draw_part(picture, &axes.parts[i], action, x);
        x += part_width(&axes.parts[i]);
    }
}

/* A bar that joins every rank, with its name above it. */
static void draw_collective(const canvas *picture, const infer_collective_info *collective, int x) {
    buffer *out = picture->out;
    const char *colour = find_ink(collective_inks, collective->kind)->colour;
    int middle = x + COLLECTIVE_WIDTH / 2, first = box_top(picture, 0) + picture->box_height / 2;
    int length = (picture->plan->tp - 1) * picture->row_height;
    svg_box(out, (box){middle - 1.5, first, 3, length}, 0, colour, 1);
    for (int rank = 0; rank < picture->plan->tp; rank++)
        svg_dot(out, middle, first + rank * picture->row_height, picture->roomy ? 6 : 4, colour);
    svg_upright_text(out, middle + 4, box_top(picture, 0) - 6, "strong left", colour,
                     plan_collective_label(collective));
}

static void draw_block(canvas *picture, const plan_block *block, int x) {
    int width = block_width(block);
    svg_box(picture->out, (box){x, picture->top, width, strip_height(picture)}, 8, "#f3f5f8", 1);
    if (block->layer_count > 0)
        svg_text(picture->out, x + BLOCK_PADDING, picture->top - 6, "strong left", NULL, "%s",
                 block->title);
    x += BLOCK_PADDING;
    for (const plan_row *row = block->rows; row < block->rows + block->row_count; row++) {
        draw_module(picture, row, x);
        x += module_width(row);
        for (size_t i = 0; i < row->collective_count; i++, x += COLLECTIVE_WIDTH)
            draw_collective(picture, &row->collectives[i], x);
    }
}

static void draw_ranks(const canvas *picture) {
    const infer_plan_info *plan = picture->plan;
    int right = MARGIN + RANK_WIDTH - BLOCK_GAP;
    if (plan->pp > 1)
        svg_text(picture->out, MARGIN, picture->top + 16, "strong left", NULL, "stage %d",
                 picture->first_rank / plan->tp);
    svg_text(picture->out, right, box_top(picture, 0) - 8, "right", NULL, "weights");
    for (int row = 0; row < plan->tp; row++) {
        int y = box_top(picture, row) + picture->box_height / 2 + 4;
        int rank = picture->first_rank + row;
        uint64_t bytes =
            picture->fit ? picture->fit->ranks[rank].weight_bytes : plan->ranks[rank].weight_bytes;
        svg_text(picture->out, MARGIN, y, "strong left", NULL, "rank %d", rank);
        svg_text(picture->out, right, y, "right", NULL, "%s", show_bytes(bytes).text);
    }
}

/* Each rank hands its values to the rank in its place in the next stage. Returns the right edge. */
static int draw_sends(const canvas *picture, int x) {
    const infer_plan_info *plan = picture->plan;
    int stage = picture->first_rank / plan->tp, middle = x + PART_WIDTH / 2;
    if (stage == plan->pp - 1)
        return x - BLOCK_GAP;
    svg_text(picture->out, middle, picture->top + 50, "strong", NULL, "send");
    svg_text(picture->out, middle, box_top(picture, 0) - 20, "", NULL, "%d",
             plan->stages[stage].sent_width);
    svg_text(picture->out, middle, box_top(picture, 0) - 8, "", NULL, "values a token");
    for (int row = 0; row < plan->tp; row++)
        svg_text(picture->out, middle, box_top(picture, row) + picture->box_height / 2 + 4, "",
                 NULL, "\u2192 rank %d", picture->first_rank + plan->tp + row);
    return x + PART_WIDTH;
}

/* Returns the right edge of the widest strip, and leaves `top` below the last. */
static int draw_stage(canvas *picture, const plan_blocks *blocks) {
    int left = MARGIN + RANK_WIDTH, x = left, right = 0;
    draw_ranks(picture);
    for (size_t i = 0; i < blocks->count; i++) {
        const plan_block *block = &blocks->items[i];
        if (x > left && x + block_width(block) > left + STRIP_WIDTH) {
            picture->top += strip_height(picture) + 2 * STRIP_GAP;
            x = left;
            draw_ranks(picture);
        }
        draw_block(picture, block, x);
        right = MAX(right, x + block_width(block));
        x += block_width(block) + BLOCK_GAP;
    }
    int sends_right = draw_sends(picture, x);
    picture->top += strip_height(picture) + STRIP_GAP;
    return MAX(right, sends_right);
}

static int draw_stages(canvas *picture, const plan_view *view) {
    int right = 0;
    for (int stage = 0; stage < view->plan->pp; stage++) {
        picture->first_rank = stage * view->plan->tp;
        picture->top += stage ? STRIP_GAP : 0;
        int own_right = draw_stage(picture, &view->stages[stage]);
        right = MAX(right, own_right);
    }
    return right;
}

static int draw_legend(const canvas *picture, bool ranges_vary) {
    const char *key =
        ranges_vary
            ? "Each box is a weight of a block's first layer, filled where the rank holds it."
            : "Each box is a weight, filled where the rank holds it.";
    svg_text(picture->out, MARGIN, picture->top + 10, "left", NULL, "%s", key);
    int x = MARGIN + (int)strlen(key) * LETTER_WIDTH;
    for (const ink *action = action_inks; action->meaning; action++) {
        if (!picture->used[action - action_inks])
            continue;
        svg_box(picture->out, (box){x, picture->top, 12, 12}, 2, action->colour, 1);
        svg_text(picture->out, x + 18, picture->top + 10, "left", NULL, "%s: %s", action->name,
                 action->meaning);
        x += 36 + (int)(strlen(action->name) + strlen(action->meaning)) * LETTER_WIDTH;
    }
    return x;
}

/* Returns its right edge, and moves `top` past it. */
static int draw_remark(canvas *picture, const char *remark) {
    if (!remark)
        return 0;
    svg_text(picture->out, MARGIN, picture->top + 10, "strong left", NULL, "%s", remark);
    picture->top += LEGEND_HEIGHT;
    return MARGIN + (int)strlen(remark) * HEADING_LETTER_WIDTH;
}

/* The end of a long path, from the start of a character. */
static const char *shorten(const char *name) {
    const char *tail = name + strlen(name) - MIN(strlen(name), MAX_NAME_BYTES);
    while (tail > name && (*tail & 0xc0) == 0x80)
        tail++;
    return tail;
}

static int draw_title(const plan_view *view, buffer *out) {
    const char *name = shorten(view->model_name);
    int ranks = plan_rank_count(view->plan);
    svg_text(out, MARGIN, MARGIN + 12, "title left", NULL, "%s%s on %d rank%s",
             name == view->model_name ? "" : "...", name, ranks, plural((size_t)ranks));
    buffer lead = {0};
    plan_format_model(view, &lead);
    buffer_append_text(&lead, "; ");
    plan_format_traffic(view->plan, &lead);
    out->out_of_memory |= lead.out_of_memory;
    svg_text(out, MARGIN, MARGIN + 34, "lead left", NULL, "%s", lead.data ? lead.data : "");
    buffer_free(&lead);
    return MARGIN + (int)strlen(name) * TITLE_LETTER_WIDTH + RANK_WIDTH;
}

void plan_format_svg(const plan_view *view, buffer *out) {
    buffer body = {0};
    bool roomy = view->plan->tp <= MAX_ROOMY_RANKS;
    canvas picture = {.plan = view->plan,
                      .fit = view->fit,
                      .out = &body,
                      .roomy = roomy,
                      .row_height = roomy ? 62 : 16,
                      .box_height = roomy ? 36 : 12,
                      .top = MARGIN + TITLE_HEIGHT + BLOCK_GAP};
    int title_right = draw_title(view, &body);
    int strips_right = draw_stages(&picture, view);
    int remark_right = draw_remark(&picture, plan_cache_remark(view));
    int legend_right = draw_legend(&picture, plan_ranges_vary(view));
    legend_right = MAX(legend_right, remark_right);
    int right = MAX(MAX(title_right, strips_right), MAX(legend_right, MIN_WIDTH));
    int bottom = picture.top + LEGEND_HEIGHT;
    if (view->fit)
        bottom = draw_memory_chart(view, MARGIN, right, bottom + STRIP_GAP, &body);
    svg_document(out, right + MARGIN, bottom, style, &body);
}
