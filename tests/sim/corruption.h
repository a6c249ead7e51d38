/* Planted faults in kernels' results, as sim_corrupt_kernels describes them. */
#pragma once

#include "block.h"
#include "intrinsics.h"

#include <vector>

namespace sim {

/* The fault of one launch, which may be none. */
class Corruption {
  public:
    Corruption(const Kernel &kernel, bool captured, std::initializer_list<Argument> arguments);

    /* Around each run of the kernel, with access to its device. */
    void before_run();
    void after_run();

  private:
    void add_window(char *pointer, int device);

    /* For each pointer in the arguments, what lay there before the run. */
    std::map<uint32_t *, std::vector<uint32_t>> windows;
    uint32_t flipped_bits = 0;
};

} // namespace sim
