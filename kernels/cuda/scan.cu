/* Mamba-2's convolution and scan, in float32.
 *
 * A block keeps the state of 32 channels of one head in registers: a lane has a channel, and a warp
 * has WARP_CELLS of its cells. In memory a slot's state is [head][cell][channel]. */
#include "mixer.cuh"
#include "scratch.h"

namespace {

constexpr int WARP_CELLS = 16;
constexpr int MOST_WARPS = MAX_STATE_SIZE / WARP_CELLS;
constexpr int MOST_THREADS = MOST_WARPS * WARP_SIZE;
constexpr int PASS_ROWS = 8; /* between barriers, if there are as many warps */
constexpr int CONVOLVING_THREADS = 128;

/* With too few heads to fill the GPU, prompts are cut into chunks that run side by side.
 * That does most of the work twice, so it pays only with several chunks. */
constexpr int LEAST_CHUNKS = 4;

/* ---- A block's share of the state ---- */

ON_ANY_DEVICE int blocks_per_head(const scan_args &args) {
    return DIVIDE_UP(args.head_size, WARP_SIZE);
}

struct thread_share {
    int head;
    bool has_channel;
    int channel; /* of x and the output; the head's last, in a lane that has none */
    /* The block's first half fetches b, and its second half c, a cell to a thread. */
    bool fetches_b, has_cell;
    int cell;          /* that it fetches */
    int group_channel; /* of b or c */

    __device__ explicit thread_share(const scan_args &args) {
        int block = static_cast<int>(blockIdx.x);
        int within = block % blocks_per_head(args) * WARP_SIZE + this_lane();
        head = block / blocks_per_head(args);
        has_channel = within < args.head_size;
        channel = head * args.head_size + min(within, args.head_size - 1);
        static_assert(2 * WARP_CELLS == WARP_SIZE, "the threads are as many as b's and c's cells");
        fetches_b = threadIdx.x < blockDim.x / 2;
        cell = static_cast<int>(threadIdx.x % (blockDim.x / 2));
        has_cell = cell < args.state_size;
        group_channel = (head + args.group_offset) / args.group_size * args.state_size + cell;
    }
};

struct head_constants {
    float rate, dt_bias, skip;

    __device__ head_constants(const scan_args &args, const thread_share &share)
        : rate(expf(args.a_log[share.head])), dt_bias(args.dt_bias[share.head]),
          skip(args.skip[share.head]) {}
};

/* What a row brings to the state, in shared memory. b and c are padded with zeros. */
struct alignas(float4) row_inputs {
    float b[MAX_STATE_SIZE], c[MAX_STATE_SIZE];
    float stepped_x[WARP_SIZE];
    float decay;

    __device__ __forceinline__ void set_cell(const thread_share &share, float value) {
        (share.fetches_b ? b : c)[share.cell] = value;
    }

    /* By one warp. */
    __device__ __forceinline__ void set_step(const scan_args &args, float biased_dt, float rate,
                                             float x) {
        float step = softplus(biased_dt);
        step = step < args.least_step ? args.least_step : step; /* these keep a NaN */
        step = step > args.most_step ? args.most_step : step;
        stepped_x[this_lane()] = step * x;
        if (this_lane() == 0)
            decay = expf(-step * rate);
    }
};

struct state_cells {
    float cells[WARP_CELLS] = {};

    /* Calls visit(cell, its place in memory) for those that exist. */
    template <class Visit>
    __device__ __forceinline__ void for_each(const scan_args &args, const thread_share &share,
                                             int slot, Visit visit) {
        int first = this_warp() * WARP_CELLS;
        int heads = args.dt.width;
        size_t line = (static_cast<size_t>(slot) * heads + share.head) * args.state_size + first;
        size_t index = line * args.head_size + (share.channel - share.head * args.head_size);
#pragma unroll
        for (int i = 0; i < WARP_CELLS; i++, index += args.head_size)
            if (share.has_channel && first + i < args.state_size)
                visit(cells[i], args.state[index]);
    }

    __device__ __forceinline__ void load(const scan_args &args, const thread_share &share,
                                         sequence_rows rows) {
        if (!is_fresh(rows))
            for_each(args, share, rows.slot, [](float &cell, float &kept) { cell = kept; });
    }

    __device__ __forceinline__ void store(const scan_args &args, const thread_share &share,
                                          sequence_rows rows) {
        for_each(args, share, rows.slot, [](float &cell, float &kept) { kept = cell; });
    }

    /* Takes one row, and returns these cells' part of S c. */
    __device__ __forceinline__ float advance(const row_inputs &row) {
        size_t first = static_cast<size_t>(this_warp()) * WARP_CELLS;
        float decay = row.decay;
        float x = row.stepped_x[this_lane()];
        float4 sums = {};
#pragma unroll
        for (int i = 0; i < WARP_CELLS; i += 4) {
            float4 b = *reinterpret_cast<const float4 *>(row.b + first + i);
            float4 c = *reinterpret_cast<const float4 *>(row.c + first + i);
            auto step = [&](float &cell, float in, float out, float &sum) {
                cell = fmaf(cell, decay, x * in);
                sum = fmaf(cell, out, sum);
            };
            step(cells[i], b.x, c.x, sums.x);
            step(cells[i + 1], b.y, c.y, sums.y);
            step(cells[i + 2], b.z, c.z, sums.z);
            step(cells[i + 3], b.w, c.w, sums.w);
        }
        return (sums.x + sums.y) + (sums.z + sums.w);
    }
};

using warp_parts = float[MOST_WARPS][WARP_SIZE];

__device__ __forceinline__ float output_of(const warp_parts &parts, float skipped_x, float z) {
    float sum = skipped_x;
#pragma unroll 8
    for (int warp = 0; warp < block_warps(); warp++)
        sum += parts[warp][this_lane()];
    return sum * silu(z);
}

/* ---- Sequences that decode: all in one kernel, row by row. A prompt's rows get the same bits,
 * unless it is cut into chunks. ---- */

/* A thread's convolutions of one row: its cell of b or c, and in the first warp its channel of x.
 */
struct started_row {
    conv_start cell = {}, x = {};

    __device__ __forceinline__ started_row(const scan_args &args, const thread_share &share,
                                           sequence_rows rows, int row) {
        if (share.has_cell)
            cell = share.fetches_b ? start_row(args.b, args.taps, rows, row, share.group_channel)
                                   : start_row(args.c, args.taps, rows, row, share.group_channel);
        if (this_warp() == 0)
            x = start_row(args.x, args.taps, rows, row, share.channel);
    }
};

/* A barrier, after the block's last reading of the convolutions' state and of the logs. Several
 * blocks read those of b, c and dt, so only the last one may update them. */
__device__ __forceinline__ void save_shared_inputs(const scan_args &args, sequence_rows rows,
                                                   unsigned *arrivals) {
    if (!arrives_last(arrivals + blockIdx.y, gridDim.x))
        return;
    int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x);
    save_conv_state(args.b, args.taps, rows, thread, args.b.in.width, threads);
    save_conv_state(args.c, args.taps, rows, thread, args.c.in.width, threads);
    log_drafts(args.dt, args.logged_dt, rows, thread, args.dt.width, threads);
}

/* The state and the constants load before the wait. Unless the bounds name a minimum of one block,
 * ptxas spills for sm_120 to fit more of them. */
__global__ void __launch_bounds__(MOST_THREADS, 1)
    decode(scan_args args, batch step, unsigned *arrivals, bool pdl) {
    SHARED(row_inputs, inputs, [1]);
    SHARED(float, parts, [MOST_WARPS][WARP_SIZE]);
    sequence_rows rows = rows_with_drafts(step, static_cast<int>(blockIdx.y));
    if (!batch_decodes(&step, static_cast<int>(blockIdx.y)))
        return;
    thread_share share(args);
    bool writes = this_warp() == 0 && share.has_channel;
    if (rows.first_position < 0) {
        await_prior_kernel(pdl);
        if (writes)
            row_of(args.out, rows.first)[share.channel] = 0.0F;
        return;
    }
    state_cells state;
    state.load(args, share, rows);
    started_row started(args, share, rows, rows.begin);
    head_constants head(args, share);
    await_prior_kernel(pdl);

    for (int row = rows.begin; row < rows.end; row++) {
        const float *cells =
            share.fetches_b ? conv_input(args.b, rows, row) : conv_input(args.c, rows, row);
        inputs[0].set_cell(share,
                           share.has_cell ? started.cell.finish(cells[share.group_channel]) : 0.0F);
        float skipped_x = 0.0F;
        float z = 0.0F;
        if (this_warp() == 0) {
            z = row_of(args.z, max(row, rows.first))[share.channel];
            float dt = mixer_input(args.dt, args.logged_dt, rows, row)[share.head] + head.dt_bias;
            float x = started.x.finish(conv_input(args.x, rows, row)[share.channel]);
            skipped_x = head.skip * x;
            inputs[0].set_step(args, dt, head.rate, x);
        }
        if (row == rows.end - 1) {
            save_shared_inputs(args, rows, arrivals);
        } else {
            started = started_row(args, share, rows, row + 1);
            __syncthreads();
        }
        parts[this_warp()][this_lane()] = state.advance(inputs[0]);
        if (row == rows.first_draft - 1)
            state.store(args, share, rows);
        __syncthreads();
        if (writes && row >= rows.first)
            row_of(args.out, row)[share.channel] = output_of(parts, skipped_x, z);
    }
    if (writes)
        save_conv_state(args.x, args.taps, rows, share.channel, share.channel + 1, 1);
}

/* ---- Prompts ---- */

/* What a chunk does to a block's state: S = decay S + cells. */
struct chunk_effect {
    float cells[WARP_CELLS][MOST_THREADS];
    float decay;
};

struct prefill_work {
    scan_args args;
    batch step;
    const query_tile *tiles;
    activation x, b, c; /* convolved */
    int chunk_tiles;
    /* [tiles / chunk_tiles][blocks]. A chunk's effect is stored at the index of the tile that
     * follows it. Such tiles are at least a chunk apart, even in different sequences. */
    chunk_effect *effects;

    __device__ chunk_effect &effect_before(int tile) const {
        return effects[tile / chunk_tiles * gridDim.x + blockIdx.x];
    }
};

__device__ __forceinline__ void convolve_tile(const prefill_work &work, const conv_args &conv,
                                              activation out, int channel) {
    if (channel < 0 || channel >= out.width)
        return;
    query_tile tile = work.tiles[blockIdx.y];
    sequence_rows rows = rows_of(work.step, work.step.row_sequences[tile.first_row]);
    conv_window window(conv, work.args.taps, rows, tile.first_row, channel);
    for_each_loaded(
        tile.first_row, tile.first_row + tile.rows, 1,
        [&](int row) { return row_of(conv.in, row)[channel]; },
        [&](int row, float value) { row_of(out, row)[channel] = window.take(value); });
}

/* A thread for each tile, and each channel of x, b or c. */
__global__ void __launch_bounds__(CONVOLVING_THREADS) convolve_tiles(prefill_work work, bool pdl) {
    await_prior_kernel(pdl);
    int channel = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    convolve_tile(work, work.args.x, work.x, channel);
    convolve_tile(work, work.args.b, work.b, channel - work.x.width);
    convolve_tile(work, work.args.c, work.c, channel - work.x.width - work.b.width);
}

/* A thread's part of a pass's inputs: its cell of each row, and the rest of its warp's row. */
struct fetched_pass {
    float cells[PASS_ROWS] = {};
    float x = 0.0F, z = 0.0F, dt = 0.0F;

    __device__ __forceinline__ void fetch(const prefill_work &work, const thread_share &share,
                                          int first_row, int count) {
        activation source = share.fetches_b ? work.b : work.c;
#pragma unroll
        for (int i = 0; i < PASS_ROWS; i++)
            if (i < count && share.has_cell)
                cells[i] = row_of(source, first_row + i)[share.group_channel];
        if (this_warp() < count) {
            x = row_of(work.x, first_row + this_warp())[share.channel];
            z = row_of(work.args.z, first_row + this_warp())[share.channel];
            dt = row_of(work.args.dt, first_row + this_warp())[share.head];
        }
    }
};

/* Takes the rows from `first` to `end` in passes, fetching each while the one before is at work.
 * Returns the product of their decays. */
__device__ __forceinline__ float scan_rows(const prefill_work &work, const thread_share &share,
                                           int first, int end, bool outputs, state_cells &state) {
    SHARED(row_inputs, inputs, [PASS_ROWS]);
    SHARED(float, parts, [PASS_ROWS][MOST_WARPS][WARP_SIZE]);
    const scan_args &args = work.args;
    head_constants head(args, share);
    float decay = 1.0F;
    int pass_rows = min(PASS_ROWS, block_warps());
    fetched_pass next;
    next.fetch(work, share, first, min(pass_rows, end - first));
    for (int row = first; row < end; row += pass_rows) {
        int count = min(pass_rows, end - row);
#pragma unroll
        for (int i = 0; i < PASS_ROWS; i++)
            inputs[i].set_cell(share, next.cells[i]);
        if (this_warp() < count)
            inputs[this_warp()].set_step(args, next.dt + head.dt_bias, head.rate, next.x);
        float skipped_x = head.skip * next.x;
        float z = next.z;
        next.fetch(work, share, row + count, min(pass_rows, end - row - count));
        __syncthreads();
#pragma unroll 2
        for (int i = 0; i < count; i++) {
            decay *= inputs[i].decay;
            parts[i][this_warp()][this_lane()] = state.advance(inputs[i]);
        }
        __syncthreads();
        if (outputs && this_warp() < count && share.has_channel)
            row_of(args.out, row + this_warp())[share.channel] =
                output_of(parts[this_warp()], skipped_x, z);
    }
    return decay;
}

/* There are blocks for every tile; those of a chunk's first tile do the chunk. The first round does
 * each sequence's first chunk, and finds the effects of its middle ones, from a state of zeros. The
 * second does every chunk but the first, starting from the effects of those before it. */
__global__ void __launch_bounds__(MOST_THREADS)
    scan_chunks(prefill_work work, bool second_round, bool pdl) {
    await_prior_kernel(pdl);
    int tile = static_cast<int>(blockIdx.y);
    int first = work.tiles[tile].first_row;
    sequence_rows rows = rows_of(work.step, work.step.row_sequences[first]);
    int tiles_before = (first - rows.first) / QUERY_TILE_ROWS;
    int end = min(rows.end, first + work.chunk_tiles * QUERY_TILE_ROWS);
    bool opens = tiles_before == 0;
    bool closes = end == rows.end;
    if (tiles_before % work.chunk_tiles != 0 || (second_round ? opens : closes && !opens))
        return;

    thread_share share(work.args);
    state_cells state;
    if (opens) {
        state.load(work.args, share, rows);
        save_conv_state_together(work.args.x, work.args.taps, rows);
        save_conv_state_together(work.args.b, work.args.taps, rows);
        save_conv_state_together(work.args.c, work.args.taps, rows);
    }
    for (int back = tiles_before; second_round && back > 0; back -= work.chunk_tiles) {
        const chunk_effect &effect = work.effect_before(tile - back + work.chunk_tiles);
#pragma unroll
        for (int i = 0; i < WARP_CELLS; i++)
            state.cells[i] = fmaf(state.cells[i], effect.decay, effect.cells[i][threadIdx.x]);
    }
    float decay = scan_rows(work, share, first, end, opens || second_round, state);
    if (closes) {
        state.store(work.args, share, rows);
    } else if (!second_round) {
        chunk_effect &effect = work.effect_before(tile + work.chunk_tiles);
#pragma unroll
        for (int i = 0; i < WARP_CELLS; i++)
            effect.cells[i][threadIdx.x] = state.cells[i];
        if (threadIdx.x == 0)
            effect.decay = decay;
    }
}

cudaError_t prefill(const scan_args &args, const tiled_batch &step, int blocks, int threads,
                    void *scratch, const gpu_queue &queue) {
    int tiles = step.prefill_tiles;
    int chunks = is_on(queue.fast, FAST_CHUNKED_SCAN) ? queue.sizes->scan_blocks / blocks : 1;
    int chunk_tiles = MIN(chunks, tiles) < LEAST_CHUNKS ? tiles : DIVIDE_UP(tiles, chunks);
    auto *effects = static_cast<chunk_effect *>(scratch);
    int width = args.x.in.width + args.b.in.width + args.c.in.width;
    activation x = {reinterpret_cast<float *>(effects + MOST_SCAN_BLOCKS), args.x.in.width, width};
    activation b = {x.data + x.width, args.b.in.width, width};
    activation c = {b.data + b.width, args.c.in.width, width};
    prefill_work work = {args,        step.batch, step.tiles + step.decode_tiles, x, b, c,
                         chunk_tiles, effects};

    cudaError_t status =
        launch_early(convolve_tiles, dim3(DIVIDE_UP(width, CONVOLVING_THREADS), tiles),
                     CONVOLVING_THREADS, 0, queue, work);
    for (int round = 0; !status && round < (chunk_tiles < tiles ? 2 : 1); round++)
        status = launch_early(scan_chunks, dim3(blocks, tiles), threads, 0, queue, work, round > 0);
    return status;
}

} // namespace

cudaError_t gpu_preload_scan() {
    return preload(decode, convolve_tiles, scan_chunks);
}

static_assert(sizeof(chunk_effect) == SCAN_CHUNK_BYTES, "see scratch.h");

cudaError_t gpu_scan(const scan_args *args, const tiled_batch *step, void *scratch,
                     unsigned *arrivals, const gpu_queue *queue) {
    int blocks = args->dt.width * blocks_per_head(*args);
    int threads = DIVIDE_UP(args->state_size, WARP_CELLS) * WARP_SIZE;
    if (step->decode_tiles > 0)
        if (cudaError_t status = launch_early(decode, dim3(blocks, step->batch.sequences), threads,
                                              0, *queue, *args, step->batch, arrivals))
            return status;
    return step->prefill_tiles > 0 ? prefill(*args, *step, blocks, threads, scratch, *queue)
                                   : cudaSuccess;
}
