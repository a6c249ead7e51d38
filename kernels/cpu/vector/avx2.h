/* AVX2 with FMA and F16C, as vector.h describes. */
#pragma once

#include <immintrin.h>

#define SET_TABLE avx2_kernels

typedef __m256 vector;
typedef uint32_t vector_bits __attribute__((vector_size(sizeof(vector))));

enum { LANES = 8, TILE_ROWS = 6, DECODING_ROWS = TILE_ROWS, REGISTERS = 16 };

#define WITH_CONSTANT_ROWS WITH_SIX_ROWS

#define load _mm256_loadu_ps
#define store _mm256_storeu_ps
#define broadcast _mm256_set1_ps
#define multiply_add _mm256_fmadd_ps
#define larger _mm256_max_ps
#define smaller _mm256_min_ps

static inline __m256i lane_numbers(void) {
    return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
}

static inline __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lane_numbers());
}

/* Masked moves are slow on AMD's cores, so whole vectors avoid them. */
static inline vector load_some(const float *from, int count) {
    return count >= LANES ? load(from) : _mm256_maskload_ps(from, first_lanes(count));
}

static inline void store_some(float *to, vector values, int count) {
    if (count >= LANES)
        store(to, values);
    else
        _mm256_maskstore_ps(to, first_lanes(count), values);
}

static inline vector load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

static inline vector load_bf16(const void *from) {
    return (vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
}

static inline float lane_sum(vector values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline float lane_largest(vector values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

static inline vector_bits load_bytes(const void *from) {
    return (vector_bits)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

static inline vector_bits load_table(const void *from) {
    return (vector_bits)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

static inline vector_bits look_up(vector_bits table, vector_bits indices) {
    return (vector_bits)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

static inline void store_bytes(void *to, vector_bits lanes) {
    __m256i fours = (__m256i)look_up(lanes, (vector_bits)_mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

enum { DOT_ROWS = 4 };
#define WITH_DOT_ROWS WITH_FOUR_ROWS

static inline vector_bits add_short_sums(vector_bits sums) {
    return (vector_bits)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

#ifdef __AVXVNNI__
#define INTEGER_TABLE avx2_vnni_matmul
enum { SIGNED_DOTS = false, SHORT_SUMS = false };

static inline vector_bits dot_bytes(vector_bits sums, vector_bits weights, vector_bits inputs) {
    sums = (vector_bits)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)inputs);
    PIN(sums);
    return sums;
}

#define dot_small dot_bytes
#else
#define INTEGER_TABLE avx2_integer_matmul
enum { SIGNED_DOTS = true, SHORT_SUMS = true };

/* Two products of whole bytes saturate 16 bits, so the inputs take the weights' signs. */
static inline vector_bits dot_bytes(vector_bits sums, vector_bits weights, vector_bits inputs) {
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)weights),
                                         _mm256_sign_epi8((__m256i)inputs, (__m256i)weights));
    sums += add_short_sums((vector_bits)pairs);
    PIN(sums);
    return sums;
}

static inline vector_bits dot_small(vector_bits sums, vector_bits weights, vector_bits inputs) {
    typedef uint16_t shorts __attribute__((vector_size(sizeof(vector))));
    shorts added = (shorts)sums + (shorts)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs);
    PIN(added);
    return (vector_bits)added;
}
#endif
