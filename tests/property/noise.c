#include "noise.h"

#include <math.h>

#include "cpu/kernel_set.h"
#include "dice.h"

static bool equips;
static kernel_set exact;
static double most;
static dice source;

void noise_equip(bool equipped) {
    equips = equipped;
}

void noise_set(double amplitude, int seed) {
    most = amplitude;
    source = dice_of(seed);
}

static void noisy_norm(float *out, const float *in, const float *weight, int count, float epsilon) {
    exact.norm(out, in, weight, count, epsilon);
    if (most == 0)
        return;
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += (double)out[i] * out[i];
    for (int i = 0; i < count; i++)
        out[i] += (float)(most * sqrt(squares / count) * (2 * erand48(source.state) - 1));
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(supported_kernel_set) __real_supported_kernel_set, __wrap_supported_kernel_set;

bool __wrap_supported_kernel_set(int index, kernel_set *found) {
    bool exists = __real_supported_kernel_set(index, found);
    if (exists && equips) {
        exact = *found;
        found->norm = noisy_norm;
    }
    return exists;
}
/* NOLINTEND(bugprone-reserved-identifier) */
