/* The CPU back end's own types. A rank is a share of the cores, with its own memory. */
#pragma once

#include <pthread.h>

#include "backend/backend.h"
#include "base/barrier.h"
#include "base/pool.h"
#include "cpu/kernel_set.h"

/* What a rank shows the others during a collective. */
typedef struct {
    _Alignas(CACHE_LINE) float *out;
    activation in;     /* the channels that it supplies to an all-gather */
    int first_channel; /* where they go */
} offer;

typedef struct {
    const kernel_set *kernels;
    int ranks, threads;
    barrier meeting;
    offer offers[]; /* [ranks] */
} cpu_group;

/* Cosines and sines for each row of the step, kept while layers ask for the same RoPE. */
typedef struct {
    float *turns;       /* [rows][2 x pairs] */
    float *frequencies; /* [pairs] */
    int pairs;          /* 0 until it is filled in this step */
    float scale;
} rope_table;

typedef struct {
    int *picks;              /* [rows x choices] */
    float *inputs, *outputs; /* of one wave's products */
} experts_workspace;

/* One allocation, handed out in pieces. Without `memory`, it only adds up their bytes. */
typedef struct {
    char *memory;
    size_t bytes;
} workspace;

static inline void *workspace_take(workspace *from, size_t bytes) {
    size_t offset = from->bytes;
    from->bytes += ROUND_UP(bytes, CACHE_LINE);
    return from->memory ? from->memory + offset : NULL;
}

typedef struct {
    comm comm; /* first, so that a comm is also its device */
    cpu_group *group;
    const kernel_set *kernels;
    pthread_t host; /* the last thread to have joined the rank's NUMA node */
    pool *workers;
    int threads;
    struct allocation *allocations;
    batch step;

    float *product_input; /* blocks of PRODUCT_INPUT_FLOATS */
    float *scratch;       /* [threads][scratch_floats] */
    size_t scratch_floats;
    rope_table rope;
    infer_range *spans; /* the step's rows, in short runs of one sequence each */
    int span_count;
    float *dealt_shares; /* [dealt_floats], of attention whose blocks are dealt to threads */
    size_t dealt_floats;
    experts_workspace experts;
    float *convolved; /* rows x scan width */

    const int32_t *posted; /* the sampled tokens, which stay put until they are collected */
} cpu_device;

static inline float *cpu_scratch(const cpu_device *self, int thread) {
    return self->scratch + (size_t)thread * self->scratch_floats;
}

/* The most rows and floats in a block of a product's input, which stays in the second cache while
 * the weights stream by. */
enum { PRODUCT_ROWS = 44 * PRODUCT_ROW_UNIT, PRODUCT_INPUT_FLOATS = 180 * PRODUCT_COLUMNS };

/* Elements that repay handing a task to another thread. */
enum { TASK_ELEMENTS = 1 << 14 };

/* memory.c */
void *cpu_allocate(device *self, size_t bytes, infer_error *error);
void cpu_discard(void *data, size_t bytes);
void cpu_free_all(cpu_device *self);
/* For memory that is about to be filled. */
void cpu_prefer_huge_pages(const cpu_device *self, const void *data, size_t bytes);

/* weights.c */
matrix cpu_choose_format(int rows, int columns, weight_format stored, matrix_use use);
size_t cpu_matrix_bytes(const matrix *shape);
bool cpu_load_rows(device *self, const matrix *to, infer_range rows, const weight_view *from,
                   infer_error *error);
bool cpu_randomize_rows(device *self, const matrix *to, infer_range rows, random_block from,
                        infer_error *error);

/* ops.c */
typedef void row_function(const cpu_device *self, const void *args, int row);
/* Calls `run` for each row, on as many threads as rows of `elements` each are worth. */
void cpu_each_row(const cpu_device *self, row_function *run, const void *args, int rows,
                  int elements);
void cpu_run_call(cpu_device *self, const call *op);

/* products.c */
/* The size of the blocks that a product is cut into: its rows, then the columns for such rows. */
int cpu_block_rows(int rows);
int cpu_block_columns(int rows, int columns);
/* Runs products whose outputs are apart, on all threads. */
void cpu_multiply(const cpu_device *self, const product *products, int count);

/* linear.c */
size_t cpu_linear_input_floats(const step_limits *limits, int threads);
void cpu_linear(const cpu_device *self, const linear_args *args, int rows);

/* attention.c */
size_t cpu_attention_scratch_floats(int head_size);
size_t cpu_attention_dealt_floats(const step_limits *limits, int threads);
void cpu_attention_begin(cpu_device *self);
void cpu_attention(cpu_device *self, const attention_args *args);

/* experts.c */
experts_workspace cpu_experts_workspace(const step_limits *limits, workspace *from);
void cpu_experts(const cpu_device *self, const experts_args *args, int rows);

/* scan.c */
void cpu_scan(const cpu_device *self, const scan_args *args);

/* sample.c */
row_function cpu_top_k_row, cpu_sample_row;
bool cpu_post(device *handle, const int32_t *sampled, int count, infer_error *error);
bool cpu_collect(device *handle, int32_t *tokens, int count, infer_error *error);

/* comm.c */
comm *cpu_connect(device *self, infer_error *error);
/* False, with INFER_CANCELLED, once the group is aborted. */
bool cpu_still_running(const cpu_group *group, infer_error *error);
