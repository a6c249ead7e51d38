/* Makes plans through infer.h, one at a time: each call closes the plan before. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "testing.h"

/* Configs of two layers, or one of each kind. Absent keys take the family's defaults. */
#define TWO_LAYERS(type, keys) "{\"model_type\": \"" type "\", \"num_hidden_layers\": 2" keys "}"
#define HYBRID(letters, keys)                                                                      \
    "{\"model_type\": \"nemotron_h\", \"hybrid_override_pattern\": \"" letters "\"" keys "}"
#define LLAMA TWO_LAYERS("llama", "")
#define PHI3 TWO_LAYERS("phi3", "")
#define MIXTRAL TWO_LAYERS("mixtral", "")
#define QWEN3_MOE TWO_LAYERS("qwen3_moe", ", \"mlp_only_layers\": [0]")
#define QWEN3_5 TWO_LAYERS("qwen3_5_moe_text", ", \"full_attention_interval\": 2")
#define NEMOTRON HYBRID("ME*-", ", \"moe_latent_size\": 1024")

typedef struct {
    infer_model *model;
    infer_plan *plan; /* NULL if the config or the plan was refused */
    const infer_plan_info *info;
    infer_error error;
    buffer log; /* the notes and warnings, a line each */
} planning;

extern planning last;

/* `config` is the text of a config.json. The options need no size and no callbacks. */
bool try_plan(const char *config, infer_plan_options options);

/* These fail the test if the plan is refused. */
void make_plan(const char *config, infer_plan_options options);
void plan_text(const char *config, int tp, const char *text);

/* The first module whose name ends in `tail`. */
const infer_module_info *module_named(const char *tail);
/* That module's "ACTION SOURCE". */
const char *action_for(const char *tail);
int collective_count(const char *kind);

/* Loads the last plan on the CPU, in float32, with random weights. */
infer_engine *load_plan(int threads, int step_tokens);

#define assert_action(tail, expected) assert_string_equal(action_for(tail), expected)
#define assert_logged(part) assert_contains(last.log.data, part)
#define assert_quiet() assert_string_equal(last.log.data, "")

#define assert_refused(config, options, part)                                                      \
    do {                                                                                           \
        assert_false(try_plan(config, options));                                                   \
        assert_contains(last.error.message, part);                                                 \
    } while (0)

#define OPTIONS(...) ((infer_plan_options){__VA_ARGS__})
