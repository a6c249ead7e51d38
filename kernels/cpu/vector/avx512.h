/* AVX-512 F and BW, as vector.h describes. */
#pragma once

#include <immintrin.h>

#define SET_TABLE avx512_kernels

typedef __m512 vector;
typedef uint32_t vector_bits __attribute__((vector_size(sizeof(vector))));

enum { LANES = 16, TILE_ROWS = 12, DECODING_ROWS = 2 * TILE_ROWS, REGISTERS = 32 };

#define WITH_CONSTANT_ROWS(rows, ...)                                                              \
    switch (rows) {                                                                                \
        ROWS_CASE(1, __VA_ARGS__)                                                                  \
        ROWS_CASE(2, __VA_ARGS__)                                                                  \
        ROWS_CASE(3, __VA_ARGS__)                                                                  \
        ROWS_CASE(4, __VA_ARGS__)                                                                  \
        ROWS_CASE(5, __VA_ARGS__)                                                                  \
        ROWS_CASE(6, __VA_ARGS__)                                                                  \
        ROWS_CASE(7, __VA_ARGS__)                                                                  \
        ROWS_CASE(8, __VA_ARGS__)                                                                  \
        ROWS_CASE(9, __VA_ARGS__)                                                                  \
        ROWS_CASE(10, __VA_ARGS__)                                                                 \
        ROWS_CASE(11, __VA_ARGS__)                                                                 \
        ROWS_CASE(12, __VA_ARGS__)                                                                 \
    }

#define load _mm512_loadu_ps
#define store _mm512_storeu_ps
#define broadcast _mm512_set1_ps
#define multiply_add _mm512_fmadd_ps
#define larger _mm512_max_ps
#define smaller _mm512_min_ps
#define lane_sum _mm512_reduce_add_ps
#define lane_largest _mm512_reduce_max_ps

static inline __m512i lane_numbers(void) {
    return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

static inline __mmask16 first_lanes(int count) {
    return _mm512_cmpgt_epi32_mask(_mm512_set1_epi32(count), lane_numbers());
}

static inline vector load_some(const float *from, int count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

static inline void store_some(float *to, vector values, int count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), values);
}

static inline vector load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

static inline vector load_bf16(const void *from) {
    return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

static inline vector_bits load_bytes(const void *from) {
    return (vector_bits)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

static inline vector_bits load_table(const void *from) {
    return (vector_bits)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

static inline vector_bits look_up(vector_bits table, vector_bits indices) {
    return (vector_bits)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

static inline void store_bytes(void *to, vector_bits lanes) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)lanes));
}

enum { DOT_ROWS = 6 };
#define WITH_DOT_ROWS WITH_SIX_ROWS

static inline vector_bits add_short_sums(vector_bits sums) {
    return (vector_bits)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}

#ifdef __AVX512VNNI__
#define INTEGER_TABLE avx512_vnni_matmul
enum { SIGNED_DOTS = false, SHORT_SUMS = false };

static inline vector_bits dot_bytes(vector_bits sums, vector_bits weights, vector_bits inputs) {
    sums = (vector_bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
    PIN(sums);
    return sums;
}

#define dot_small dot_bytes
#else
#define INTEGER_TABLE avx512_integer_matmul
enum { SIGNED_DOTS = true, SHORT_SUMS = true };

/* Two products of whole bytes saturate 16 bits, so the inputs take the weights' signs. */
static inline vector_bits dot_bytes(vector_bits sums, vector_bits weights, vector_bits inputs) {
    __m512i signs = _mm512_mask_sub_epi8((__m512i)inputs, _mm512_movepi8_mask((__m512i)weights),
                                         (__m512i){0}, (__m512i)inputs);
    __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8((__m512i)weights), signs);
    sums += add_short_sums((vector_bits)pairs);
    PIN(sums);
    return sums;
}

static inline vector_bits dot_small(vector_bits sums, vector_bits weights, vector_bits inputs) {
    typedef uint16_t shorts __attribute__((vector_size(sizeof(vector))));
    shorts added = (shorts)sums + (shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs);
    PIN(added);
    return (vector_bits)added;
}
#endif
