/* Gated DeltaNet for prompts, in chunks of 32 rows on tensor cores.
 *
 * Row t adds k_t w_t^T to the state. With S the state before a chunk, and one row of Q, K, V and W
 * for each of the chunk's:
 *
 *     W   = Solve (V - key_weight K S)
 *     out = query_weight Q S + Scores W
 *     S   = from_start S + K^T (to_end W)
 *
 * Solve and Scores are lower triangular, and the rest are a factor for each row. None depends on S,
 * so prepare_chunks finds them for all chunks at once. Only advance_chunks goes in order. Decays
 * are only ever multiplied, so a strong one cannot overflow. The operands of MMAs are rounded to
 * BF16, but S is summed and kept in float32. */
#include "delta.cuh"
#include "scratch.h"

namespace {

constexpr int CHUNK = WARP_SIZE;
constexpr int TILE_CHUNKS = QUERY_TILE_ROWS / CHUNK;
constexpr int KEYS = DELTA_CHUNK_KEYS; /* shorter ones are padded with zeros */
constexpr int SIDE = 16;               /* of a square */
constexpr int HALVES = CHUNK / SIDE;
constexpr int PREPARING_THREADS = 2 * KEYS;
constexpr int PREPARED_HEADS = PREPARING_THREADS / WARP_SIZE; /* the most value heads in a block */
constexpr int STRIP_WARPS = 4;
constexpr int STRIP = STRIP_WARPS * SIDE; /* the value channels in a block of advance_chunks */
constexpr int STAGES = 3;
constexpr int QUAD = sizeof(float4) / sizeof(float);

/* ---- What the kernels hand on, for each row ---- */

/* Not normalized: the factors below include the norms of these rounded values. */
struct alignas(uint4) key_row {
    bf16 k[KEYS], q[KEYS];
};

/* Its size is an odd number of 16 bytes, so ldmatrix meets no bank conflict. */
struct alignas(uint4) head_row {
    bf16 solve[CHUNK], scores[CHUNK];
    float key_weight, query_weight;
    float from_start, to_end; /* the decay through this row, and after it */
};

/* The same goes for this one. */
struct shared_key_row : key_row {
    uint4 padding;
};

struct chunk_work {
    delta_args args;
    batch step;
    const query_tile *tiles;
    key_row *keys;
    head_row *heads;
    float *values; /* v, and then in its place the results before their norm */
    int key_heads;

    __device__ key_row &keys_of(size_t row, int key_head) const {
        return keys[row * key_heads + key_head];
    }

    /* A head's rows are adjacent, so solve_head needs one address for them all. */
    __device__ head_row &head_of(size_t row, int head) const {
        return heads[static_cast<size_t>(head) * step.rows + row];
    }

    __device__ float *values_of(size_t row, int head) const {
        return values + (row * value_heads(args) + head) * delta_padded(args.value_size);
    }
};

/* ---- Squares of 16 x 16, spread over a warp ---- */

struct operand {
    uint32_t words[4];
};

/* In each of these, at(row) is where that row of the square starts, in shared memory. */
template <class At> __device__ __forceinline__ operand left_operand(At at) {
    operand loaded;
    ldmatrix_x4(loaded.words, at(this_lane() % SIDE) + this_lane() / SIDE * LOAD_ELEMENTS);
    return loaded;
}

template <class At> __device__ __forceinline__ operand right_operand(At at) {
    operand loaded;
    ldmatrix_x4_trans(loaded.words, at(this_lane() % SIDE) + this_lane() / SIDE * LOAD_ELEMENTS);
    return loaded;
}

template <class At> __device__ __forceinline__ operand transposed_right_operand(At at) {
    int row = this_lane() / SIDE * MMA_COLUMNS + this_lane() % MMA_COLUMNS;
    operand loaded;
    ldmatrix_x4(loaded.words, at(row) + this_lane() / MMA_COLUMNS % 2 * LOAD_ELEMENTS);
    return loaded;
}

struct square {
    float sums[2][4] = {};

    __device__ __forceinline__ void add_product(const operand &left, const operand &right) {
        mma_bf16(sums[0], left.words, right.words[0], right.words[1]);
        mma_bf16(sums[1], left.words, right.words[2], right.words[3]);
    }

    __device__ __forceinline__ operand as_left_operand() const {
        return {{pack_bf16(sums[0][0], sums[0][1]), pack_bf16(sums[0][2], sums[0][3]),
                 pack_bf16(sums[1][0], sums[1][1]), pack_bf16(sums[1][2], sums[1][3])}};
    }

    /* Calls visit(element, row, column) for this lane's. */
    template <class Visit> __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            visit(sums[i / 4][i % 4], this_lane() / 4 + i / 2 % 2 * MMA_COLUMNS,
                  i / 4 * MMA_COLUMNS + this_lane() % 4 * 2 + i % 2);
    }
};

/* ---- All that does not depend on the state: a block for each chunk and key head ---- */

struct chunk_rows {
    sequence_rows sequence;
    int first, count;
};

enum { KEY_KEY, QUERY_KEY, QUERY_QUERY, PRODUCTS };
using row_products = float[PRODUCTS][CHUNK][CHUNK + QUAD];

/* Calls use(row of the chunk, result) for one channel. */
template <class Use>
__device__ __forceinline__ void convolve(const conv_args &conv, int taps, chunk_rows rows,
                                         int channel, Use use) {
    conv_window window(conv, taps, rows.sequence, rows.first, channel);
    for_each_loaded(
        0, rows.count, 1, [&](int i) { return row_of(conv.in, rows.first + i)[channel]; },
        [&](int i, float value) { use(i, window.take(value)); });
}

__device__ __forceinline__ void convolve_keys(const delta_args &args, chunk_rows rows,
                                              shared_key_row *keys) {
    int cell = static_cast<int>(threadIdx.x) % KEYS;
    int channel = static_cast<int>(blockIdx.x) * args.key_size + cell;
    bool is_key = threadIdx.x < KEYS;
    auto put = [&](int i, float value) {
        (is_key ? keys[i].k : keys[i].q)[cell] = __float2bfloat16(value);
    };
    if (cell < args.key_size && is_key)
        convolve(args.k, args.taps, rows, channel, put);
    else if (cell < args.key_size)
        convolve(args.q, args.taps, rows, channel, put);
    for (int i = cell < args.key_size ? rows.count : 0; i < CHUNK; i++)
        put(i, 0.0F);
}

/* A warp takes half of the rows of one product. */
__device__ __forceinline__ void multiply_rows(const shared_key_row *keys, row_products &products) {
    int which = this_warp() / HALVES, first = this_warp() % HALVES * SIDE;
    if (which >= PRODUCTS)
        return;
    square sums[HALVES];
#pragma unroll
    for (int cell = 0; cell < KEYS; cell += SIDE) {
        operand left = left_operand([&](int i) {
            return (which == KEY_KEY ? keys[first + i].k : keys[first + i].q) + cell;
        });
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            sums[half].add_product(left, transposed_right_operand([&](int i) {
                                       const key_row &other = keys[half * SIDE + i];
                                       return (which == QUERY_QUERY ? other.q : other.k) + cell;
                                   }));
    }
#pragma unroll
    for (int half = 0; half < HALVES; half++)
        sums[half].for_each([&](float sum, int row, int column) {
            products[which][first + row][half * SIDE + column] = sum;
        });
}

struct alignas(float4) row_factors {
    float decay, erasure, q_scale;
};

/* By one warp. Lane s finds column s of both triangles, Solve's by forward substitution. The decay
 * from row s to row t is a factor of their element [t][s], so the substitution can leave it out. */
__device__ __forceinline__ void solve_head(const chunk_work &work, chunk_rows rows, int head,
                                           const row_products &products, row_factors *factors) {
    int s = this_lane();
    row_gates gates = {1.0F, 0.0F};
    if (s < rows.count)
        gates = head_gates(work.args, head)
                    .of(row_of(work.args.a, rows.first + s)[head],
                        row_of(work.args.b, rows.first + s)[head]);
    float k_scale = key_scale(products[KEY_KEY][s][s]);
    float q_scale = query_scale(work.args, products[QUERY_QUERY][s][s]);
    factors[s] = {gates.decay, gates.beta * k_scale * k_scale, q_scale};
    __syncwarp();

    float column[CHUNK] = {}; /* zeros from row t on */
    float from_start = 1.0F, since = 0.0F;
    head_row *to = &work.head_of(rows.first, head);
#pragma unroll 1 /* unrolled, it spills */
    for (int t = 0; t < rows.count; t++) {
        row_factors row = factors[t];
        float sums[QUAD] = {};
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            sums[i % QUAD] = fmaf(products[KEY_KEY][t][i], column[i], sums[i % QUAD]);
        float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        float found = t == s ? gates.beta * k_scale : -row.erasure * sum;
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            column[i] = i == t ? found : column[i];
        since = t == s ? 1.0F : since * row.decay;
        from_start *= t <= s ? row.decay : 1.0F;
        to[t].solve[s] = __float2bfloat16(since * found);
        to[t].scores[s] = __float2bfloat16(since * row.q_scale * products[QUERY_KEY][t][s]);
    }
    if (s < rows.count) {
        to[s].key_weight = k_scale * from_start;
        to[s].query_weight = q_scale * from_start;
        to[s].from_start = from_start;
        to[s].to_end = since;
    }
}

/* A warp solves for one value head, so a key head with very many takes several blocks. */
__global__ void __launch_bounds__(PREPARING_THREADS, 2) prepare_chunks(chunk_work work, bool pdl) {
    SHARED(shared_key_row, keys, [CHUNK]);
    SHARED(float, products, [PRODUCTS][CHUNK][CHUNK + QUAD]);
    SHARED(row_factors, factors, [PREPARED_HEADS][CHUNK]);
    await_prior_kernel(pdl);
    const delta_args &args = work.args;
    query_tile tile = work.tiles[blockIdx.y];
    int key_head = static_cast<int>(blockIdx.x), thread = static_cast<int>(threadIdx.x);
    int skipped = static_cast<int>(blockIdx.z) % TILE_CHUNKS * CHUNK;
    int earlier_heads = static_cast<int>(blockIdx.z) / TILE_CHUNKS * PREPARED_HEADS;
    int first_head = max(key_head * args.group_size - args.group_offset, 0) + earlier_heads;
    int end_head = min((key_head + 1) * args.group_size - args.group_offset,
                       min(first_head + PREPARED_HEADS, value_heads(args)));
    if (skipped >= tile.rows || first_head >= end_head)
        return;
    chunk_rows rows = {rows_of(work.step, work.step.row_sequences[tile.first_row]),
                       tile.first_row + skipped, min(CHUNK, tile.rows - skipped)};

    convolve_keys(args, rows, keys);
    for (int channel = first_head * args.value_size + thread; channel < end_head * args.value_size;
         channel += PREPARING_THREADS) {
        int head = channel / args.value_size, within = channel % args.value_size;
        convolve(args.v, args.taps, rows, channel,
                 [&](int i, float value) { work.values_of(rows.first + i, head)[within] = value; });
    }
    __syncthreads();
    static_assert(sizeof(key_row) == WARP_SIZE * sizeof(uint4), "a warp copies a row");
    for (int i = this_warp(); earlier_heads == 0 && i < rows.count; i += block_warps())
        reinterpret_cast<uint4 *>(&work.keys_of(rows.first + i, key_head))[this_lane()] =
            reinterpret_cast<const uint4 *>(&keys[i])[this_lane()];
    multiply_rows(keys, products);
    __syncthreads();
    if (first_head + this_warp() < end_head)
        solve_head(work, rows, first_head + this_warp(), products, factors[this_warp()]);
}

/* ---- The chunks in order: a block for each sequence and strip of a value head ----
 *
 * A warp keeps S^T for 16 value channels in its MMAs' sums. It works on transposes throughout, so
 * each result is the next product's left operand, and no warp needs anything from another. */

/* One chunk in shared memory. Rows past its end are zeros. */
struct stage {
    shared_key_row keys[CHUNK];
    head_row heads[CHUNK];
    float values[CHUNK][STRIP + QUAD];
};

ON_ANY_DEVICE int strips_per_head(const delta_args &args) {
    return DIVIDE_UP(args.value_size, STRIP);
}

struct strip_place {
    int head, first_channel; /* of the block */

    __device__ explicit strip_place(const delta_args &args)
        : head(static_cast<int>(blockIdx.x) / strips_per_head(args)),
          first_channel(static_cast<int>(blockIdx.x) % strips_per_head(args) * STRIP) {}

    __device__ int warp_channel() const {
        return first_channel + this_warp() * SIDE;
    }
};

constexpr int ROW_THREADS = STRIP_WARPS * WARP_SIZE / CHUNK; /* which copy one row */

/* Copies the first `valid` of BYTES, and fills the rest with zeros. */
template <int BYTES>
__device__ __forceinline__ void copy_row(void *to, const void *from, int valid) {
    constexpr int PIECE = sizeof(uint4);
#pragma unroll
    for (int done = 0; done < BYTES; done += ROW_THREADS * PIECE) {
        int offset = done + static_cast<int>(threadIdx.x) % ROW_THREADS * PIECE;
        if (offset < BYTES)
            cp_async16(static_cast<char *>(to) + offset,
                       static_cast<const char *>(from) + (offset < valid ? offset : 0),
                       offset < valid);
    }
}

/* Always closes a group of copies, which is empty past the sequence's end. */
__device__ __forceinline__ void fetch(const chunk_work &work, strip_place at, int first, int end,
                                      stage &to) {
    if (first < end) {
        int i = static_cast<int>(threadIdx.x) / ROW_THREADS, row = min(first + i, end - 1);
        auto bytes = [&](size_t count) { return first + i < end ? static_cast<int>(count) : 0; };
        copy_row<sizeof(key_row)>(&to.keys[i], &work.keys_of(row, key_head_of(work.args, at.head)),
                                  bytes(sizeof(key_row)));
        copy_row<sizeof(head_row)>(&to.heads[i], &work.head_of(row, at.head),
                                   bytes(sizeof(head_row)));
        copy_row<STRIP * sizeof(float)>(
            to.values[i], work.values_of(row, at.head) + at.first_channel,
            bytes((work.args.value_size - at.first_channel) * sizeof(float)));
    }
    cp_async_commit();
}

/* sums += left x the triangle's transpose. */
template <class Triangle>
__device__ __forceinline__ void add_triangle(square (&sums)[HALVES], const square (&left)[HALVES],
                                             Triangle row_at) {
#pragma unroll
    for (int s = 0; s < HALVES; s++) {
        operand rounded = left[s].as_left_operand();
#pragma unroll
        for (int t = s; t < HALVES; t++)
            sums[t].add_product(rounded, transposed_right_operand([&](int i) {
                                    return row_at(t * SIDE + i) + s * SIDE;
                                }));
    }
}

/* Calls visit(element, channel of the warp, column). */
template <int COUNT, class Visit>
__device__ __forceinline__ void for_each_in(square (&squares)[COUNT], Visit visit) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        squares[i].for_each(
            [&](float &element, int row, int column) { visit(element, row, i * SIDE + column); });
}

using warp_state = square[KEYS / SIDE];

__device__ __forceinline__ void advance(const stage &in, int count, warp_state &state,
                                        square (&out)[HALVES]) {
    square errors[HALVES], w[HALVES];
#pragma unroll
    for (size_t part = 0; part < KEYS / SIDE; part++) {
        operand cells = state[part].as_left_operand();
#pragma unroll
        for (size_t half = 0; half < HALVES; half++) {
            const shared_key_row *keys = in.keys + half * SIDE;
            errors[half].add_product(
                cells, transposed_right_operand([&](int i) { return keys[i].k + part * SIDE; }));
            out[half].add_product(
                cells, transposed_right_operand([&](int i) { return keys[i].q + part * SIDE; }));
        }
    }
    for_each_in(errors, [&](float &error, int channel, int t) {
        error = fmaf(error, -in.heads[t].key_weight, in.values[t][this_warp() * SIDE + channel]);
    });
    add_triangle(w, errors, [&](int t) { return in.heads[t].solve; });
    for_each_in(out, [&](float &result, int, int t) { result *= in.heads[t].query_weight; });
    add_triangle(out, w, [&](int t) { return in.heads[t].scores; });

    float decay = in.heads[count - 1].from_start;
    for_each_in(state, [&](float &cell, int, int) { cell *= decay; });
    for_each_in(w, [&](float &change, int, int t) { change *= in.heads[t].to_end; });
#pragma unroll
    for (size_t half = 0; half < HALVES; half++) {
        operand changes = w[half].as_left_operand();
#pragma unroll
        for (size_t part = 0; part < KEYS / SIDE; part++)
            state[part].add_product(changes, right_operand([&](int i) {
                                        return in.keys[half * SIDE + i].k + part * SIDE;
                                    }));
    }
}

/* Calls visit(cell, its place in memory) for those that exist, padding included. */
template <class Visit>
__device__ __forceinline__ void for_each_kept(const delta_args &args, strip_place at, int slot,
                                              warp_state &state, Visit visit) {
    int size = delta_padded(args.key_size), channels = args.value_size - at.warp_channel();
    float *kept = args.state + cells_index(args, slot, at.head, at.warp_channel());
    for_each_in(state, [&](float &cell, int channel, int key) {
        if (channel < channels && key < size)
            visit(cell, kept[channel * size + key]);
    });
}

__global__ void __launch_bounds__(STRIP_WARPS *WARP_SIZE, 1)
    advance_chunks(chunk_work work, bool pdl) {
    DYN_SHARED(stage, stages);
    const delta_args &args = work.args;
    sequence_rows rows = rows_of(work.step, static_cast<int>(blockIdx.y));
    if (batch_decodes(&work.step, static_cast<int>(blockIdx.y)))
        return;
    strip_place at(args);
    warp_state state;
    if (rows.first_position > 0)
        for_each_kept(args, at, rows.slot, state, [](float &cell, float &kept) { cell = kept; });
    await_prior_kernel(pdl);

    for (int i = 0; i < STAGES - 1; i++)
        fetch(work, at, rows.first + i * CHUNK, rows.end, stages[i]);
    save_conv_state_together(args.q, args.taps, rows);
    save_conv_state_together(args.k, args.taps, rows);
    save_conv_state_together(args.v, args.taps, rows);
    int channels = args.value_size - at.warp_channel();
    int row_floats = value_heads(args) * delta_padded(args.value_size);
    for (int first = rows.first, now = 0; first < rows.end;
         first += CHUNK, now = (now + 1) % STAGES) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        fetch(work, at, first + (STAGES - 1) * CHUNK, rows.end,
              stages[(now + STAGES - 1) % STAGES]);
        if (channels <= 0)
            continue;
        int count = min(CHUNK, rows.end - first);
        square out[HALVES];
        advance(stages[now], count, state, out);
        float *results = work.values_of(first, at.head) + at.warp_channel();
        for_each_in(out, [&](float result, int channel, int t) {
            if (t < count && channel < channels)
                results[static_cast<size_t>(t) * row_floats + channel] = result;
        });
    }
    for_each_kept(args, at, rows.slot, state, [](float &cell, float &kept) { kept = cell; });
}

/* ---- The norm and the gate: a block for each tile and value head ---- */

__global__ void __launch_bounds__(BLOCK_THREADS)
    norm_heads(chunk_work work, void *rounded, bool pdl) {
    await_prior_kernel(pdl);
    query_tile tile = work.tiles[blockIdx.y];
    int head = static_cast<int>(blockIdx.x);
    for (int row = tile.first_row + this_warp(); row < tile.first_row + tile.rows;
         row += block_warps()) {
        head_output output;
        output.load(work.args, row, head);
        output.apply_norm(work.args, work.values_of(row, head));
        output.store(work.args, rounded, row, head);
    }
}

} // namespace

cudaError_t gpu_preload_delta_chunks() {
    cudaError_t status = preload(prepare_chunks, norm_heads);
    return status ? status : preload_with_shared(STAGES * sizeof(stage), advance_chunks);
}

static_assert(sizeof(key_row) == DELTA_KEY_ROW_BYTES && sizeof(head_row) == DELTA_HEAD_ROW_BYTES,
              "see scratch.h");

cudaError_t gpu_delta_chunks(const delta_args *args, const tiled_batch *step, void *rounded,
                             void *scratch, const gpu_queue *queue) {
    size_t rows = step->batch.rows;
    int key_heads = args->k.in.width / args->key_size, heads = value_heads(*args),
        tiles = step->prefill_tiles;
    auto *keys = static_cast<key_row *>(scratch);
    auto *head_rows = reinterpret_cast<head_row *>(keys + rows * key_heads);
    auto *values = reinterpret_cast<float *>(head_rows + rows * heads);
    chunk_work work = {*args,  step->batch, step->tiles + step->decode_tiles, keys, head_rows,
                       values, key_heads};
    if (cudaError_t status = launch_early(
            prepare_chunks,
            dim3(key_heads, tiles,
                 TILE_CHUNKS * DIVIDE_UP(MIN(args->group_size, heads), PREPARED_HEADS)),
            PREPARING_THREADS, 0, *queue, work))
        return status;
    if (cudaError_t status = launch_early(
            advance_chunks, dim3(heads * strips_per_head(*args), step->batch.sequences),
            STRIP_WARPS * WARP_SIZE, STAGES * sizeof(stage), *queue, work))
        return status;
    return launch_early(norm_heads, dim3(heads, tiles), BLOCK_THREADS, 0, *queue, work, rounded);
}
