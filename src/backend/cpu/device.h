/* The CPU back end's own types. A rank is a share of the cores, with its own memory. */
#pragma once

#include <pthread.h>

#include "backend/backend.h"
#include "base/barrier.h"
#include "base/handoff.h"
#include "base/pool.h"
#include "cpu/kernel_set.h"

/* A rank's buffers in a collective, which the other ranks use directly. */
typedef struct {
    _Alignas(CACHE_LINE) float *out;
    activation in;     /* the channels that it supplies to an all-gather */
    int first_channel; /* where they go */
} rank_buffers;

/* The ranks that make collectives together. */
typedef struct {
    _Alignas(CACHE_LINE) barrier barrier; /* of those on this machine */
    rank_buffers *buffers;                /* [ranks of a stage] */
} cpu_stage;

typedef struct {
    kernel_set kernels;
    int ranks, stage_ranks;
    infer_range own; /* the ranks on this machine, which share `threads` */
    int threads;
    peers *peers;
    bool spin; /* as for event_wait */
    atomic_bool aborted;
    cpu_stage stages[INFER_MAX_RANKS];
    rank_buffers buffers[INFER_MAX_RANKS];
    handoff sent[INFER_MAX_RANKS]; /* by each rank, to the next stage */
} cpu_group;

/* Cosines and sines for each row of the step, kept while layers ask for the same RoPE. */
typedef struct {
    float *cos_sin;     /* [rows][2 x pairs] */
    float *frequencies; /* [pairs] */
    int pairs;          /* 0 until it is filled in this step */
    float scale;
} rope_table;

typedef struct {
    int *sorted;             /* [rows x top_k]: assignments, by expert */
    float *inputs, *outputs; /* of one batch of experts' matmuls */
} experts_workspace;

/* For a band of rows. */
typedef struct {
    infer_range *groups;     /* of queries */
    float *queries, *merged; /* [rows][heads]; the second is partial softmaxes */
    float *partials;         /* of blocks that run side by side */
} mla_workspace;

typedef struct {
    uint32_t *orders; /* [rows][stride]: scores, as integers */
    int rows;
    size_t stride;
} indexer_workspace;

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
    int rank; /* among all stages */
    cpu_stage *stage;
    const kernel_set *kernels;
    pthread_t host; /* the last thread to have joined the rank's NUMA node */
    pool *workers;
    int threads;
    struct allocation *allocations;
    batch step;

    float *matmul_input; /* blocks of MATMUL_INPUT_FLOATS */
    float *scratch;      /* [threads][scratch_floats] */
    size_t scratch_floats;
    rope_table rope;
    infer_range *spans; /* the step's rows, in short runs of one sequence each */
    int span_count;
    float *split_partials; /* [split_floats], for split-KV attention */
    size_t split_floats;
    mla_workspace mla;
    indexer_workspace indexer;
    experts_workspace experts;
    float *convolved; /* cpu_convolved_rows x the channels that a mixer convolves */

    const int32_t *posted; /* a step's results, which stay put until they are collected */
} cpu_device;

static inline float *cpu_scratch(const cpu_device *self, int thread) {
    return self->scratch + (size_t)thread * self->scratch_floats;
}

/* The most rows in a block of a matmul's input, and the room for one. It stays in the L2 cache
 * while the weights stream by. */
enum { MATMUL_ROWS = 44 * MATMUL_ROW_UNIT, MATMUL_INPUT_FLOATS = MATMUL_ROWS * MATMUL_COLUMNS };

/* The fewest elements that are worth handing to another thread as a task. */
enum { TASK_ELEMENTS = 1 << 14 };

/* memory.c */
void *cpu_allocate(device *self, size_t bytes, infer_error *error);
void cpu_discard(void *data, size_t bytes);
bool cpu_copy_state(device *self, const state_array *arrays, int count, state_copy copy,
                    infer_error *error);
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
/* Calls `run` for each row, in parallel if the rows, of `elements` each, are enough work. */
void cpu_each_row(const cpu_device *self, row_function *run, const void *args, int rows,
                  int elements);
void cpu_run_call(cpu_device *self, const call *op);

/* matmul.c */
/* The size of the blocks that a matmul is cut into: its rows, then the columns for such rows. */
int cpu_block_rows(int rows);
int cpu_block_columns(const cpu_device *self, int rows, const matrix *weight);
/* Runs matmuls of one format and shape of weights, whose outputs do not overlap, on all threads. */
void cpu_matmul(const cpu_device *self, const matmul *matmuls, int count);

/* linear.c */
size_t cpu_linear_input_floats(const step_limits *limits, int threads);
void cpu_linear(const cpu_device *self, const linear_args *args, int rows);

/* scaling.c */
void cpu_scale(const cpu_device *self, const scale_args *args, int rows);
row_function cpu_squares_row, cpu_spread_norm_row;

/* rope.c */
/* Fills the table for this step's rows. `pairs` is from 1 to half of a head or MLA's key. */
void cpu_rope_prepare(cpu_device *self, const rope_args *rope);
/* Rotates one head of a row in place, on any thread. `rope` is the last that was prepared. */
void cpu_rope_rotate(const cpu_device *self, const rope_args *rope, float *head, int row);

/* attention.c */
size_t cpu_attention_scratch_floats(int head_size);
size_t cpu_attention_split_floats(const step_limits *limits, int threads);
void cpu_attention_begin(cpu_device *self);
void cpu_attention(cpu_device *self, const attention_args *args);
/* Adds a later block's partial to `merged`, rescaling whichever has the lower maximum. */
void cpu_merge_partial(const kernel_set *kernels, float *merged, const float *partial, int size);

/* mla.c */
size_t cpu_mla_scratch_floats(const mla_limits *limits);
mla_workspace cpu_mla_workspace(const step_limits *limits, int threads, workspace *from);
void cpu_mla(cpu_device *self, const mla_args *args);

/* indexer.c */
size_t cpu_indexer_scratch_floats(const mla_limits *limits);
indexer_workspace cpu_indexer_workspace(const step_limits *limits, int threads, workspace *from);
void cpu_indexer(cpu_device *self, const indexer_args *args);

/* experts.c */
experts_workspace cpu_experts_workspace(const step_limits *limits, workspace *from);
void cpu_experts(const cpu_device *self, const experts_args *args, int rows);

/* convolve.c */
size_t cpu_convolved_rows(int rows, int sequences);

/* scan.c */
void cpu_scan(const cpu_device *self, const scan_args *args);

/* delta.c */
/* The channels of q, k and v together. */
size_t cpu_delta_width(delta_sizes sizes);
void cpu_delta(const cpu_device *self, const delta_args *args);

/* adjust.c */
void cpu_adjust(const cpu_device *self, const sampling_args *args);

/* search.c */
row_function cpu_search_row, cpu_pick_row;

/* sample.c */
row_function cpu_top_k_row, cpu_sample_row, cpu_score_row;
bool cpu_post(device *handle, const int32_t *results, int count, infer_error *error);
bool cpu_collect(device *handle, int32_t *results, int count, infer_error *error);

/* stages.c */
bool cpu_send(comm *handle, const stage_message *message, int rows, infer_error *error);
bool cpu_receive(comm *handle, const stage_message *message, int rows, infer_error *error);

/* machines.c: for a stage that spans them, once the rank has set its `buffers`. */
bool cpu_sum_across_machines(const cpu_device *self, size_t count, infer_error *error);
bool cpu_gather_across_machines(const cpu_device *self, const gather_args *args, int rows,
                                infer_error *error);

/* comm.c */
comm *cpu_connect(device *self, infer_error *error);
/* False, with INFER_CANCELLED, once the group is aborted. */
bool cpu_still_running(const cpu_group *group, infer_error *error);
