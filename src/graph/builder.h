/* Writes a program, op by op.
 *
 * The first failure stays in the error and turns later calls into no-ops, so a model reads as
 * straight-line code, and its caller checks once. */
#pragma once

#include "base/arena.h"
#include "graph/program.h"

/* The most channels in an axis. */
enum { MAX_CHANNELS = 1 << 24 };

typedef struct {
    program program;
    arena *memory;
    infer_error *error; /* its status must start as INFER_OK */
    const char *scope;  /* what names start with, such as "model.layers.3." */
    int layer;          /* or NONE */
    bool gains_less_1;  /* norms multiply by 1 + their weight */
} builder;

static inline bool builder_ok(const builder *b) {
    return b->error->status == INFER_OK;
}

/* Adds a dotted part to the scope. Returns the scope before, for `leave`. */
const char *enter(builder *b, const char *name);
/* Goes back to the scope `outer`, and returns `result`. */
value leave(builder *b, const char *outer, value result);
/* Sets the scope to "STACK.LAYER.". */
void enter_layer(builder *b, const char *stack, int layer);
void leave_layers(builder *b);

/* Checkpoints may have tensors that start with this, which text generation does not need. */
void leave_unused(builder *b, const char *prefix);
/* The same for a module in the scope. */
void leave_module_unused(builder *b, const char *name);

axis_id width_axis(builder *b, const char *name, axis_kind kind, int channels);
axis_id head_axis(builder *b, const char *name, int heads, int head_size, axis_id leader);

typedef struct {
    weight_id frequencies; /* NONE for no RoPE */
    float scale;
    bool interleaved;   /* it pairs neighbours, and not a head's halves; the family sets this */
    float score_factor; /* YaRN's for the whole score, which only some families apply */
} rope;

#define NO_ROPE ((rope){NONE, .scale = 1, .score_factor = 1})

weight_id constant(builder *b, const float *values, int count);

typedef struct {
    value q, k, v;
} qkv;

typedef struct {
    rope rope;
    const char *q_norm, *k_norm; /* the modules of an RMS norm on each head, or both NULL */
    float epsilon;
    score_scaling scores;
    bool chunked;         /* the window does not slide, but starts at a multiple of its size */
    bool norm_after_rope; /* with no weight, in place of those two; RoPE must turn all of a head */
    bool v_norm;          /* an RMS norm with no weight on each value head */
    const char *sinks;    /* the tensor with one more score for each query head, or NULL */
} attention_options;

value embed(builder *b, const char *name, axis_id vocabulary, axis_id hidden);
/* Over each of the axis's groups, if it has them. */
value norm(builder *b, const char *name, value x, float epsilon);
/* The same, where `name` is the weight's whole name. */
value norm_by_tensor(builder *b, const char *name, value x, float epsilon);
/* With the weight of an earlier norm. Both inputs must come from channels_of. */
value norm_again(builder *b, value earlier, value x);
/* As many of x's channels as the axis has, from `first` on. Every rank holds all of them. */
value channels_of(builder *b, value x, int first, axis_id channels);
value linear(builder *b, const char *name, value x, axis_id out, bool bias);
/* One tensor whose rows are several projections, one after the other. */
void fused_linear(builder *b, const char *name, value x, int parts, const axis_id *outs, bool bias,
                  value *results);
/* The same, but the rows come in `groups`, such as heads, each with its share of every part. */
void grouped_linear(builder *b, const char *name, value x, int groups, int parts,
                    const axis_id *outs, bool bias, value *results);
/* `y` is NONE unless `fn` is gated. */
value pointwise(builder *b, pointwise_fn fn, value x, value y);
/* The add can be fused with the op that makes `change`, so that should be the newer input. */
value add(builder *b, value x, value change);
/* `heads.v` may be `heads.k`. A `window` of 0 is none. */
value attend(builder *b, qkv heads, attention_options options, int window);
/* An earlier attention that has head norms, with other queries. It gets a cache of its own. */
value attend_again(builder *b, value earlier, value q, const char *q_norm);
value select_outputs(builder *b, value x);
value output_head(builder *b, const char *name, value x, bool tied);
/* Returns x, under a name that `infer verify` can report. */
value observe(builder *b, const char *name, value x);
