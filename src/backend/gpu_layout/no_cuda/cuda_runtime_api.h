/* The kernels' headers name these two of CUDA's types, in functions that this folder never calls.
 * With this in place of NVIDIA's header, it builds without the CUDA Toolkit. */
#pragma once

typedef int cudaError_t;
typedef struct CUstream_st *cudaStream_t;
