/* How much of a GPU's memory everything takes. The CUDA back end allocates by these functions, and
 * they need no CUDA, so a plan gets the same figures on any machine and in any build. */
#pragma once

#include "backend/backend.h"
#include "backend/batch.h"
#include "base/numbers.h"
#include "cuda/fast_paths.h"

enum { GPU_STEP_TOKENS = 2048, GPU_MIXED_STEP_TOKENS = 512 };

/* Larger batches need no graph, as their kernels take longer to run than to launch. */
enum { MOST_GRAPH_ROWS = 256 };

/* What the sizes depend on, of a group of GPUs. */
typedef struct {
    int world; /* the ranks of one stage */
    int stages, ranks_per_gpu;
    bool nccl, oneshot, deterministic, self_check;
} gpu_setup;

/* ---- matrices.c: backend.h has the contracts ---- */

/* Exact linear ops take F32, and every quantized format is packed. */
enum { LAYOUT_BF16, LAYOUT_F32, LAYOUT_PACKED };

matrix gpu_choose_format(int rows, int columns, weight_format stored, matrix_use use);
size_t gpu_matrix_bytes(const matrix *shape);
/* Of a plain matrix, whose rows are padded as kernels.h says. */
size_t gpu_row_pitch(const matrix *shape);

/* ---- paths.c: fused calls keep their operands longer, and one-shot has inboxes ---- */

bool gpu_check_tiles(int row, infer_error *error);
fast_paths gpu_fast_paths(const gpu_switches *switches);
bool gpu_pair_fuses(fast_paths on, op_kind first, op_kind second);
/* Ranks that share a GPU use it only if it was asked for, as their kernels may not run at once. */
bool gpu_wants_oneshot(const gpu_switches *switches, int world, int ranks_per_gpu);

/* ---- check_sizes.c ---- */

/* The most that a case takes: attention's floats, at the widest head. */
enum { CHECK_FLOATS = 96 << 10, CHECK_MATRIX_BYTES = 320 << 10 };
enum { CHECK_BYTES = CHECK_FLOATS * sizeof(float) + CHECK_MATRIX_BYTES };
enum { CHECK_PAGES = 3 };

/* The most that the self-check's cases for this model ask of a device. */
step_limits check_limits(const step_limits *model);
/* The model's limits, raised so that a workspace of that size also fits the check. */
step_limits with_room_for_self_check(gpu_setup setup, const step_limits *model);

/* ---- workspace.c ---- */

#define TRANSFER_BYTES (4 * MEBIBYTE)
#define CUBLAS_WORKSPACE_BYTES (32 * MEBIBYTE) /* what its guide advises for Hopper */
#define ARRIVAL_BYTES (MOST_SPLIT_BLOCKS * sizeof(unsigned))
#define NEXT_HALF_BYTES (ONESHOT_MOST_BLOCKS * sizeof(int))

/* As backend.h has them. */
uint64_t gpu_reserve_bytes(gpu_setup setup, uint64_t total_bytes);
size_t gpu_workspace_bytes(gpu_setup setup, const step_limits *limits);

/* Its order of summation changes with a matmul's sizes. */
static inline bool uses_cublas(gpu_setup setup) {
    return !setup.deterministic;
}

typedef struct {
    size_t scratch, arrivals, batch, collective;
    int piece_floats;
} workspace_sizes;

workspace_sizes size_workspace(gpu_setup setup, const step_limits *limits);

/* The memory of a rank's two matmul_inputs, and its parts. */
size_t matmul_input_bytes(const step_limits *limits);
size_t rounded_bytes(const step_limits *limits, int rows);
size_t squares_bytes(const step_limits *limits);

/* What the batch takes on the GPU, and again in each step buffer's pinned memory. */
size_t batch_bytes(const step_limits *limits);
size_t tile_values(const step_limits *limits);
/* In a graph there are as many sequences as rows. */
batch_header largest_padded_batch(const step_limits *limits);

/* The start-up test of the links sends a short prompt's message. NCCL connects each of its
 * algorithms at first use, so it also gets the model's largest, up to a step of 2,048 tokens in a
 * model that is 8,192 wide. */
enum { LARGE_FLOATS = 256 << 10, LARGEST_FLOATS = 16 << 20 };
size_t link_check_floats(gpu_setup setup, const step_limits *limits);

/* The most floats that a sum takes in each form. */
typedef struct {
    int one_shot, two_shot;
} oneshot_sizes;

oneshot_sizes oneshot_choose_sizes(int world, const step_limits *limits);
int oneshot_sum_width(const step_limits *limits);
int oneshot_half_floats(int world, const step_limits *limits);
size_t oneshot_inbox_bytes(int world, const step_limits *limits);
