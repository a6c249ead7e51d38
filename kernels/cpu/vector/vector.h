/* Vectors of floats, for the instruction set that this file is compiled for. They take the usual
 * arithmetic operators. The header of each set defines:
 *
 *   LANES, TILE_ROWS, REGISTERS   floats in a vector; the most rows in a tile; vector registers
 *   DECODING_ROWS                 the most rows whose tiles each decode the weights for themselves
 *   load, store                   a whole vector, at any alignment
 *   load_some, store_some         the first `count` lanes, if any; the others load as 0
 *   load_f16, load_bf16           LANES 16-bit numbers, widened
 *   broadcast, multiply_add
 *   larger                        the second operand if either is NaN, and so for `smaller`
 *   lane_sum, lane_largest
 *   WITH_CONSTANT_ROWS            a switch with a case for each tile height
 *
 * And for quantized weights, on vector_bits, whose lanes are four bytes each:
 *
 *   load_bytes, store_bytes       LANES signed bytes, widened; the low byte of each lane
 *   load_table, look_up           16 bytes, repeated; of those, byte i, or 0 for an i of 128
 *   dot_bytes                     adds to each lane the products of its weights and signed inputs
 *   SIGNED_DOTS                   whether those weights are signed
 *   dot_small                     the same, for unsigned weights below 32
 *   SHORT_SUMS, add_short_sums    whether its lanes are two 16-bit sums each; their total
 *   DOT_ROWS, WITH_DOT_ROWS       the most rows in a tile of those, and its switch */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* For functions whose loops must unroll around constant arguments, to keep arrays in registers.
 * With a sanitizer's checks in every copy, that would take minutes to compile. */
#ifdef SANITIZED
#define SPECIALIZED static __attribute__((noinline))
#define UNROLLED
#else
#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Keeps the compiler from regrouping a tile's sums, for which it has too few registers. The sum
 * must have the lanes that it was added in, or GCC copies it. */
#if defined(EMULATED) || defined(__aarch64__)
#define PIN(sum) (void)(sum)
#else
#define PIN(sum) __asm__ volatile("" : "+v"(sum))
#endif

#define ROWS_CASE(constant, function, ...)                                                         \
    case constant:                                                                                 \
        function(constant, __VA_ARGS__);                                                           \
        break;

#define WITH_FOUR_ROWS(rows, ...)                                                                  \
    switch (rows) {                                                                                \
        ROWS_CASE(1, __VA_ARGS__)                                                                  \
        ROWS_CASE(2, __VA_ARGS__)                                                                  \
        ROWS_CASE(3, __VA_ARGS__)                                                                  \
        ROWS_CASE(4, __VA_ARGS__)                                                                  \
    }

#define WITH_SIX_ROWS(rows, ...)                                                                   \
    switch (rows) {                                                                                \
        ROWS_CASE(1, __VA_ARGS__)                                                                  \
        ROWS_CASE(2, __VA_ARGS__)                                                                  \
        ROWS_CASE(3, __VA_ARGS__)                                                                  \
        ROWS_CASE(4, __VA_ARGS__)                                                                  \
        ROWS_CASE(5, __VA_ARGS__)                                                                  \
        ROWS_CASE(6, __VA_ARGS__)                                                                  \
    }

#if defined(__aarch64__)
#include "cpu/vector/neon.h"
#elif defined(__AVX512F__)
#include "cpu/vector/avx512.h"
#else
#include "cpu/vector/avx2.h"
#endif

typedef int32_t vector_ints __attribute__((vector_size(sizeof(vector))));

/* sum + a x b, in the sum's own register. With the intrinsic, GCC moves a tile's sums from one
 * register to another, and runs out of them. */
static inline vector accumulate(vector sum, vector a, vector b) {
#if defined(EMULATED) || defined(__aarch64__)
    return multiply_add(a, b, sum);
#else
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

static inline vector_bits broadcast_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vector_bits){0} + word;
}

/* The first and the second BF16 of each lane. */
static inline vector low_bf16(vector pairs) {
    return (vector)((vector_bits)pairs << 16);
}

static inline vector high_bf16(vector pairs) {
    return (vector)((vector_bits)pairs & 0xffff0000U);
}

/* Lanes [first, end) of `inside`, and the others of `outside`. */
static inline vector keep_lanes(vector inside, int first, int end, vector outside) {
    if (first <= 0 && end >= LANES)
        return inside;
    vector_ints lanes = (vector_ints)lane_numbers();
    vector_ints kept = (lanes >= first) & (lanes < end);
    return (vector)(((vector_ints)inside & kept) | ((vector_ints)outside & ~kept));
}

enum { MOST_EXPONENTIALS = 4 };

/* e^x, as 2^n e^r with |r| <= ln 2 / 2. It is 0 below -87.7, infinite above 88.3, and keeps NaN.
 * Each is a long chain of FMAs, so several take their steps in turn. */
SPECIALIZED void exponentials(int count, vector x[]) {
    static const float taylor[] = {1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 1 / 2.F, 1, 1};
    const float log2_e = 0x1.715476p0F;
    const float ln2_high = 0x1.62e4p-1F;
    const float ln2_low = 0x1.7f7d1cp-20F;
    /* Adding this rounds to an integer, and leaves a biased exponent in the low bits. */
    const float rounder = 0x1.8p23F + 127;

    vector rounded[MOST_EXPONENTIALS];
    vector r[MOST_EXPONENTIALS];
    UNROLLED
    for (int i = 0; i < count; i++) {
        r[i] = smaller(broadcast(89), larger(broadcast(-88), x[i]));
        rounded[i] = multiply_add(r[i], broadcast(log2_e), broadcast(rounder));
        vector n = rounded[i] - rounder;
        r[i] = multiply_add(n, broadcast(-ln2_low), multiply_add(n, broadcast(-ln2_high), r[i]));
        x[i] = broadcast(1 / 5040.F);
    }
    UNROLLED
    for (size_t term = 0; term < sizeof taylor / sizeof *taylor; term++) {
        UNROLLED
        for (int i = 0; i < count; i++)
            x[i] = multiply_add(x[i], r[i], broadcast(taylor[term]));
    }
    UNROLLED
    for (int i = 0; i < count; i++)
        x[i] *= (vector)((vector_bits)rounded[i] << 23);
}

static inline vector exponential(vector x) {
    exponentials(1, &x);
    return x;
}
