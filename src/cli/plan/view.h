/* The ways to show a plan. They know modules only through infer_plan_info, so a new kind of layer
 * or a new action needs no code here. */
#pragma once

#include "base/buffer.h"
#include "cli/settings.h"
#include "cli/table.h"

enum { MAX_SHOWN_AXES = 8 };

/* A module of a block. */
typedef struct {
    const infer_module_info *module;
    const char *label;                        /* its name within the layer */
    const infer_collective_info *collectives; /* those that follow it */
    size_t collective_count;
} plan_row;

/* All the layers that are laid out alike, or a run of modules outside the layers. */
typedef struct {
    const char *title; /* "layers 0-3, 7", cut short if long; empty outside the layers */
    plan_row *rows;    /* of its first layer */
    size_t row_count;
    int *layers;
    size_t layer_count;
} plan_block;

typedef struct {
    plan_block *items;
    size_t count;
} plan_blocks;

typedef struct {
    const settings *args;
    const char *model_name;
    const infer_model_info *model;
    const infer_plan_info *plan;
    const infer_fit *fit;           /* NULL unless a verdict was asked for */
    int sequences;                  /* that it is for */
    const struct speed_view *speed; /* NULL without hardware */
    plan_blocks blocks;
    plan_blocks *stages; /* [pp]: the same, with each stage's layers kept apart */
} plan_view;

static inline int plan_rank_count(const infer_plan_info *plan) {
    return plan->tp * plan->pp;
}

/* Fills the view's blocks and stages. */
bool plan_fold(plan_view *view, arena *memory, infer_error *error);

/* Where ".LAYER." stands in the module's name, or NULL outside the layers. */
const char *plan_find_layer_part(const infer_module_info *module);

/* The ways in which a module is split, each once, with the dealing of experts as one of them.
 * A replicated module has one, with no axis. */
typedef struct {
    infer_part_info parts[MAX_SHOWN_AXES];
    size_t count;
} plan_axes;

plan_axes plan_axes_of(const infer_module_info *module);

/* Whether a later layer of some stage deals an axis out in another way than the first does. */
bool plan_ranges_vary(const plan_view *view);

size_t plan_count_collectives(const infer_plan_info *plan, const char *kind);
/* "all-reduce" for "all_reduce". */
const char *plan_collective_label(const infer_collective_info *collective);
/* "61 all-reduces and 1 all-gather a step". */
void plan_format_traffic(const infer_plan_info *plan, buffer *out);
/* A sentence, if ranks hold copies of the cache; otherwise NULL. */
const char *plan_cache_remark(const plan_view *view);
/* "llama, 135M parameters in BF16, 30 layers, 9 query and 3 KV heads". */
void plan_format_model(const plan_view *view, buffer *out);

/* The verdict, as a sentence on each line. */
void plan_format_verdict(const plan_view *view, buffer *out);

/* The model, and `with_flags` those that give this layout. */
void plan_format_heading(const plan_view *view, bool with_flags, buffer *out);
/* " --tp 3 --tensor-split 2,2,1". */
void plan_format_sizes(const plan_view *view, buffer *out);
/* The plan's row in a table of several. */
void plan_add_row(const plan_view *view, table *rows);

/* Appends `before` as it is, and then the text as a JSON string, or null for NULL. */
void put_json_text(buffer *out, const char *before, const char *text);

void plan_format_report(const plan_view *view, buffer *out);
void plan_format_json(const plan_view *view, buffer *out);
void plan_format_svg(const plan_view *view, buffer *out);
bool plan_format_yaml(const plan_view *view, buffer *out, infer_error *error);
