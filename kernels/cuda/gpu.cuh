/* The one header that a kernel file includes. nvcc sees real CUDA; a host compiler sees the
 * simulator. docs/simulator.md has the rules that keep a kernel fit for both.
 *
 *     SHARED(float, tile, [16][33]);   static shared memory, 16-byte aligned
 *     DYN_SHARED(float, scores);       a pointer to the launch's dynamic shared memory
 */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>

constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_WARP = 0xFFFFFFFFU;

#ifdef __CUDACC__
#define SHARED(type, name, extents) __shared__ __align__(16) type name extents
#define DYN_SHARED(type, name)                                                                     \
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];                          \
    type *name = reinterpret_cast<type *>(dynamic_shared_bytes)
#else
#include "device_language.h"
#endif

#include "ptx.cuh"

/* A kernel that was compiled for an older GPU has no wait in it, whatever it runs on. */
constexpr int PDL_PTX_VERSION = 90;

/* As `launch`, but with `pdl` it may start before the kernel ahead of it ends, and must call
 * await_prior_kernel. */
template <class... Parameters, class... Arguments>
cudaError_t launch_with_pdl(bool pdl, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                            size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {grid, block, shared_bytes, stream, &early, pdl ? 1U : 0U};
#ifdef __CUDACC__
    return cudaLaunchKernelEx(&config, kernel, arguments...);
#else
    return sim::launch<Parameters...>(config, kernel, arguments...);
#endif
}

/* Queues kernel(arguments...) on `stream`, which belongs to the current device. */
template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, Arguments... arguments) {
    return launch_with_pdl(false, kernel, grid, block, shared_bytes, stream, arguments...);
}
