#include "cpu/kernel_set.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, AVX512_BF16 = 16, AMD = 32 };

/* __builtin_cpu_supports does not know F16C and AVX-VNNI in every compiler. */
static int features(void) {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 0;
#ifdef EMULATED
    return ~0;
#else
    const unsigned avx_vnni_bit = 1 << 4;
    bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & avx_vnni_bit);
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
    return AVX2 | (avx_vnni ? AVX_VNNI : 0) | (avx512 ? AVX512 : 0) |
           (__builtin_cpu_supports("avx512vnni") ? AVX512_VNNI : 0) |
           (__builtin_cpu_supports("avx512bf16") ? AVX512_BF16 : 0) |
           (__builtin_cpu_is("amd") ? AMD : 0);
#endif
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

enum { DOTPROD = 1 };

static int features(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? DOTPROD : 0;
}
#else
static int features(void) {
    return 0;
}
#endif

/* Fastest first. */
static const struct {
    const char *name;
    int needs;
    const kernel_set *floats;
    const matmul_kernels *integers, *bf16;
} SETS[] = {
#ifdef __x86_64__
    /* On Intel's cores a BF16 dot product is slower than its two FMAs. */
    {"avx512-bf16", AVX512 | AVX512_VNNI | AVX512_BF16 | AMD, &avx512_kernels, &avx512_vnni_matmul,
     &avx512_bf16_matmul},
    {"avx512-vnni", AVX512 | AVX512_VNNI, &avx512_kernels, &avx512_vnni_matmul, NULL},
    {"avx512", AVX512, &avx512_kernels, &avx512_integer_matmul, NULL},
    {"avx2-vnni", AVX2 | AVX_VNNI, &avx2_kernels, &avx2_vnni_matmul, NULL},
    {"avx2", AVX2, &avx2_kernels, &avx2_integer_matmul, NULL},
#elif defined(__aarch64__)
    {"neon-dotprod", DOTPROD, &neon_kernels, &neon_dotprod_matmul, NULL},
    {"neon", 0, &neon_kernels, NULL, NULL},
#endif
    {"reference", 0, &reference_kernels, NULL, NULL},
};

bool supported_kernel_set(int index, kernel_set *found) {
    int has = features();
    for (size_t i = 0; i < COUNT_OF(SETS); i++) {
        if ((SETS[i].needs & ~has) != 0 || index-- > 0)
            continue;
        *found = *SETS[i].floats;
        found->name = SETS[i].name;
        found->integer_matmul = SETS[i].integers;
        found->bf16_matmul = SETS[i].bf16;
        return true;
    }
    return false;
}

static bool takes_integers(const matrix *weight) {
    weight_format format = weight->format;
    return !format_is_plain(format) && format.element != DTYPE_E4M3 && !format.indexed_blocks &&
           (format.block % INTEGER_COLUMNS == 0 || format.block >= weight->columns);
}

const matmul_kernels *matmul_kernels_for(const kernel_set *set, const matrix *weight) {
    if (set->integer_matmul && takes_integers(weight))
        return set->integer_matmul;
    if (set->bf16_matmul && weight->layout == LAYOUT_COMPACT)
        return set->bf16_matmul;
    return set->float_matmul;
}
