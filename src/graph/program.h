/* A model as a flat list of coarse ops. It names no device and no rank. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

/* Indices into a program's arrays. A value is the index of the op that makes it. */
typedef int axis_id, weight_id, module_id, value;
enum { NONE = -1 };

typedef enum {
    AXIS_HEADS,      /* inside a block, cut between heads */
    AXIS_EXPERTS,    /* a layer's routed experts */
    AXIS_INNER,      /* inside a block, such as an MLP's width */
    AXIS_VOCABULARY, /* the embedding's and the output head's rows */
    AXIS_STREAM,     /* between blocks */
    AXIS_WHOLE,      /* never cut: every rank has all of it */
} axis_kind;

/* A run of channels, which ranks can share out. */
typedef struct {
    const char *name;
    axis_kind kind;
    int channels;
    int unit;  /* the channels of one head; 1 where there are no heads */
    int cut;   /* ranks part only at multiples of this, itself a multiple of the unit */
    int group; /* channels that are better kept together, if the shares stay fair; or 0 */
    /* Or NONE. In place of cuts of its own, a rank then holds the units that its channels of the
     * leader read, as with KV heads and query heads. */
    axis_id leader;
} axis;

enum { MAX_DIMENSIONS = 3 };

typedef struct {
    int count;
    int sizes[MAX_DIMENSIONS];
} shape;

typedef enum {
    WEIGHT_MATRIX,       /* kept as stored, in the back end's layout */
    WEIGHT_EXACT_MATRIX, /* the same, but held and multiplied in float32 */
    WEIGHT_GAIN,         /* a float32 array, like those below */
    WEIGHT_BIAS,
    WEIGHT_ARRAY,
    WEIGHT_CONSTANT, /* computed from the config */
} weight_kind;

/* Where a checkpoint keeps a weight. */
typedef struct {
    const char *tensor; /* a `*` stands for each expert's number */
    shape shape;
    int first_row;
} tensor_ref;

/* A run of a tensor's rows. A fused tensor has one weight for each of its parts. */
typedef struct {
    weight_kind kind;
    tensor_ref published;
    tensor_ref other;      /* what some savers write instead; its tensor may be NULL */
    axis_id rows, columns; /* a vector's columns are NONE */
    axis_id experts;       /* it has one such block for each; or NONE */
    weight_id tied_to;     /* what the config says that this is a copy of, or NONE */
    module_id module;      /* of a matrix */
    const float *constant;
} weight;

typedef enum {
    MODULE_PROJECTION,
    MODULE_EMBEDDING,
    MODULE_HEAD,
    MODULE_ROUTER,
    MODULE_EXPERT,      /* one projection of all of a layer's routed experts */
    MODULE_MIXER_INPUT, /* the next module is the mixer's output */
} module_kind;

/* What a plan's rules give actions to. */
typedef struct {
    const char *name;
    const char *other_name; /* or NULL */
    module_kind kind;
    int layer;
    axis_id in, out; /* for a fused tensor, the first part's */
} module;

/* Each op's inputs; then its weights. operands.h defines what they compute. */
typedef enum {
    OP_EMBED,     /* ; table */
    OP_NORM,      /* x; gain */
    OP_LINEAR,    /* x; matrix, bias */
    OP_SWIGLU,    /* gate, up */
    OP_ADD,       /* a, b */
    OP_ATTENTION, /* q, k, v; RoPE frequencies, q norm, k norm */
    OP_RELU2,     /* x */
    OP_ROUTE,     /* logits; bias */
    OP_EXPERTS,   /* x, routes; down, up, gate */
    OP_COMBINE,   /* results, routes */
    OP_SCAN,      /* z, x, b, c, dt; A_log, D, dt_bias, then the taps and the bias of x, b and c */
    OP_SELECT,    /* x: keeps the rows whose logits are wanted */
    OP_OBSERVE,   /* x: names a value, for diagnosis */
    /* Only the planner adds these. */
    OP_SLICE,
    OP_ALL_REDUCE,
    OP_ALL_GATHER,
} op_kind;

typedef enum { ROWS_TOKENS, ROWS_OUTPUTS } row_kind;

typedef enum {
    REPLICATED, /* each rank has all of the value */
    SPLIT,      /* each rank has its range of the value's axis */
    PARTIAL,    /* the value is the sum of what the ranks have */
} placement;

enum { MAX_INPUTS = 5, MAX_WEIGHTS = 9 };
enum { SCAN_FILTERS = 3 }; /* where OP_SCAN's convolutions start among its weights */

typedef struct {
    bool sigmoid, normalize;
    int choices, groups, open_groups;
    float scale;
} routing;

typedef struct {
    op_kind kind;
    value inputs[MAX_INPUTS];       /* NONE where unused */
    weight_id weights[MAX_WEIGHTS]; /* likewise */
    module_id module;

    /* The result. */
    row_kind rows;
    axis_id axis;

    /* Set by the planner. */
    placement placement;
    bool joins_previous; /* a linear op that runs as further rows of the one before it */

    union {
        struct {
            int group;
            float epsilon;
        } norm;
        struct {
            int window;
            float epsilon, rope_scale;
        } attention;
        struct {
            float least_step, most_step;
        } scan;
        routing route;
        const char *name; /* of OP_OBSERVE */
    };
} op;

/* The last op makes the logits. */
typedef struct {
    axis *axes;
    weight *weights;
    module *modules;
    op *ops;
    int axis_count, weight_count, module_count, op_count;
} program;

/* An op with no inputs, weights or module. */
op op_blank(op_kind kind);

static inline int axis_units(const axis *self) {
    return self->channels / self->unit;
}

/* A vector's columns count as 1. */
int weight_columns(const program *self, const weight *which);

/* 1 for a weight that is not the routed experts'. */
int weight_blocks(const program *self, const weight *which);

static inline bool weight_is_matrix(const weight *self) {
    return self->kind == WEIGHT_MATRIX || self->kind == WEIGHT_EXACT_MATRIX;
}

/* The first op of a kind, or NULL. */
const op *program_find(const program *self, op_kind kind);

/* Far above any real model, and low enough that no count of bytes overflows. */
#define MAX_PARAMETERS 1000000000000000ULL

/* With tied weights counted once. It stops counting once it is past MAX_PARAMETERS. */
uint64_t program_parameters(const program *self);
