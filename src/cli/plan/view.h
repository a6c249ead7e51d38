/* The ways to show a plan. They know modules only through infer_plan_info, so a new kind of layer
 * or a new action needs no code here. */
#pragma once

#include "base/buffer.h"
#include "cli/settings.h"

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
    infer_fit fit;
    bool fits;
    int smallest_tp, smallest_tp_context; /* if it does not; 0 when no size does */
} fit_verdict;

typedef struct {
    const settings *args;
    const char *model_name;
    const infer_model_info *model;
    const infer_plan_info *plan;
    const fit_verdict *verdict; /* NULL unless one was asked for */
    plan_block *blocks;
    size_t block_count;
} plan_view;

/* Fills the view's blocks. */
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

/* The first module whose experts are dealt out, or NULL. */
const infer_module_info *plan_find_dealt_experts(const infer_plan_info *plan);
/* Whether a later layer deals them in another way. */
bool plan_experts_vary(const infer_plan_info *plan);

size_t plan_count_collectives(const infer_plan_info *plan, const char *kind);
/* "all-reduce" for "all_reduce". */
const char *plan_collective_label(const infer_collective_info *collective);
/* "61 all-reduces and 1 all-gather a step". */
void plan_format_traffic(const infer_plan_info *plan, buffer *out);
/* A sentence, if ranks hold copies of the cache; otherwise NULL. */
const char *plan_cache_remark(const plan_view *view);
/* "llama, 135M parameters in BF16, 30 layers, 9 query and 3 KV heads". */
void plan_format_model(const plan_view *view, buffer *out);

void plan_format_report(const plan_view *view, buffer *out);
void plan_format_json(const plan_view *view, buffer *out);
void plan_format_svg(const plan_view *view, buffer *out);
bool plan_format_yaml(const plan_view *view, buffer *out, infer_error *error);
