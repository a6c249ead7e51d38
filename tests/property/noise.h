/* Shows how far rounding can move a model's logits, with no use of the kernels that round: it adds
 * noise to each matmul's input, which is what those kernels round. The linker wraps
 * supported_kernel_set for it. */
#pragma once

#include <stdbool.h>

/* Whether the CPU engines that open from now on can have noise. They must have one thread. */
void noise_equip(bool equipped);

/* The most that it adds, as a share of a row's RMS; 0 for none. Set it while they are idle. */
void noise_set(double amplitude, int seed);
