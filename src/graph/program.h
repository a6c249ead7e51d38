/* A model as a flat list of coarse ops. It names no device and no rank. */
#pragma once

#include "base/error.h"
#include "operands.h"

/* Indices into a program's arrays. A value is the index of the op that makes it. */
typedef int axis_id, weight_id, module_id, value;
enum { NONE = -1 };

static inline int range_size(infer_range range) {
    return range.end - range.first;
}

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
    int cut;   /* the axis is split only at multiples of this, itself a multiple of the unit */
    int group; /* channels that are better kept together, if the shares stay fair; or 0 */
    /* The axis whose split this one follows, or NONE. A rank then holds the units that its channels
     * of the leader read, as KV heads follow query heads. */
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
    WEIGHT_GAIN_LESS_1,  /* held as 1 + what is stored */
    WEIGHT_BIAS,
    WEIGHT_ARRAY,
    WEIGHT_CONSTANT, /* computed from the config */
} weight_kind;

/* Where a checkpoint keeps a weight. */
typedef struct {
    const char *tensor; /* a `*` stands for each expert's number */
    shape shape;
    int first_row;
    /* If above 0, the weight's rows come in runs of `run_rows`, which start `run_step` apart. */
    int run_rows, run_step;
    bool transposed; /* the last two dimensions are columns, then rows; `shape` is as stored */
    bool either_way; /* it is not transposed after all, if the tensor has that shape */
} tensor_ref;

/* A run of a tensor's rows. A fused tensor has one weight for each of its parts. */
typedef struct {
    weight_kind kind;
    tensor_ref published;
    tensor_ref other;      /* what some savers write instead; its tensor may be NULL */
    axis_id rows, columns; /* a vector's columns are NONE */
    axis_id experts;       /* it has one such block for each expert, or head of MLA; or NONE */
    weight_id tied_to;     /* what the config says that this is a copy of, or NONE */
    module_id module;      /* of a matrix */
    weight_format format;  /* as the config files have it; at load, its tensors decide */
    /* Its tensors are plain, and it is quantized to `format` as it loads. */
    bool quantized_at_load;
    const float *constant;
    /* If not NULL, this is the constant where sequences may be longer than `short_context`. */
    const float *long_constant;
    int short_context;
} weight;

typedef enum {
    MODULE_PROJECTION,
    MODULE_EMBEDDING,
    MODULE_HEAD,
    MODULE_ROUTER,
    MODULE_EXPERT,      /* one projection of all of a layer's routed experts */
    MODULE_MIXER_INPUT, /* the next module is the mixer's output */
    MODULE_DELTA_INPUT, /* a DeltaNet has several in a row, and then its output */
} module_kind;

/* What a plan's rules give actions to. */
typedef struct {
    const char *name;
    const char *other_name; /* or NULL */
    module_kind kind;
    int layer;
    axis_id in, out; /* for a fused tensor, the first part's */
    bool in_mla;
} module;

/* Where the ops with several inputs or weights keep each. operands.h says what they compute. */
enum { LINEAR_MATRIX, LINEAR_BIAS };
enum { POINTWISE_X, POINTWISE_Y };
enum { ADD_RESIDUAL, ADD_CHANGE };
enum { SQUARES_Q, SQUARES_K };
enum { SPREAD_NORM_IN, SPREAD_NORM_SQUARES };
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V };
enum { ATTENTION_FREQUENCIES, ATTENTION_Q_NORM, ATTENTION_K_NORM, ATTENTION_SINKS };
enum { MLA_Q, MLA_COMPRESSED, MLA_CHOICES };
enum { MLA_FREQUENCIES, MLA_NORM, MLA_KEYS, MLA_VALUES };
enum { INDEXER_Q, INDEXER_K, INDEXER_WEIGHTS };
enum { INDEXER_FREQUENCIES, INDEXER_GAIN, INDEXER_BIAS };
enum { ROUTE_BIAS, ROUTE_SCALES };
enum { EXPERTS_IN, EXPERTS_ROUTES };
/* The biases are in the order of the matrices. */
enum { EXPERTS_GATE, EXPERTS_UP, EXPERTS_DOWN, EXPERTS_BIASES };
enum { COMBINE_ROUTES, COMBINE_RESULTS };
enum { SCAN_Z, SCAN_X, SCAN_B, SCAN_C, SCAN_DT };
/* The taps and the biases are those of x, b and c in turn. */
enum { SCAN_A_LOG, SCAN_SKIP, SCAN_DT_BIAS, SCAN_TAPS, SCAN_CONV_BIASES = SCAN_TAPS + 3 };
enum { DELTA_Q, DELTA_K, DELTA_V, DELTA_Z, DELTA_B, DELTA_A, DELTA_INPUTS };
/* The taps are those of q, k and v in turn. */
enum { DELTA_A_LOG, DELTA_DT_BIAS, DELTA_GAIN, DELTA_TAPS };
/* The place of an op's only input, or only weight. */
enum { SOLE = 0 };

enum { MAX_INPUTS = 8, MAX_WEIGHTS = 12 };

typedef enum { ROWS_TOKENS, ROWS_OUTPUTS } row_kind;

typedef enum {
    REPLICATED, /* each rank has all of the value */
    SPLIT,      /* each rank has its range of the value's axis */
    PARTIAL,    /* the value is the sum of what the ranks have */
} placement;

typedef struct {
    bool sigmoid, normalize;
    int top_k, groups, top_groups;
    float scale;
    bool weights_input; /* the weights multiply the experts' inputs, and not their results */
} routing;

typedef struct {
    op_kind kind;
    value inputs[MAX_INPUTS];       /* NONE where unused */
    weight_id weights[MAX_WEIGHTS]; /* likewise */
    module_id module;
    int layer; /* NONE before and after the layers */

    /* The result. */
    row_kind rows;
    axis_id axis;

    placement placement; /* set by the planner */

    union {
        struct {
            int group;
            float epsilon;
        } norm;
        struct {
            int first_square;
            float epsilon;
        } spread_norm;
        struct {
            float factor, cap;
        } scale;
        int first_channel; /* of an OP_SLICE that is not split */
        struct {
            int window;
            float epsilon, rope_scale;
            score_scaling scores;
            bool chunked, interleaved, v_norm;
        } attention; /* OP_MLA and OP_INDEXER use a part of it */
        struct {
            float least_step, most_step;
        } scan;
        struct {
            float epsilon;
        } delta;
        routing route;
        pointwise_fn fn;  /* of OP_POINTWISE and OP_EXPERTS */
        const char *name; /* of OP_OBSERVE */
    };
} op;

/* Another start that a tensor's name may have in a checkpoint. */
typedef struct {
    const char *published, *other;
} prefix_alias;

/* The last op makes the logits. */
typedef struct {
    axis *axes;
    weight *weights;
    module *modules;
    op *ops;
    prefix_alias *aliases;
    const char **unused; /* prefixes of the tensors that checkpoints have and we do not need */
    int axis_count, weight_count, module_count, op_count, alias_count, unused_count;
} program;

/* An op with no inputs, weights or module. */
op op_blank(op_kind kind);

static inline int axis_units(const axis *self) {
    return self->channels / self->unit;
}

/* A vector's columns count as 1. */
int weight_columns(const program *self, const weight *which);

/* 1 for a weight that has no block for each expert or head. */
int weight_blocks(const program *self, const weight *which);

static inline bool weight_is_by_head(const program *self, const weight *which) {
    return which->experts != NONE && self->axes[which->experts].kind == AXIS_HEADS;
}

static inline bool weight_is_matrix(const weight *self) {
    return self->kind == WEIGHT_MATRIX || self->kind == WEIGHT_EXACT_MATRIX;
}

/* The first op of a kind, or NULL. */
const op *program_find(const program *self, op_kind kind);

/* The `short_context` of its constants, or 0 if none has one. */
int program_short_context(const program *self);

/* Far above any real model, and low enough that no count of bytes overflows. */
#define MAX_PARAMETERS 1000000000000000ULL

/* With tied weights counted once. It stops counting once it is past MAX_PARAMETERS. */
uint64_t program_parameters(const program *self);
