#include "cuda/oneshot.h"
#include "layout.h"

/* GPU memory that is left for the libraries' own later use: for each rank, and on each GPU for
 * graphs and for NCCL. NCCL's buffers grow with the links' speed and its stacks with the GPU's
 * size, from under 512 MiB on an RTX 3090 to reports of 1.6 GB. */
#define RANK_RESERVE (128 * MEBIBYTE)
#define GRAPH_RESERVE (256 * MEBIBYTE)
#define NCCL_RESERVE(total_bytes) MAX(768 * MEBIBYTE, (total_bytes) / 32)
/* For a second communicator, between stages. It has buffers of its own, and shares the stacks. */
#define LINK_RESERVE (256 * MEBIBYTE)

uint64_t gpu_reserve_bytes(gpu_setup setup, uint64_t total_bytes) {
    uint64_t links = setup.world > 1 && setup.stages > 1 ? LINK_RESERVE : 0;
    return RANK_RESERVE * setup.ranks_per_gpu + GRAPH_RESERVE +
           (setup.nccl ? NCCL_RESERVE(total_bytes) + links : 0);
}

/* ---- Matmuls ---- */

/* A smaller piece of a widened matrix would give cuBLAS too few tiles to fill a large GPU. */
#define MOST_WIDENED_BYTES (128 * MEBIBYTE)

size_t rounded_bytes(const step_limits *limits, int rows) {
    size_t values = (size_t)rows * (size_t)padded_columns(MAX(limits->linear_columns, 1));
    return ROUND_UP(values * sizeof(uint16_t), DEVICE_ALIGNMENT);
}

/* A fused norm stores at most one float for each 4 columns of a row, which is less than this. */
size_t squares_bytes(const step_limits *limits) {
    return rounded_bytes(limits, SMALL_MATMUL_ROWS);
}

static size_t matmul_scratch_bytes(const step_limits *limits) {
    size_t widened = MIN(limits->quantized.most_weights * sizeof(uint16_t), MOST_WIDENED_BYTES);
    return MAX(widened, rounded_bytes(limits, 1));
}

size_t matmul_input_bytes(const step_limits *limits) {
    return 2 * squares_bytes(limits) + rounded_bytes(limits, SMALL_MATMUL_ROWS) +
           rounded_bytes(limits, MAX(limits->rows, limits->outputs));
}

/* ---- The batch ---- */

/* The query tiles come first, and then the arrays, as the largest batch would have them. */
size_t tile_values(const step_limits *limits) {
    return (size_t)limits->rows * sizeof(query_tile) / sizeof(int32_t);
}

batch_header largest_padded_batch(const step_limits *limits) {
    batch_header counts = largest_batch(limits);
    counts.sequences = MAX(counts.sequences, MIN(counts.outputs, MOST_GRAPH_ROWS));
    return counts;
}

size_t batch_bytes(const step_limits *limits) {
    return (tile_values(limits) + batch_lay_out(largest_padded_batch(limits)).end) *
           sizeof(int32_t);
}

/* ---- Collectives ---- */

size_t link_check_floats(gpu_setup setup, const step_limits *limits) {
    return MIN(limits->collective_floats, setup.nccl ? LARGEST_FLOATS : LARGE_FLOATS);
}

/* The largest sum: a whole graph's rows, of twice the widest models' channels. */
enum { MOST_SUM_FLOATS = MOST_GRAPH_ROWS * 16384 };
/* One shot saves a hop of a few microseconds, in which NVLink moves about this much from a GPU. */
enum { MOST_ONESHOT_SENT_FLOATS = 384 << 10 };
/* A gather goes in pieces that fit, but should not need many. */
enum { LEAST_GATHER_FLOATS = 256 << 10 };

int oneshot_sum_width(const step_limits *limits) {
    return padded_columns(MAX(limits->sum_width, 1));
}

oneshot_sizes oneshot_choose_sizes(int world, const step_limits *limits) {
    size_t rows = MIN(MAX(limits->sequences, SMALL_MATMUL_ROWS), MOST_GRAPH_ROWS);
    int largest = (int)MIN(rows * (size_t)oneshot_sum_width(limits), MOST_SUM_FLOATS);
    return (oneshot_sizes){MIN(largest, MOST_ONESHOT_SENT_FLOATS / (world - 1)), largest};
}

int oneshot_half_floats(int world, const step_limits *limits) {
    oneshot_sizes most = oneshot_choose_sizes(world, limits);
    int sums = MAX(gpu_oneshot_sum_floats(world, most.one_shot, false),
                   gpu_oneshot_sum_floats(world, most.two_shot, true));
    int gathers = (int)MIN(limits->collective_floats, LEAST_GATHER_FLOATS);
    return MAX(sums, ROUND_UP(gathers, ONESHOT_VECTOR));
}

size_t oneshot_inbox_bytes(int world, const step_limits *limits) {
    return 2 * (size_t)oneshot_half_floats(world, limits) * sizeof(float);
}

/* ---- All of it ---- */

#define MOST_BUFFERED_FLOATS (4 * MEBIBYTE)

workspace_sizes size_workspace(gpu_setup setup, const step_limits *limits) {
    size_t op_bytes = MAX(gpu_top_k_scratch_bytes(), gpu_decode_scratch_bytes(limits));
    op_bytes = MAX(op_bytes, gpu_mla_scratch_bytes(limits));
    op_bytes = MAX(op_bytes, gpu_indexer_scratch_bytes(limits));
    op_bytes = MAX(op_bytes, gpu_scan_scratch_bytes(limits->rows, limits->scan_width));
    op_bytes = MAX(op_bytes, gpu_delta_scratch_bytes(limits->rows, limits->delta));
    op_bytes = MAX(op_bytes, gpu_delta_rows_scratch_bytes(limits->sequences, limits->delta));
    op_bytes = MAX(op_bytes, gpu_experts_scratch_bytes(limits->rows, limits->experts_per_token,
                                                       limits->experts, limits->expert_columns,
                                                       limits->expert_width));
    op_bytes = MAX(op_bytes, matmul_scratch_bytes(limits));
    size_t link_bytes = link_check_floats(setup, limits) * sizeof(float);
    size_t piece = MIN(limits->collective_floats, MOST_BUFFERED_FLOATS) / (size_t)setup.world;
    piece = ROUND_UP(piece + 1, DEVICE_ALIGNMENT / sizeof(float));
    return (workspace_sizes){
        .scratch = MAX(MAX(op_bytes, TRANSFER_BYTES), link_bytes),
        .arrivals = (size_t)limits->sequences * sizeof(unsigned),
        .batch = batch_bytes(limits),
        .collective = piece * (size_t)setup.world * sizeof(float),
        .piece_floats = (int)piece,
    };
}

size_t gpu_workspace_bytes(gpu_setup setup, const step_limits *limits) {
    step_limits room = with_room_for_self_check(setup, limits);
    workspace_sizes sizes = size_workspace(setup, &room);
    size_t cublas = uses_cublas(setup) ? CUBLAS_WORKSPACE_BYTES : 0;
    size_t check = setup.self_check ? CHECK_BYTES : 0;
    size_t oneshot = setup.oneshot ? oneshot_inbox_bytes(setup.world, limits) + NEXT_HALF_BYTES : 0;
    return cublas + check + matmul_input_bytes(&room) + ARRIVAL_BYTES + sizes.scratch +
           sizes.arrivals + sizes.batch + 2 * sizes.collective + oneshot;
}
