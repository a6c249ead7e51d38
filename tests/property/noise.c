#include "noise.h"

#include <assert.h>
#include <math.h>

#include "cpu/kernel_set.h"
#include "dice.h"

enum { WIDEST_INPUT = 1 << 14 };

static bool equips;
static const matmul_kernels *exact;
static matmul_kernels noisy_matmul;
static double most;
static dice source;

void noise_equip(bool equipped) {
    equips = equipped;
}

void noise_set(double amplitude, int seed) {
    most = amplitude;
    source = dice_of(seed);
}

static void pack_noisy_input(const matmul *work, int row, const float *from) {
    static float noisy[WIDEST_INPUT];
    assert(work->columns <= WIDEST_INPUT);
    double squares = 0;
    for (int i = 0; i < work->columns; i++)
        squares += (double)from[i] * from[i];
    double reach = most * sqrt(squares / work->columns);
    for (int i = 0; i < work->columns; i++)
        noisy[i] = from[i] + (float)(reach * (2 * erand48(source.state) - 1));
    exact->pack_input(work, row, noisy);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(supported_kernel_set) __real_supported_kernel_set, __wrap_supported_kernel_set;

bool __wrap_supported_kernel_set(int index, kernel_set *found) {
    bool exists = __real_supported_kernel_set(index, found);
    if (exists && equips) {
        exact = found->float_matmul;
        noisy_matmul = *exact;
        noisy_matmul.pack_input = pack_noisy_input;
        found->float_matmul = &noisy_matmul;
    }
    return exists;
}
/* NOLINTEND(bugprone-reserved-identifier) */
