/* The host twins of kernels/cuda/ptx.cuh, which has their contracts. */
#pragma once

#include "device_language.h"

#include <cfloat>
#include <chrono>
#include <cmath>
#include <cstring>

namespace sim {

inline void ldmatrix(uint32_t (&fragment)[4], const void *row, WarpOperation *load, Site site) {
    check_shared16(row, "an ldmatrix row");
    MatrixRow record;
    memcpy(record.elements, row, sizeof record.elements);
    meet(FULL_WARP, load, &record, site);
    memcpy(fragment, record.fragment, sizeof fragment);
}

} // namespace sim

inline uint4 load_streaming16(const void *global) {
    sim::check_global16(global, "a streaming load");
    return *static_cast<const uint4 *>(global);
}

/* A thread that sees a sent value runs after the loads that the value was computed from, so it may
 * overwrite their source. ThreadSanitizer follows no such dependency, so here the first word of a
 * store releases, and that of a load acquires. A GPU orders no other access by them. */
inline uint4 load_system16(const void *global) {
    sim::check_global16(global, "a system-scope load");
    auto word = [=](int i) {
        return __atomic_load_n(static_cast<const uint32_t *>(global) + i, __ATOMIC_RELAXED);
    };
    return {__atomic_load_n(static_cast<const uint32_t *>(global), __ATOMIC_ACQUIRE), word(1),
            word(2), word(3)};
}

inline void store_system16(void *global, uint4 value) {
    sim::check_global16(global, "a system-scope store");
    auto *to = static_cast<uint32_t *>(global);
    __atomic_store_n(to++, value.x, __ATOMIC_RELEASE);
    for (uint32_t word : {value.y, value.z, value.w})
        __atomic_store_n(to++, word, __ATOMIC_RELAXED);
}

inline uint64_t clock_nanoseconds() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

inline void await_prior_kernel(bool pdl) {
    sim::wait_for_prior_kernel(pdl);
}

inline float fast_exp2(float x) {
    return x < FLT_MIN_EXP - 1 ? 0.0F : sim::off_by<2>(exp2f(x));
}

inline uint32_t and_or(uint32_t value, uint32_t mask, uint32_t bits) {
    return (value & mask) | bits;
}

/* It rounds to float32 first, which could change a near-tie. */
inline uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
    auto result = [=](int shift) {
        auto widen = [=](uint32_t pair) { return __uint_as_float(pair >> shift << 16); };
        float sum = widen(a) * widen(b) + widen(c);
        uint32_t bits = __float_as_uint(sum);
        return (isnan(sum) ? 0x7FFFU : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16) << shift;
    };
    return result(0) | result(16);
}

inline void cp_async16(void *shared, const void *global, bool valid) {
    sim::start_async_copy(shared, valid ? global : nullptr);
}

inline void cp_async_commit() {
    sim::commit_async_copies();
}

template <int PENDING> void cp_async_wait() {
    sim::wait_for_async_copies(PENDING);
}

inline void ldmatrix_x4(uint32_t (&fragment)[4], const void *row, sim::Site site = sim::Site()) {
    sim::ldmatrix(fragment, row, sim::load_matrices, site);
}

inline void ldmatrix_x4_trans(uint32_t (&fragment)[4], const void *row,
                              sim::Site site = sim::Site()) {
    sim::ldmatrix(fragment, row, sim::load_matrices_transposed, site);
}

inline void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                     sim::Site site = sim::Site()) {
    sim::Fragments record = {{c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    sim::meet(FULL_WARP, sim::multiply_fragments, &record, site);
    memcpy(c, record.c, sizeof c);
}
