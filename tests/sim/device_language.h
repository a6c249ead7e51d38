/* CUDA's device-side language, for a host compiler. gpu.cuh includes it after NVIDIA's headers,
 * which supply the vector, BF16 and F16 types. It has only what our kernels use. */
#pragma once

#include "intrinsics.h"

#include <cmath>
#include <cstring>
#include <type_traits>

// NOLINTBEGIN(*-macro-parentheses): their arguments are types and declarators

/* NVIDIA's host headers define it as nothing, which would give each thread its own copy. */
#undef __shared__
#pragma GCC poison __shared__

#define SHARED(type, name, extents)                                                                \
    static char name##_key;                                                                        \
    auto &name =                                                                                   \
        *static_cast<type(*) extents>(sim::static_shared(&name##_key, sizeof(type extents)))
#define DYN_SHARED(type, name) type *name = static_cast<type *>(sim::dynamic_shared())

#undef __launch_bounds__
#define __launch_bounds__(...) SIM_LAUNCH_BOUNDS(__VA_ARGS__, 0)
#ifdef __clang__ /* it takes no template parameter in this attribute */
#define SIM_LAUNCH_BOUNDS(threads, ...)
#else
#define SIM_LAUNCH_BOUNDS(threads, ...)                                                            \
    __attribute__((patchable_function_entry(sim::nops_for(threads), sim::nops_for(threads))))
#endif

namespace sim {

constexpr int nops_for(int threads) {
    return (threads + WARP_SIZE - 1) / WARP_SIZE * WARP_SIZE / THREADS_PER_NOP;
}

template <class T> const void *if_pointer(const T &value) {
    if constexpr (std::is_pointer_v<T>)
        return const_cast<const void *>(static_cast<const volatile void *>(value));
    else
        return nullptr;
}

template <class... Parameters>
cudaError_t launch(const cudaLaunchConfig_t &config, void (*kernel)(Parameters...),
                   std::common_type_t<Parameters>... arguments) {
    return queue_kernel(config, reinterpret_cast<const void *>(kernel),
                        {Argument{&arguments, sizeof(Parameters), if_pointer(arguments)}...},
                        [=] { kernel(arguments...); });
}

template <class To, class From> To same_bits(From value) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    memcpy(static_cast<void *>(&result), &value, sizeof result);
    return result;
}

/* `exact` as a float, and then wrong by ULPS units in the last place. Zeros, powers of two and what
 * is not finite stay right, as the special cases in NVIDIA's manuals do. */
template <uint32_t ULPS> float off_by(double exact) {
    static_assert(ULPS == 1 || ULPS == 2, "it flips one bit");
    constexpr uint32_t FRACTION = 0x7FFFFF;
    auto rounded = static_cast<float>(exact);
    auto bits = same_bits<uint32_t>(rounded);
    return std::isnormal(rounded) && (bits & FRACTION) ? same_bits<float>(bits ^ ULPS) : rounded;
}

template <class T>
T exchange(unsigned mask, WarpOperation *operation, T value, unsigned source, Site site) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    Exchange record = {0, 0, source};
    memcpy(&record.in, &value, sizeof value);
    meet(mask, operation, &record, site);
    memcpy(static_cast<void *>(&value), &record.out, sizeof value);
    return value;
}

/* The host's own atomics, so that ThreadSanitizer knows them for what they are. */
template <class T, class Change> T update(T *address, Change change) {
    T old;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    T changed = change(old);
    __atomic_store(address, &changed, __ATOMIC_RELAXED);
    return old;
}

} // namespace sim

template <class T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, T *kernel) {
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(kernel));
}

template <class T> cudaError_t cudaFuncSetAttribute(T *kernel, cudaFuncAttribute name, int value) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), name, value);
}

/* Barriers and fences */

inline void __syncthreads(sim::Site site = sim::Site()) {
    sim::sync_block(false, site);
}

inline int __syncthreads_or(int vote, sim::Site site = sim::Site()) {
    return sim::sync_block(vote, site) > 0;
}

inline void __syncwarp(unsigned mask = FULL_WARP, sim::Site site = sim::Site()) {
    sim::sync_warp(mask, site);
}

inline void __nanosleep(unsigned) {
    sim::yield();
}

inline void __threadfence() {}
inline void __threadfence_system() {}

/* Shuffles and reductions. A lane with no such neighbour gets its own value. */

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = WARP_SIZE,
              sim::Site site = sim::Site()) {
    return sim::exchange(mask, sim::shuffle, value, sim::lane / width * width + source % width,
                         site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, sim::Site site = sim::Site()) {
    return sim::exchange(mask, sim::shuffle, value, (sim::lane ^ bits) % WARP_SIZE, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, sim::Site site = sim::Site()) {
    bool exists = sim::lane + distance < WARP_SIZE;
    return sim::exchange(mask, sim::shuffle, value, sim::lane + (exists ? distance : 0), site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, sim::Site site = sim::Site()) {
    bool exists = distance <= sim::lane;
    return sim::exchange(mask, sim::shuffle, value, sim::lane - (exists ? distance : 0), site);
}

/* The signed forms are left out, and must not become these by conversion. */
template <class T> T __reduce_min_sync(unsigned mask, T value, sim::Site site = sim::Site()) {
    static_assert(std::is_same_v<T, unsigned>);
    return sim::exchange(mask, sim::least, value, 0, site);
}

template <class T> T __reduce_max_sync(unsigned mask, T value, sim::Site site = sim::Site()) {
    static_assert(std::is_same_v<T, unsigned>);
    return sim::exchange(mask, sim::greatest, value, 0, site);
}

/* Atomics */

template <class T> T atomicAdd(T *address, std::common_type_t<T> value) {
    return sim::update(address, [=](T old) { return old + value; });
}

template <class T> T atomicExch(T *address, std::common_type_t<T> value) {
    return sim::update(address, [=](T) { return value; });
}

inline unsigned atomicInc(unsigned *address, unsigned last) {
    return sim::update(address, [=](unsigned old) { return old < last ? old + 1 : 0; });
}

/* There is no __ldg: the compiler may move it past a barrier, a fence or await_prior_kernel. */
template <class T> T __ldcg(const T *address) {
    return *address;
}

/* Arithmetic, with the largest errors that the CUDA programming guide allows */

#define __float_as_uint sim::same_bits<unsigned, float>
#define __uint_as_float sim::same_bits<float, unsigned>

/* Each of the selector's four nibbles picks one of the eight bytes. */
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= static_cast<unsigned>(bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}

using std::isfinite;
using std::isnan;

#define expf(x) sim::off_by<2>(expf(x))
#define log1pf(x) sim::off_by<1>(log1pf(x))
#define rsqrtf(x) sim::off_by<2>(1 / sqrt(double{x}))
#define __fdividef(a, b) sim::off_by<2>((a) / (b))

/* Only the newest C libraries have it, so the name is a macro. */
inline void sine_and_cosine_of_half_turns(float half_turns, float *sine, float *cosine) {
    *sine = sim::off_by<1>(sin(M_PI * half_turns));
    *cosine = sim::off_by<1>(cos(M_PI * half_turns));
}
#define sincospif sine_and_cosine_of_half_turns

template <class T> std::enable_if_t<std::is_integral_v<T>, T> min(T a, T b) {
    return a < b ? a : b;
}

template <class T> std::enable_if_t<std::is_integral_v<T>, T> max(T a, T b) {
    return a < b ? b : a;
}

// NOLINTEND(*-macro-parentheses)
