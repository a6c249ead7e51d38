/* Runs a kernel's blocks, with a fiber for each thread. A warp runs as far as it can before the
 * next starts, and so does each of its lanes, which makes a missing barrier show. */
#pragma once

#include "machine.h"

#include <functional>
#include <vector_types.h>

namespace sim {

struct Kernel {
    std::function<void()> body;
    const void *code;
    int device;
    dim3 grid, block;
    size_t dynamic_shared_bytes, shared_limit;
    bool early; /* it may start before the kernel ahead of it ends */
};

/* What the blocks of one run share about the kernel ahead of them. */
struct PriorKernel {
    bool ended = false;
    bool awaited = false;
    bool triggered_next = false; /* after that wait, a block let the next kernel start early */
};

struct Block;

/* `kernel` and `prior` must outlive the block. */
Block *start_block(const Kernel &kernel, PriorKernel &prior, uint3 index);

/* Returns true when the block has ended and is gone, and false when all its threads that could
 * run have yielded. */
bool run_block(Block *block);

/* For the end of a message; empty outside a kernel. */
Text describe_running_thread();

} // namespace sim
