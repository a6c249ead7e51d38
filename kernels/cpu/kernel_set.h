/* The kernels for one kind of CPU. They run on the calling thread and allocate nothing.
 *
 * Within a set, the bits of an output depend only on the values that it is computed from: never on
 * its place in a row, or on what else is computed in the same call. */
#pragma once

#include "cpu/layout.h"

/* Some rows of a linear op, over some of its columns. */
typedef struct {
    float *input; /* room for those rows and columns as floats, with the columns rounded up... */
    int rows;
    int first_column, columns; /* ...to a multiple of INPUT_COLUMNS, as the first is */
    matrix weight;
    activation out;    /* past column 0, it holds the sums so far */
    const float *bias; /* added last, or NULL */
} matmul;

/* At most `most` of its columns, from `done` on. Each such span has its own part of the input. */
static inline matmul matmul_span(const matmul *work, int done, int most) {
    matmul span = *work;
    span.input += (size_t)done * (size_t)work->rows;
    span.first_column += done;
    span.columns = MIN(most, work->columns - done);
    span.bias = done + most >= work->columns ? work->bias : NULL;
    return span;
}

/* One way to multiply. */
typedef struct {
    /* Writes one row of the input, in a layout of its own. `from` starts at the first column. */
    void (*pack_input)(const matmul *work, int row, const float *from);
    /* A matmul comes in independent parts, which are fastest in ascending order. */
    int (*parts)(const matmul *work);
    void (*multiply)(const matmul *work, int part, float *scratch);
    bool narrow_input; /* it rounds the input, which then takes less of the cache */
} matmul_kernels;

/* One head of one row. It sees positions [first, end). */
typedef struct {
    const float *query;
    int first, end;
} attention_query;

enum {
    MAX_QUERIES = 48, /* in one call of `attend` */
    KEY_BLOCK = 256,  /* positions whose scores are held at once */
    /* The most of the keys or values that is widened at once. */
    KV_STRIP_DEPTH = 128,
    MOST_KV_STRIP_WIDTH = 64,
};

enum {
    FEW_MATMUL_ROWS = 24,  /* a matmul of more rows is fastest on... */
    MATMUL_ROW_UNIT = 6,   /* ...a multiple of this many, */
    MATMUL_COLUMNS = 1024, /* and on at most this many columns */
    MATMUL_SCRATCH_FLOATS = 7 * PANEL_ROWS * MATMUL_COLUMNS,
};

enum {
    FILTER_CHANNELS = 256, /* in one call of `convolve` */
    SCAN_ROWS = 4,         /* in one call of `scan` */
    DELTA_ROWS = 16,       /* in one call of `delta` */
};

/* Some channels of a convolution. */
typedef struct {
    int taps, channels;
    float weights[MAX_TAPS][FILTER_CHANNELS];
    float bias[FILTER_CHANNELS];
} filter;

/* One Mamba head of one sequence. Each set has its own layout of the state. */
typedef struct {
    float *state; /* head_size x state_size floats */
    int head_size, state_size;
    float skip;
} scan_head;

/* What a head takes from one row, after the convolution, as in scan_args. */
typedef struct {
    const float *x, *b, *c, *z;
    float *out;
    float step, decay;
} scan_row;

/* One DeltaNet value head of one sequence. Each set has its own layout of the state. */
typedef struct {
    float *state; /* key_size x value_size floats */
    int key_size, value_size;
} delta_head;

/* What such a head takes from one row, after the convolution. `out` gets the result before its
 * norm. */
typedef struct {
    const float *q, *k, *v; /* q and k are not yet normalized */
    float *out;
    float decay, beta;
} delta_row;

/* A query's partial softmax over some positions: their values' weighted sum, [head size], then the
 * sum of the weights, then the highest score. A weight is exp(its score - the highest). */
static inline size_t partial_floats(int head_size) {
    return ROUND_UP((size_t)head_size + 2, CHUNK_COLUMNS);
}

static inline size_t attend_scratch_floats(int head_size) {
    return MAX_QUERIES * (ROUND_UP((size_t)head_size, CHUNK_COLUMNS) + KEY_BLOCK) +
           (size_t)KV_STRIP_DEPTH * MOST_KV_STRIP_WIDTH;
}

typedef struct {
    const char *name;

    /* `out` may be an input. */
    void (*add)(float *out, const float *a, const float *b, int count);
    void (*pointwise)(pointwise_fn fn, float *out, const float *x, const float *y, int count);
    void (*scale)(float *out, const float *in, float factor, int count);
    void (*add_scaled)(float *sums, const float *in, float scale, int count);
    /* `weight` may be NULL. */
    void (*norm)(float *out, const float *in, const float *weight, int count, float epsilon);
    /* `cos_sin` is [pairs] cosines, then [pairs] sines. */
    void (*rotate)(float *head, const float *cos_sin, int pairs);

    const matmul_kernels *float_matmul; /* for any format */
    /* These round their inputs, to 8 bits and to BF16. Either may be NULL. */
    const matmul_kernels *integer_matmul, *bf16_matmul;
    /* Prefetches, a step at a time, the first weights that `thread` will read in a matmul of this
     * `matrix` with one row. False after the last step. It may be NULL. */
    bool (*prefetch_matrix)(const void *weight, int step, int thread, int threads);

    /* Computes each query's partial softmax over the KEY_BLOCK positions from `block`. Each must
     * see some of them. From one query to the next, neither `first` nor `end` decreases. */
    void (*attend)(const kv_view *view, const attention_query *queries, int count, int block,
                   float *partials, float *scratch);

    /* Replaces each score by exp(it - the highest), and returns their sum. */
    float (*softmax_weights)(float *scores, int count, float *highest);
    /* The sum of relu(x) x weight. */
    float (*rectified_dot)(const float *x, const float *weights, int count);

    /* One row, with its SiLU. `inputs` has a row for each tap. */
    void (*convolve)(float *out, const float *const *inputs, const filter *block);
    void (*scan)(const scan_head *head, const scan_row *rows, int count);
    void (*delta)(const delta_head *head, const delta_row *rows, int count);
} kernel_set;

/* What the sets are made of. These tables lack a name, and the matmuls that round. */
extern const kernel_set reference_kernels;
extern const kernel_set neon_kernels; /* on aarch64 only, as is the next */
extern const matmul_kernels neon_dotprod_matmul;
extern const kernel_set avx2_kernels, avx512_kernels; /* on x86-64 only, as are the rest */
extern const matmul_kernels avx2_integer_matmul, avx2_vnni_matmul;
extern const matmul_kernels avx512_integer_matmul, avx512_vnni_matmul, avx512_bf16_matmul;

/* The sets that this CPU can run, fastest first; false past the last. */
bool supported_kernel_set(int index, kernel_set *found);

/* The fastest that the set has for this matrix. The choice does not depend on its rows. */
const matmul_kernels *matmul_kernels_for(const kernel_set *set, const matrix *weight);
