/* Saves and restores recurrent state. */
#include "common.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int BLOCKS = 16; /* for each array, of which a model has dozens */

template <class Piece>
__device__ __forceinline__ void copy_slot(state_array array, state_copy copy) {
    size_t pieces = array.floats * sizeof(float) / sizeof(Piece);
    const Piece *from = reinterpret_cast<const Piece *>(array.data) + copy.from * pieces;
    Piece *to = reinterpret_cast<Piece *>(array.data) + copy.to * pieces;
    for (size_t i = blockIdx.y * THREADS + threadIdx.x; i < pieces;
         i += gridDim.y * size_t{THREADS})
        to[i] = from[i];
}

__global__ void __launch_bounds__(THREADS) copy_state(const state_array *arrays, state_copy copy) {
    state_array array = arrays[blockIdx.x];
    if (array.floats % 4 == 0)
        copy_slot<float4>(array, copy);
    else
        copy_slot<float>(array, copy);
}

} // namespace

cudaError_t gpu_preload_state() {
    return preload(copy_state);
}

cudaError_t gpu_copy_state(const state_array *arrays, int count, state_copy copy,
                           cudaStream_t stream) {
    return launch(copy_state, dim3(count, BLOCKS), THREADS, 0, stream, arrays, copy);
}
