/* RoPE, from a table of the step's cosines and sines that layers share. */
#include <math.h>

#include "backend/cpu/device.h"

enum { SINE_COST = 16 }; /* in elements of a simple op */

static float *cos_sin_of(const rope_table *table, int row) {
    return table->cos_sin + (size_t)row * 2 * (size_t)table->pairs;
}

static void fill_cos_sin(const cpu_device *self, const void *context, int row) {
    const rope_table *table = context;
    float *cos_sin = cos_sin_of(table, row);
    for (int i = 0; i < table->pairs; i++) {
        float angle = (float)self->step.positions[row] * table->frequencies[i];
        cos_sin[i] = cosf(angle) * table->scale;
        cos_sin[table->pairs + i] = sinf(angle) * table->scale;
    }
}

void cpu_rope_prepare(cpu_device *self, const rope_args *rope) {
    rope_table *table = &self->rope;
    size_t bytes = (size_t)rope->pairs * sizeof(float);
    if (table->pairs == rope->pairs && table->scale == rope->scale &&
        memcmp(table->frequencies, rope->frequencies, bytes) == 0)
        return;
    memcpy(table->frequencies, rope->frequencies, bytes);
    table->pairs = rope->pairs;
    table->scale = rope->scale;
    cpu_each_row(self, fill_cos_sin, table, self->step.rows, rope->pairs * SINE_COST);
}

void cpu_rope_rotate(const cpu_device *self, const rope_args *rope, float *head, int row) {
    const float *cosines = cos_sin_of(&self->rope, row), *sines = cosines + rope->pairs;
    if (!rope->interleaved) {
        self->kernels->rotate(head, cosines, rope->pairs);
        return;
    }
    for (int i = 0; i < rope->pairs; i++, head += 2) {
        float x = head[0], y = head[1];
        head[0] = x * cosines[i] - y * sines[i];
        head[1] = y * cosines[i] + x * sines[i];
    }
}
