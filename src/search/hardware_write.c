/* Hardware as a file, with every figure spelt out. */
#include <string.h>

#include "base/json.h"
#include "search/hardware_file.h"
#include "search/units.h"

static void put_quantity(buffer *out, const char *before, unit_kind kind, double number) {
    buffer_append_text(out, before);
    unit_format(out, kind, number);
}

static void put_pair(buffer *out, const char *before, unit_kind kind, figure ends) {
    buffer_append_text(out, before);
    put_quantity(out, "[", kind, ends.few);
    put_quantity(out, ", ", kind, ends.many);
    buffer_append_text(out, "]");
}

static void put_name(buffer *out, const char *before, const char *name) {
    buffer_append_text(out, before);
    json_quote(out, name, strlen(name));
}

static void put_link(buffer *out, const char *before, const link_spec *link) {
    buffer_append_text(out, before);
    put_name(out, "{name: ", link->name);
    put_pair(out, ", latency: ", UNIT_SECONDS, link->latency);
    put_pair(out, ", bandwidth: ", UNIT_BYTES_PER_SECOND, link->bandwidth);
    buffer_append_text(out, link->per_device ? ", per_device: true}\n" : "}\n");
}

static void put_gpu(buffer *out, const device_spec *gpu) {
    put_name(out, "      - {name: ", gpu->name);
    put_quantity(out, ", memory: ", UNIT_BYTES, (double)gpu->memory);
    put_quantity(out, ", bandwidth: ", UNIT_BYTES_PER_SECOND, gpu->rates->bandwidth.many);
    put_quantity(out, ", flops: ", UNIT_FLOPS, gpu->rates->flops.many);
    buffer_append_text(out, "}\n");
}

static void put_cpu(buffer *out, const device_spec *cpu) {
    put_name(out, "      name: ", cpu->name);
    buffer_format(out, "\n      cores: %d\n      numa_nodes: %d", cpu->cores, cpu->nodes);
    put_quantity(out, "\n      memory: ", UNIT_BYTES, (double)cpu->memory);
    put_quantity(out, "\n      op_time: ", UNIT_SECONDS, cpu->op_seconds);
    put_quantity(out, "\n      wake_time: ", UNIT_SECONDS, cpu->wake_seconds);
    buffer_append_text(out, "\n      # A pair is for one core, and for all.");
    put_pair(out, "\n      bandwidth: ", UNIT_BYTES_PER_SECOND, cpu->rates[KERNEL_F32].bandwidth);
    put_pair(out, "\n      flops: ", UNIT_FLOPS, cpu->rates[KERNEL_F32].flops);
    buffer_append_text(out, "\n      kernels:\n");
    for (kernel_kind kind = 0; kind < KERNEL_KINDS; kind++) {
        if (kind == KERNEL_F32)
            continue;
        buffer_format(out, "        %s: ", KERNEL_NAMES[kind]);
        put_pair(out, "{bandwidth: ", UNIT_BYTES_PER_SECOND, cpu->rates[kind].bandwidth);
        if (kind != KERNEL_ELEMENTWISE)
            put_pair(out, ", flops: ", UNIT_FLOPS, cpu->rates[kind].flops);
        buffer_append_text(out, "}\n");
    }
}

void hardware_write(const hardware_spec *self, buffer *out) {
    bool has_gpus = hardware_has_gpus(self);
    buffer_append_text(out, "machines:\n");
    for (const machine_spec *m = self->machines; m < self->machines + self->machine_count; m++) {
        buffer_append_text(out, has_gpus ? "  - gpus:\n" : "  - cpu:\n");
        for (int i = m->devices.first; i < m->devices.end; i++)
            (has_gpus ? put_gpu : put_cpu)(out, &self->devices[i]);
        put_link(out, "    link: ", &m->link);
    }
    if (self->machine_count > 1)
        put_link(out, "network: ", &self->network);
}
