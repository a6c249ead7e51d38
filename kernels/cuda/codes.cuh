/* The order of a packed matrix's codes, and how they become BF16 with no conversion instruction.
 *
 * A segment is 32 columns, which is the depth of two MMAs. Lane t of the four that share a row
 * takes columns 8 t to 8 t + 7 of each. A step has four segments of 4-bit codes or two of 8-bit
 * ones, and a lane's share of them all is one 16-byte load. In each word the even codes fill the
 * low half and the odd ones the high half, so one shift and one mask give a pair. */
#pragma once

#include "common.cuh"
#include "quantized.h"

constexpr int SEGMENT_COLUMNS = 32;
constexpr int LANE_CODES = 8; /* of one segment */
constexpr int ROW_LANES = SEGMENT_COLUMNS / LANE_CODES;
constexpr int LANE_BYTES = STEP_BYTES / ROW_LANES;

ON_ANY_DEVICE constexpr int step_columns(int code_bits) {
    return code_bits == 4 ? 2 * STEP_BYTES : STEP_BYTES;
}

/* The byte of a row at which the codes of eight columns start. They take `code_bits` bytes. */
__device__ __forceinline__ unsigned place_of_eight(int code_bits, unsigned column) {
    unsigned segments = step_columns(code_bits) / SEGMENT_COLUMNS;
    unsigned segment = column / SEGMENT_COLUMNS;
    return segment / segments * STEP_BYTES + column / LANE_CODES % ROW_LANES * LANE_BYTES +
           segment % segments * code_bits;
}

/* The bit of a word at which its code number i starts. */
__device__ __forceinline__ int place_in_word(int code_bits, int i) {
    return i / 2 * code_bits + i % 2 * 16;
}

/* ---- Pairs of BF16. Every result here is exact. ---- */

ON_ANY_DEVICE constexpr uint32_t twice(uint32_t bits) {
    return bits * 0x10001U;
}

ON_ANY_DEVICE constexpr uint32_t powers_of_two(int exponent) {
    return twice((127 + exponent) << 7);
}

ON_ANY_DEVICE constexpr uint32_t negated(uint32_t pair) {
    return pair ^ twice(0x8000);
}

__device__ __forceinline__ uint32_t add_pairs(uint32_t a, uint32_t b) {
    return fma_bf16x2(a, powers_of_two(0), b);
}

__device__ __forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    return fma_bf16x2(a, b, negated(0));
}

/* From the high byte of each half. A NaN gives 480. */
__device__ __forceinline__ uint32_t widen_e4m3(uint32_t bytes) {
    uint32_t tiny = and_or(bytes >> 4, twice(0x07F0), bytes & twice(0x8000));
    return multiply_pairs(tiny, powers_of_two(120));
}

/* Bits that are put in the mantissa of 128 count in ones. */
constexpr int INTEGER_BASE = 128;
constexpr int E2M1_EXPONENT = 126; /* how much more BF16's exponent is biased */

/* What widen_pair needs besides the codes. Integers add it, and E2M1 is multiplied by it. An I4's
 * zero must be at most 120, far more than any code. */
template <dtype ELEMENT> __device__ __forceinline__ uint32_t modifier_for(int zero) {
    auto offset = static_cast<float>(-zero - (ELEMENT == DTYPE_I4 ? INTEGER_BASE + 8 : 0));
    return ELEMENT == DTYPE_E2M1 ? powers_of_two(E2M1_EXPONENT) : pack_bf16(offset, offset);
}

/* One of the four pairs of eight codes. Codes of 4 bits are all in `low`. */
template <dtype ELEMENT>
__device__ __forceinline__ uint32_t widen_pair(uint32_t low, uint32_t high, int pair,
                                               uint32_t modifier) {
    constexpr uint32_t BASE = powers_of_two(7);
    uint32_t bytes = pair < 2 ? low : high;
    if constexpr (ELEMENT == DTYPE_I4) {
        return add_pairs(and_or(low >> 4 * pair, twice(0xF), BASE), modifier);
    } else if constexpr (ELEMENT == DTYPE_I8) {
        /* The mantissa has room for 7 bits. The sign bit turns -128 into -256. */
        bytes >>= pair % 2 * 8;
        uint32_t less = and_or(bytes, twice(0x80), negated(BASE));
        return add_pairs(add_pairs(and_or(bytes, twice(0x7F), BASE), less), modifier);
    } else if constexpr (ELEMENT == DTYPE_E4M3) {
        return widen_e4m3(pair % 2 ? bytes : bytes << 8);
    } else {
        /* One multiply makes two copies of each code: for its sign, and for its other bits. */
        int shift = pair % 2 * 4;
        uint32_t copies = (low >> pair / 2 * 8 & twice(0xF) << shift) * (0x1040U >> shift);
        return multiply_pairs(copies & twice(0x81C0), modifier);
    }
}

/* ---- Any format, weight by weight ---- */

template <class Number>
__device__ __forceinline__ Number load_at(const char *from, size_t index = 0) {
    return reinterpret_cast<const Number *>(from)[index];
}

__device__ __forceinline__ float widen_f16(uint32_t bits) {
    __half_raw raw;
    raw.x = static_cast<uint16_t>(bits);
    return __half2float(raw);
}

template <dtype ELEMENT>
__device__ __forceinline__ void widen_eight(const char *codes, float (&values)[LANE_CODES]) {
    uint32_t low = load_at<uint32_t>(codes);
    uint32_t high = ELEMENT == DTYPE_I8 || ELEMENT == DTYPE_E4M3 ? load_at<uint32_t>(codes, 1) : 0;
#pragma unroll
    for (int i = 0; i < LANE_CODES; i += 2) {
        uint32_t pair = widen_pair<ELEMENT>(low, high, i / 2, modifier_for<ELEMENT>(0));
        values[i] = __uint_as_float(pair << 16);
        values[i + 1] = __uint_as_float(pair & 0xFFFF0000U);
    }
}

/* Past the row's end they are its last. */
template <int COUNT>
__device__ __forceinline__ void find_blocks(const packed_matrix &m, const char *data,
                                            unsigned column, unsigned (&blocks)[COUNT]) {
    if (COUNT > 1 && m.format.indexed_blocks) {
        auto eight = load_at<uint4>(data + m.index, column / LANE_CODES);
        const uint32_t pairs[] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            blocks[i] = min(pairs[i / 2] >> i % 2 * 16 & 0xFFFFU, m.blocks - 1);
        return;
    }
    unsigned size = m.format.block;
    unsigned block = column / size;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        block += column + i == (block + 1) * size;
        blocks[i] = min(block, m.blocks - 1);
    }
}

/* view_value of the eight columns from `column`, which is a multiple of 8 inside the matrix, and
 * zeros past its end. `data` stands for m.data. BLOCKS is 8, or 1 if they all share a block. */
template <int BLOCKS>
__device__ __forceinline__ void load_eight(const packed_matrix &m, const char *data, size_t row,
                                           int column, float (&values)[LANE_CODES]) {
    const char *codes = data + row * m.pitch + place_of_eight(m.code_bits, column);
    if (m.format.element == DTYPE_I4)
        widen_eight<DTYPE_I4>(codes, values);
    else if (m.format.element == DTYPE_I8)
        widen_eight<DTYPE_I8>(codes, values);
    else if (m.format.element == DTYPE_E4M3)
        widen_eight<DTYPE_E4M3>(codes, values);
    else
        widen_eight<DTYPE_E2M1>(codes, values);

    unsigned blocks[BLOCKS];
    find_blocks(m, data, column, blocks);
    if (m.format.zeros) {
        const char *zeros = data + m.zeros + row * m.blocks;
#pragma unroll
        for (int i = 0; i < LANE_CODES; i++)
            values[i] -= load_at<int8_t>(zeros, blocks[i % BLOCKS]);
    }
    const char *scales = data + m.scales + row * m.blocks * m.scale_size;
    auto apply = [&](auto stored, auto widen) {
#pragma unroll
        for (int i = 0; i < LANE_CODES; i++)
            values[i] *= widen(load_at<decltype(stored)>(scales, blocks[i % BLOCKS]));
    };
    if (m.format.scale == DTYPE_F32)
        apply(float{}, [](float scale) { return scale; });
    else if (m.format.scale == DTYPE_BF16)
        apply(uint16_t{}, [](uint16_t bits) { return bf16_to_float(bits); });
    else if (m.format.scale == DTYPE_F16)
        apply(uint16_t{}, [](uint16_t bits) { return widen_f16(bits); });
    else if (m.format.scale == DTYPE_E8M0)
        apply(uint8_t{}, [](uint8_t bits) { return e8m0_to_float(bits); });
    else
        apply(uint8_t{}, [](uint32_t bits) { return __uint_as_float(widen_e4m3(bits << 24)); });

    float row_scale = m.format.row_scales ? load_at<float>(data + m.row_scales, row) : 1.0F;
#pragma unroll
    for (int i = 0; i < LANE_CODES; i++)
        values[i] = column + i < m.columns ? values[i] * row_scale : 0.0F;
}

__device__ __forceinline__ uint4 round_eight(const float (&values)[LANE_CODES]) {
    return {pack_bf16(values[0], values[1]), pack_bf16(values[2], values[3]),
            pack_bf16(values[4], values[5]), pack_bf16(values[6], values[7])};
}
