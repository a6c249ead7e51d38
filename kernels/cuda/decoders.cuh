/* Quantized weights as the left operand of MMAs, straight from global memory into registers. A
 * tile is 16 rows. A lane reads rows g and g + 8 of it, and also gets their sums, so it can scale
 * those in float32. The right operand is 8 rows of the input, here called tokens.
 *
 * A decoder reads a lane's share of one row, a step at a time:
 *     fetch    starts the loads of a step's codes, its scales or both, and uses none of them
 *     prepare  turns those into what the step's segments need
 *     widen    gives one segment; the whole warp calls it */
#pragma once

#include "codes.cuh"

constexpr int TILE_SLOTS = 16;

/* A lane's eight weights of a segment, and the factor that their products still lack. */
struct widened {
    uint4 pairs;
    float scale;
};

enum fetch_parts { CODES = 1, SCALES = 2, BOTH = CODES | SCALES };

/* A matrix's planes. For an expert, they are not where the packed_matrix says. */
struct planes {
    const char *codes, *scales, *zeros;
};

/* For blocks of whole segments or, with HALVES, for NVFP4's of half a segment. No weight is
 * rounded. Each of a row's lanes loads and converts the scale of one segment, and hands it to the
 * other three. */
template <dtype ELEMENT, bool HALVES = false> struct fast_decoder {
    static constexpr bool INTEGERS = ELEMENT == DTYPE_I4 || ELEMENT == DTYPE_I8;
    static constexpr int BITS = ELEMENT == DTYPE_I4 || ELEMENT == DTYPE_E2M1 ? 4 : 8;
    static constexpr int STEP_COLUMNS = step_columns(BITS);
    static constexpr int SEGMENTS = STEP_COLUMNS / SEGMENT_COLUMNS;
    /* An E4M3 scale times a code is exact in BF16, so with HALVES it joins the modifier. That would
     * overflow with all of 2^126, so this much of the exponent is left for the sums. */
    static constexpr int DEFERRED_EXPONENT = 8;

    struct fetched {
        uint4 codes;
        uint32_t scale;
        int second; /* the zero, or the scale of the segment's second half */
    };

    struct prepared {
        uint4 codes;
        float scale;
        uint32_t modifier;
    };

    unsigned row = 0;
    float row_scale = 1 << DEFERRED_EXPONENT;

    __device__ __forceinline__ void open(const packed_matrix &m, const planes &from, int at) {
        row = at;
        if (HALVES && m.format.row_scales)
            row_scale *= load_at<float>(from.codes + m.row_scales, row);
    }

    /* Indices of 32 bits save registers, and reach 2^32 loads and as many blocks. */
    __device__ __forceinline__ void fetch(const packed_matrix &m, const planes &from,
                                          unsigned column, fetch_parts parts, fetched &to) const {
        unsigned lane = threadIdx.x % ROW_LANES;
        unsigned load = row * (m.pitch / LANE_BYTES) + (column / STEP_COLUMNS * ROW_LANES + lane);
        if (parts & CODES)
            to.codes = load_streaming16(reinterpret_cast<const uint4 *>(from.codes) + load);
        if (!(parts & SCALES))
            return;
        column += lane % SEGMENTS * SEGMENT_COLUMNS;
        unsigned block = row * m.blocks + min(column >> m.block_shift, m.blocks - 1);
        if constexpr (INTEGERS) {
            const char *scale = from.scales + size_t{block} * static_cast<unsigned>(m.scale_size);
            to.scale = m.scale_size == 4 ? load_at<uint32_t>(scale) : load_at<uint16_t>(scale);
            // NOLINTNEXTLINE(*-signed-char-misuse): it is a number
            to.second = m.format.zeros ? load_at<int8_t>(from.zeros, block) : 0;
        } else if constexpr (ELEMENT == DTYPE_E4M3) {
            to.scale = load_at<uint32_t>(from.scales, block);
        } else {
            to.scale = load_at<uint8_t>(from.scales, block);
            if (HALVES) /* past the row's end it is any finite number, which meets zeros */
                to.second = load_at<uint8_t>(from.scales + block, 1);
        }
    }

    __device__ __forceinline__ prepared prepare(const packed_matrix &m, const planes &, unsigned,
                                                const fetched &from) const {
        if constexpr (INTEGERS) {
            float shifted = __uint_as_float(from.scale << (m.scale_size == 4 ? 0 : 16));
            return {from.codes, m.format.scale == DTYPE_F16 ? widen_f16(from.scale) : shifted,
                    modifier_for<ELEMENT>(from.second)};
        } else if constexpr (ELEMENT == DTYPE_E4M3) {
            return {from.codes, __uint_as_float(from.scale), 0};
        } else if constexpr (HALVES) {
            uint32_t both = widen_e4m3(__byte_perm(from.scale, from.second, 0x4101));
            return {from.codes, row_scale,
                    multiply_pairs(both, powers_of_two(E2M1_EXPONENT - DEFERRED_EXPONENT))};
        } else {
            constexpr uint32_t LEAST_E8M0 = 1 << 22; /* 2^-127 is subnormal */
            return {from.codes, __uint_as_float(max(from.scale << 23, LEAST_E8M0)),
                    modifier_for<ELEMENT>(0)};
        }
    }

    __device__ __forceinline__ static widened widen(const prepared &step, int segment) {
        auto owners = [=](auto value) { return __shfl_sync(FULL_WARP, value, segment, ROW_LANES); };
        uint32_t modifier = INTEGERS || HALVES ? owners(step.modifier) : step.modifier;
        if (HALVES) /* the lane's own half, twice */
            modifier = __byte_perm(modifier, 0, threadIdx.x % ROW_LANES < 2 ? 0x1010 : 0x3232);
        const uint32_t words[] = {step.codes.x, step.codes.y, step.codes.z, step.codes.w};
        constexpr int WORDS = BITS / 4;
        auto pair = [&](int i) {
            return widen_pair<ELEMENT>(words[segment * WORDS], words[(segment + 1) * WORDS - 1], i,
                                       modifier);
        };
        return {{pair(0), pair(1), pair(2), pair(3)}, HALVES ? step.scale : owners(step.scale)};
    }
};

using nvfp4_decoder = fast_decoder<DTYPE_E2M1, true>;

/* For any format. It looks up each weight's scale, and rounds the weight to BF16. */
struct general_decoder {
    static constexpr int STEP_COLUMNS = SEGMENT_COLUMNS;
    static constexpr int SEGMENTS = 1;

    struct fetched {};
    using prepared = uint4;

    unsigned row = 0;

    __device__ __forceinline__ void open(const packed_matrix &, const planes &, int at) {
        row = at;
    }

    __device__ __forceinline__ void fetch(const packed_matrix &, const planes &, unsigned,
                                          fetch_parts, fetched &) const {}

    __device__ __forceinline__ prepared prepare(const packed_matrix &m, const planes &from,
                                                int column, const fetched &) const {
        float values[LANE_CODES] = {};
        column += this_lane() % ROW_LANES * LANE_CODES;
        if (column < m.columns)
            load_eight<LANE_CODES>(m, from.codes, row, column, values);
        return round_eight(values);
    }

    __device__ __forceinline__ static widened widen(const prepared &step, int) {
        return {step, 1.0F};
    }
};

/* The answer depends on neither the matrix's rows nor the step's, as --deterministic needs. */
inline bool decodes_fast(const matrix &weight, const gpu_queue &queue) {
    const weight_format &format = weight.format;
    bool whole_segments = format.block >= SEGMENT_COLUMNS && powerof2(format.block);
    bool fits = format.scale == DTYPE_E4M3 ? format.block == SEGMENT_COLUMNS / 2
                                           : whole_segments || format.block >= weight.columns;
    return fits && !format.indexed_blocks &&
           (queue.deterministic || is_on(queue.fast, FAST_QUANTIZED));
}

/* Calls use(a decoder for the matrix). */
template <class Use>
cudaError_t with_decoder(const matrix &weight, const gpu_queue &queue, Use use) {
    if (!decodes_fast(weight, queue))
        return use(general_decoder{});
    switch (weight.format.element) {
    case DTYPE_I4:
        return use(fast_decoder<DTYPE_I4>{});
    case DTYPE_I8:
        return use(fast_decoder<DTYPE_I8>{});
    case DTYPE_E4M3:
        return use(fast_decoder<DTYPE_E4M3>{});
    default:
        return weight.format.scale == DTYPE_E4M3 ? use(nvfp4_decoder{})
                                                 : use(fast_decoder<DTYPE_E2M1>{});
    }
}

template <class Use> cudaError_t for_each_decoder(Use use) {
    for (cudaError_t status :
         {use(general_decoder{}), use(fast_decoder<DTYPE_I4>{}), use(fast_decoder<DTYPE_I8>{}),
          use(fast_decoder<DTYPE_E4M3>{}), use(fast_decoder<DTYPE_E2M1>{}), use(nvfp4_decoder{})})
        if (status)
            return status;
    return cudaSuccess;
}

/* Adds one segment of a tile, times a lane's eight columns of token g. Lane 4 g + t has the sums of
 * tokens 2 t and 2 t + 1: first for row g, then for row g + 8. */
__device__ __forceinline__ void add_segment(float (&sums)[4], const widened &top,
                                            const widened &bottom, uint4 in) {
    const uint32_t first[4] = {top.pairs.x, bottom.pairs.x, top.pairs.y, bottom.pairs.y};
    const uint32_t second[4] = {top.pairs.z, bottom.pairs.z, top.pairs.w, bottom.pairs.w};
    float products[4] = {};
    mma_bf16(products, first, in.x, in.y);
    mma_bf16(products, second, in.z, in.w);
#pragma unroll
    for (int i = 0; i < 4; i++)
        sums[i] = fmaf(products[i], i < 2 ? top.scale : bottom.scale, sums[i]);
}

/* A warp's tiles, a chunk of STEPS steps at a time. One chunk's loads are in flight while the one
 * before is multiplied. It all lives in registers, so every loop is unrolled. */
template <class Decoder, int TILES, int STEPS> struct weight_stream {
    static constexpr int ROWS = 2 * TILES; /* of a lane */
    static constexpr int CHUNK_COLUMNS = STEPS * Decoder::STEP_COLUMNS;

    planes data = {};
    Decoder rows[ROWS];
    typename Decoder::fetched next[STEPS][ROWS] = {};
    typename Decoder::prepared current[STEPS][ROWS];

    /* row_at(tile, 0 or 1) is the lane's row g or g + 8. */
    template <class RowAt>
    __device__ __forceinline__ void open(const packed_matrix &m, const char *from, RowAt row_at) {
        data = {from, from + m.scales, from + m.zeros};
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            rows[i].open(m, data, row_at(i / 2, i % 2));
    }

    __device__ __forceinline__ void fetch_step(const packed_matrix &m, int column,
                                               fetch_parts parts, int step = 0) {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            rows[i].fetch(m, data, column, parts, next[step][i]);
    }

    /* A step past the row's end keeps its older weights, which must be multiplied by zeros. */
    __device__ __forceinline__ void fetch(const packed_matrix &m, int column) {
#pragma unroll
        for (int step = 0; step < STEPS; step++, column += Decoder::STEP_COLUMNS)
            if (column < m.columns)
                fetch_step(m, column, BOTH, step);
    }

    /* Moves on to the chunk that was fetched last, which starts at `column`. */
    __device__ __forceinline__ void advance(const packed_matrix &m, int column) {
#pragma unroll
        for (int i = 0; i < STEPS * ROWS; i++)
            current[i / ROWS][i % ROWS] = rows[i % ROWS].prepare(
                m, data, column + i / ROWS * Decoder::STEP_COLUMNS, next[i / ROWS][i % ROWS]);
    }

    __device__ __forceinline__ void widen(int step, int segment, widened (&to)[TILES][2]) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            to[i / 2][i % 2] = Decoder::widen(current[step][i], segment);
    }
};

/* A warp multiplies every `parts`-th chunk of its tiles by a few tokens, which it reads from global
 * memory. It has one tile for up to 8 tokens, and two for up to 16, so that its input is at most
 * twice as many bytes as 4-bit weights. Either way, a chunk is 2 KiB of codes. */
template <class Decoder, int TILES> struct streamed_product {
    static constexpr int STEPS = 2 / TILES;
    using stream = weight_stream<Decoder, TILES, STEPS>;

    stream weights;
    float sums[TILES][TILES][4] = {}; /* [tile][8 tokens][as add_segment has them] */
    int column = 0;

    static int chunks_in(int columns) {
        return DIVIDE_UP(columns, stream::CHUNK_COLUMNS);
    }

    /* It loads only weights, so it may come before await_prior_kernel. */
    template <class RowAt>
    __device__ __forceinline__ void start(const packed_matrix &m, const char *data, int part,
                                          RowAt row_at) {
        column = part * stream::CHUNK_COLUMNS;
        weights.open(m, data, row_at);
        weights.fetch(m, column);
    }

    /* `in` is a BF16 matrix. */
    __device__ __forceinline__ void finish(const packed_matrix &m, const void *in, int tokens,
                                           int parts) {
        const uint4 *own[TILES]; /* past the last token it is that one again */
#pragma unroll
        for (int i = 0; i < TILES; i++) {
            size_t token = min(i * MMA_COLUMNS + this_lane() / ROW_LANES, tokens - 1);
            own[i] = static_cast<const uint4 *>(in) +
                     token * (padded_columns(m.columns) / LANE_CODES) + this_lane() % ROW_LANES;
        }
        while (column < m.columns) {
            step_tokens values;
            int first = column;
            load_tokens(m, own, first, values); /* first, as they are needed first */
            weights.advance(m, column);
            column += parts * stream::CHUNK_COLUMNS;
            weights.fetch(m, column);
            multiply_step(0, values);
            if constexpr (STEPS > 1) {
                load_tokens(m, own, first + Decoder::STEP_COLUMNS, values);
                multiply_step(1, values);
            }
        }
    }

  private:
    using step_tokens = uint4[Decoder::SEGMENTS][TILES];

    /* Only a row's last step has to check each load. */
    __device__ __forceinline__ static void load_tokens(const packed_matrix &m,
                                                       const uint4 *const (&own)[TILES], int first,
                                                       step_tokens &values) {
        auto load = [&](bool whole) {
            int left = (padded_columns(m.columns) - first) / LANE_CODES - this_lane() % ROW_LANES;
#pragma unroll
            for (int i = 0; i < Decoder::SEGMENTS * TILES; i++) {
                const uint4 *step = own[i % TILES] + static_cast<unsigned>(first) / LANE_CODES;
                int at = i / TILES * ROW_LANES;
                values[i / TILES][i % TILES] = whole || at < left ? step[at] : uint4{};
            }
        };
        if (first + Decoder::STEP_COLUMNS <= m.columns)
            load(true);
        else
            load(false);
    }

    __device__ __forceinline__ void multiply_step(int step, const step_tokens &values) {
#pragma unroll
        for (int segment = 0; segment < Decoder::SEGMENTS; segment++) {
            widened tiles[TILES][2];
            weights.widen(step, segment, tiles);
#pragma unroll
            for (int i = 0; i < TILES * TILES; i++)
                add_segment(sums[i / TILES][i % TILES], tiles[i / TILES][0], tiles[i / TILES][1],
                            values[segment][i % TILES]);
        }
    }
};
