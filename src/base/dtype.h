/* The types of the numbers that weights and caches are stored in. Kernels include this too. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define ON_ANY_DEVICE __host__ __device__
#else
#define ON_ANY_DEVICE
#endif

typedef enum {
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_F32,
    /* These are parts of quantized weights. Of two in a byte, the first has the low bits. */
    DTYPE_E4M3, /* FP8, with no infinity */
    DTYPE_E8M0, /* 2^(byte - 127) */
    DTYPE_E2M1, /* FP4 */
    DTYPE_I8,
    DTYPE_I4, /* its bits, unsigned, less 8 */
} dtype;
enum { PLAIN_DTYPES = DTYPE_F32 + 1, DTYPES = DTYPE_I4 + 1 };

typedef struct {
    const char *name; /* as safetensors spells it */
    size_t bits;
} dtype_traits;

static inline dtype_traits dtype_traits_of(dtype type) {
    static const dtype_traits rows[DTYPES] = {{"BF16", 16},   {"F16", 16},    {"F32", 32},
                                              {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F4", 4},
                                              {"I8", 8},      {"I4", 4}};
    return rows[type];
}

static inline const char *dtype_name(dtype type) {
    return dtype_traits_of(type).name;
}

/* Of `count` numbers side by side. */
static inline size_t dtype_bytes(dtype type, size_t count) {
    return (count * dtype_traits_of(type).bits + 7) / 8;
}

/* For a type of whole bytes. */
static inline size_t dtype_size(dtype type) {
    return dtype_bytes(type, 1);
}

ON_ANY_DEVICE static inline float float_from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

ON_ANY_DEVICE static inline uint32_t float_to_bits(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

ON_ANY_DEVICE static inline float bf16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

/* Rounds to the nearest, ties to even. NaN stays NaN. */
static inline uint16_t bf16_from_float(float number) {
    uint32_t bits = float_to_bits(number);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

ON_ANY_DEVICE static inline float f16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t shifted = (uint32_t)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        return float_from_bits(sign | 0x7f800000 | shifted);
    /* Scaling moves the exponent's bias from 15 to 127, and normalises subnormals. */
    return float_from_bits(sign | float_to_bits(float_from_bits(shifted) * 0x1p112F));
}

ON_ANY_DEVICE static inline float e4m3_to_float(uint8_t bits) {
    if ((bits & 0x7f) == 0x7f)
        return f16_to_float(0x7e00);
    /* As F16, whose exponent's bias is 8 more. */
    return f16_to_float((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * 0x1p8F;
}

ON_ANY_DEVICE static inline float e8m0_to_float(uint8_t bits) {
    return bits == 0 ? 0x1p-127F : float_from_bits((uint32_t)bits << 23);
}

ON_ANY_DEVICE static inline float e2m1_to_float(unsigned bits) {
    /* As F16, whose exponent's bias is 14 more. */
    return f16_to_float((uint16_t)((bits & 8) << 12 | (bits & 7) << 9)) * 0x1p14F;
}

ON_ANY_DEVICE static inline unsigned load_nibble(const void *array, size_t index) {
    return ((const uint8_t *)array)[index / 2] >> index % 2 * 4 & 0xf;
}

ON_ANY_DEVICE static inline uint16_t load_unaligned16(const void *array, size_t index) {
    uint16_t bits;
    memcpy(&bits, (const char *)array + index * sizeof bits, sizeof bits);
    return bits;
}

/* Reads one element of an array that need not be aligned. */
ON_ANY_DEVICE static inline float dtype_load(dtype type, const void *array, size_t index) {
    float number = 0;
    switch (type) {
    case DTYPE_BF16:
        return bf16_to_float(load_unaligned16(array, index));
    case DTYPE_F16:
        return f16_to_float(load_unaligned16(array, index));
    case DTYPE_F32:
        memcpy(&number, (const char *)array + index * sizeof number, sizeof number);
        break;
    case DTYPE_E4M3:
        return e4m3_to_float(((const uint8_t *)array)[index]);
    case DTYPE_E8M0:
        return e8m0_to_float(((const uint8_t *)array)[index]);
    case DTYPE_E2M1:
        return e2m1_to_float(load_nibble(array, index));
    case DTYPE_I8:
        return ((const int8_t *)array)[index];
    case DTYPE_I4:
        return (float)load_nibble(array, index) - 8;
    }
    return number;
}
