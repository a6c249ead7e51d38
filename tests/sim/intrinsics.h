/* What kernels call in the simulator, behind device_language.h and ptx_twins.h. */
#pragma once

#include <cstddef>
#include <cstdint>
#include <driver_types.h>
#include <functional>
#include <vector_types.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace sim {

/* As a default argument, the place of the call. */
struct Site {
    const char *file;
    int line;
    explicit Site(const char *in = __builtin_FILE(), int at = __builtin_LINE())
        : file(in), line(at) {}
};

/* The running thread's. */
extern unsigned lane;

/* Returns how many threads voted yes. */
int sync_block(bool vote, Site site);
void sync_warp(unsigned mask, Site site);

/* Lets every other thread, block and stream run. */
void yield();
void wait_for_prior_kernel(bool triggers_next);

/* Each lane in `mask` passes a record, and waits. The last to arrive applies `operation` to all. */
using WarpOperation = void(void *const *records, unsigned mask);
void meet(unsigned mask, WarpOperation *operation, void *record, Site site);

struct Exchange {
    uint64_t in, out;
    unsigned source;
};
WarpOperation shuffle, least, greatest;

struct MatrixRow {
    uint16_t elements[8];
    uint32_t fragment[4];
};
WarpOperation load_matrices, load_matrices_transposed;

struct Fragments {
    float c[4];
    uint32_t a[4], b[2];
};
WarpOperation multiply_fragments;

/* The running block's shared memory. `key` is one address for each declaration. */
void *static_shared(const void *key, size_t bytes);
void *dynamic_shared();

/* These end the program unless `pointer` is to 16 aligned bytes of that kind of memory. */
void check_shared16(const void *pointer, const char *what);
void check_global16(const void *pointer, const char *what);

/* A NULL source gives zeros. */
void start_async_copy(void *shared, const void *global);
void commit_async_copies();
void wait_for_async_copies(unsigned pending_groups);

/* __launch_bounds__(n) pads the space before a kernel's code with n / 8 NOPs, for the launch to
 * count. No other attribute takes a number that can be read back from a function's address. */
constexpr int THREADS_PER_NOP = 8;

/* With no bounds, a thread may take 255 of a block's 65,536 registers. Clang leaves no NOPs. */
#ifdef __clang__
constexpr int THREADS_WITHOUT_BOUNDS = 1024;
#else
constexpr int THREADS_WITHOUT_BOUNDS = 256;
#endif

struct Argument {
    const void *address;
    size_t bytes;
    const void *pointer; /* its value, if it is one */
};

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, const void *kernel,
                         std::initializer_list<Argument> arguments, std::function<void()> body);

} // namespace sim
