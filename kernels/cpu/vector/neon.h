/* Arm's NEON, as vector.h describes. The dot products need the dotprod extension. */
#pragma once

#include <arm_neon.h>

#define SET_TABLE neon_kernels

typedef float32x4_t vector;
typedef uint32x4_t vector_bits;

enum { LANES = 4, TILE_ROWS = 6, DECODING_ROWS = 2 * TILE_ROWS, REGISTERS = 32 };

#define WITH_CONSTANT_ROWS WITH_SIX_ROWS

#define broadcast vdupq_n_f32
#define lane_sum vaddvq_f32
#define lane_largest vmaxvq_f32

/* Through memcpy, as the bytes are not always floats. */
static inline vector load(const float *from) {
    vector values;
    memcpy(&values, from, sizeof values);
    return values;
}

static inline void store(float *to, vector values) {
    memcpy(to, &values, sizeof values);
}

static inline vector multiply_add(vector a, vector b, vector sum) {
    return vfmaq_f32(sum, a, b);
}

/* NEON's own maximum and minimum treat NaN otherwise. */
static inline vector larger(vector a, vector b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

static inline vector smaller(vector a, vector b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

static inline int32x4_t lane_numbers(void) {
    return (int32x4_t){0, 1, 2, 3};
}

static inline float load_lane(const float *from, int lane, int count) {
    float number = 0;
    if (lane < count)
        memcpy(&number, from + lane, sizeof number);
    return number;
}

/* NEON has no masked moves. */
static inline vector load_some(const float *from, int count) {
    if (count >= LANES)
        return load(from);
    return (vector){load_lane(from, 0, count), load_lane(from, 1, count),
                    load_lane(from, 2, count)};
}

static inline void store_some(float *to, vector values, int count) {
    if (count >= LANES) {
        store(to, values);
        return;
    }
    if (count > 0)
        to[0] = values[0];
    if (count > 1)
        to[1] = values[1];
    if (count > 2)
        to[2] = values[2];
}

static inline vector load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

static inline vector load_bf16(const void *from) {
    return (vector)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
}

static inline vector_bits load_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vector_bits)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))));
}

static inline vector_bits load_table(const void *from) {
    return (vector_bits)vld1q_u8(from);
}

static inline vector_bits look_up(vector_bits table, vector_bits indices) {
    return (vector_bits)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

static inline void store_bytes(void *to, vector_bits lanes) {
    uint32_t word = look_up(lanes, vdupq_n_u32(0x0c080400))[0];
    memcpy(to, &word, sizeof word);
}

#ifdef __ARM_FEATURE_DOTPROD
#define INTEGER_TABLE neon_dotprod_matmul
enum { DOT_ROWS = 3, SIGNED_DOTS = true, SHORT_SUMS = false };

#define WITH_DOT_ROWS(rows, ...)                                                                   \
    switch (rows) {                                                                                \
        ROWS_CASE(1, __VA_ARGS__)                                                                  \
        ROWS_CASE(2, __VA_ARGS__)                                                                  \
        ROWS_CASE(3, __VA_ARGS__)                                                                  \
    }

static inline vector_bits add_short_sums(vector_bits sums) {
    return (vector_bits)vpaddlq_s16((int16x8_t)sums);
}

static inline vector_bits dot_bytes(vector_bits sums, vector_bits weights, vector_bits inputs) {
    return (vector_bits)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
}

#define dot_small dot_bytes
#endif
