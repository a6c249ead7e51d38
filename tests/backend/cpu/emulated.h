/* The AVX-512, VNNI and BF16 intrinsics that the kernels use, lane by lane, as Intel's guide
 * defines them. Included before a kernel's source, it lets a CPU with just AVX2 test every kernel
 * set. EMULATED is 512 or 256, for the width of the vectors. */
#pragma once

#include <immintrin.h>
#include <math.h>

#include "base/dtype.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
 */
#if EMULATED == 512
#define __AVX512F__ 1
#endif
#ifdef EMULATED_VNNI
#define __AVX512VNNI__ 1
#define __AVXVNNI__ 1
#endif

typedef float wide_f32 __attribute__((vector_size(64)));
typedef int32_t wide_i32 __attribute__((vector_size(64)));
typedef int16_t wide_i16 __attribute__((vector_size(64)));
typedef uint16_t wide_u16 __attribute__((vector_size(64)));
typedef int8_t wide_i8 __attribute__((vector_size(64)));
typedef uint8_t wide_u8 __attribute__((vector_size(64)));
typedef uint16_t half_u16 __attribute__((vector_size(32)));
typedef int8_t quarter_i8 __attribute__((vector_size(16)));

/* Defines a function whose result, of `type`, has `value` in lane i. */
#define BY_LANE(name, result, type, parameters, value)                                             \
    static inline result name parameters {                                                         \
        type lanes;                                                                                \
        for (int i = 0; i < (int)(sizeof lanes / sizeof lanes[0]); i++)                            \
            lanes[i] = (value);                                                                    \
        return (result)lanes;                                                                      \
    }

/* ---- Floats ---- */

BY_LANE(wide_load, __m512, wide_f32, (__mmask16 mask, const float *from),
        mask >> i & 1 ? from[i] : 0)
BY_LANE(wide_broadcast, __m512, wide_f32, (float number), number)
BY_LANE(wide_fma, __m512, wide_f32, (__m512 a, __m512 b, __m512 c), fmaf(a[i], b[i], c[i]))
BY_LANE(wide_max, __m512, wide_f32, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(wide_min, __m512, wide_f32, (__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
BY_LANE(wide_from_f16, __m512, wide_f32, (__m256i a), _cvtsh_ss(((half_u16)a)[i]))

static inline void wide_store(float *to, __mmask16 mask, __m512 values) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = values[i];
}

static inline float wide_reduce(__m512 a, int largest) {
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a[i] = largest ? (a[i + half] > a[i] ? a[i + half] : a[i]) : a[i + half] + a[i];
    return a[0];
}

#define _mm512_loadu_ps(from) wide_load(0xffff, from)
#define _mm512_storeu_ps(to, values) wide_store(to, 0xffff, values)
#define _mm512_maskz_loadu_ps wide_load
#define _mm512_mask_storeu_ps wide_store
#define _mm512_set1_ps wide_broadcast
#define _mm512_fmadd_ps wide_fma
#define _mm512_max_ps wide_max
#define _mm512_min_ps wide_min
#define _mm512_cvtph_ps wide_from_f16
#define _mm512_reduce_add_ps(a) wide_reduce(a, 0)
#define _mm512_reduce_max_ps(a) wide_reduce(a, 1)

/* ---- Integers ---- */

static inline int saturated(int sum) {
    return sum > INT16_MAX ? INT16_MAX : sum < INT16_MIN ? INT16_MIN : sum;
}

/* Of `count` unsigned bytes and as many signed ones, from `first` on. */
static inline int byte_products(const void *a, const void *b, int first, int count) {
    int sum = 0;
    for (int i = first; i < first + count; i++)
        sum += ((const uint8_t *)a)[i] * ((const int8_t *)b)[i];
    return sum;
}

BY_LANE(wide_abs8, __m512i, wide_u8, (__m512i a), abs(((wide_i8)a)[i]))
BY_LANE(wide_repeat, __m512i, wide_i8, (__m128i a), ((quarter_i8)a)[i % 16])
BY_LANE(wide_shuffle8, __m512i, wide_u8, (__m512i a, __m512i b),
        ((wide_i8)b)[i] < 0 ? 0 : ((wide_u8)a)[i / 16 * 16 + ((wide_u8)b)[i] % 16])
BY_LANE(wide_mask_sub8, __m512i, wide_u8, (__m512i kept, __mmask64 mask, __m512i a, __m512i b),
        mask >> i & 1 ? ((wide_u8)a)[i] - ((wide_u8)b)[i] : ((wide_u8)kept)[i])
BY_LANE(wide_maddubs, __m512i, wide_i16, (__m512i a, __m512i b),
        saturated(byte_products(&a, &b, 2 * i, 2)))
BY_LANE(wide_madd, __m512i, wide_i32, (__m512i a, __m512i b),
        ((wide_i16)a)[2 * i] * ((wide_i16)b)[2 * i] +
            ((wide_i16)a)[2 * i + 1] * ((wide_i16)b)[2 * i + 1])
BY_LANE(wide_dpbusd, __m512i, wide_i32, (__m512i sums, __m512i a, __m512i b),
        ((wide_i32)sums)[i] + byte_products(&a, &b, 4 * i, 4))
BY_LANE(half_dpbusd, __m256i, __v8si, (__m256i sums, __m256i a, __m256i b),
        ((__v8si)sums)[i] + byte_products(&a, &b, 4 * i, 4))

static inline uint64_t mask_above(__m512i a, __m512i b) {
    uint64_t mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (uint64_t)(((wide_i32)a)[i] > ((wide_i32)b)[i]) << i;
    return mask;
}

static inline uint64_t mask_of_signs(__m512i a) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i++)
        mask |= (uint64_t)(((wide_i8)a)[i] < 0) << i;
    return mask;
}

#undef _mm512_setr_epi32
#undef _mm512_slli_epi32
#undef _mm512_cmpgt_epi32_mask
#undef _mm256_dpbusd_avx_epi32
#define _mm512_setr_epi32(...) ((__m512i)(wide_i32){__VA_ARGS__})
#define _mm512_set1_epi32(number) ((__m512i)((wide_i32){0} + (number)))
#define _mm512_set1_epi16(number) ((__m512i)((wide_i16){0} + (number)))
#define _mm512_slli_epi32(a, bits) ((__m512i)((__v16su)(a) << (bits)))
#define _mm512_cvtepu16_epi32(a) ((__m512i) __builtin_convertvector((half_u16)(a), wide_i32))
#define _mm512_cvtepi8_epi32(a) ((__m512i) __builtin_convertvector((quarter_i8)(a), wide_i32))
#define _mm512_cvtepi32_epi8(a) ((__m128i) __builtin_convertvector((wide_i32)(a), quarter_i8))
#define _mm512_cmpgt_epi32_mask mask_above
#define _mm512_movepi8_mask mask_of_signs
#define _mm512_abs_epi8 wide_abs8
#define _mm512_broadcast_i32x4 wide_repeat
#define _mm512_shuffle_epi8 wide_shuffle8
#define _mm512_mask_sub_epi8 wide_mask_sub8
#define _mm512_maddubs_epi16 wide_maddubs
#define _mm512_madd_epi16 wide_madd
#define _mm512_dpbusd_epi32 wide_dpbusd
#define _mm256_dpbusd_avx_epi32 half_dpbusd

/* ---- BF16, whose instructions take subnormal numbers as zeros ---- */

static inline float flushed(float number) {
    return fabsf(number) < 0x1p-126F ? copysignf(0, number) : number;
}

static inline float add_bf16_product(float sum, uint16_t a, uint16_t b) {
    return flushed(fmaf(flushed(bf16_to_float(a)), flushed(bf16_to_float(b)), flushed(sum)));
}

BY_LANE(wide_to_bf16, __m512bh, wide_u16, (__m512 high, __m512 low),
        bf16_from_float(flushed(i < 16 ? low[i] : high[i - 16])))
BY_LANE(wide_dpbf16, __m512, wide_f32, (__m512 sums, __m512bh a, __m512bh b),
        add_bf16_product(add_bf16_product(sums[i], ((wide_u16)a)[2 * i + 1],
                                          ((wide_u16)b)[2 * i + 1]),
                         ((wide_u16)a)[2 * i], ((wide_u16)b)[2 * i]))

#define _mm512_cvtne2ps_pbh wide_to_bf16
#define _mm512_dpbf16_ps wide_dpbf16
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp) */
