#include "search/hardware.h"

#include <string.h>

#include "backend/peers.h"

const char *const KERNEL_NAMES[KERNEL_KINDS] = {"bf16", "f16", "f32",       "int8",       "int4",
                                                "fp8",  "fp4", "attention", "elementwise"};

void device_set_rates(device_spec *self, kernel_rates rates) {
    for (kernel_kind kind = 0; kind < KERNEL_KINDS; kind++)
        self->rates[kind] = rates;
}

bool hardware_add_machine(hardware_spec *self, const device_spec *devices, int count,
                          link_spec link, infer_error *error) {
    int first = self->device_count;
    if (first + count > INFER_MAX_RANKS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "there are more than the limit of %d devices",
                    INFER_MAX_RANKS);
    memcpy(self->devices + first, devices, (size_t)count * sizeof *devices);
    self->device_count += count;
    self->machines[self->machine_count++] = (machine_spec){{first, first + count}, link};
    return true;
}

/* ---- In words ---- */

static int device_count(const machine_spec *machine) {
    return machine->devices.end - machine->devices.first;
}

static bool devices_are_alike(const device_spec *a, const device_spec *b) {
    return strcmp(a->name, b->name) == 0 && a->cores == b->cores;
}

static bool machines_are_alike(const hardware_spec *self, const machine_spec *a,
                               const machine_spec *b) {
    bool alike = device_count(a) == device_count(b) && strcmp(a->link.name, b->link.name) == 0;
    for (int i = 0; alike && i < device_count(a); i++)
        alike = devices_are_alike(&self->devices[a->devices.first + i],
                                  &self->devices[b->devices.first + i]);
    return alike;
}

static void summarize_machine(const hardware_spec *self, const machine_spec *machine, buffer *out) {
    const device_spec *first = self->devices + machine->devices.first;
    const device_spec *end = self->devices + machine->devices.end;
    if (first->cores > 0) {
        buffer_format(out, "%s with %d core%s", first->name, first->cores,
                      first->cores > 1 ? "s" : "");
        return;
    }
    for (const device_spec *run = first, *next = first; run < end; run = next) {
        while (next < end && devices_are_alike(run, next))
            next++;
        buffer_append_text(out, run > first ? " + " : "");
        if (next - run > 1)
            buffer_format(out, "%dx", (int)(next - run));
        buffer_append_text(out, run->name);
    }
    if (end - first > 1)
        buffer_format(out, " on %s", machine->link.name);
}

void hardware_summarize(const hardware_spec *self, buffer *out) {
    const machine_spec *end = self->machines + self->machine_count;
    for (const machine_spec *run = self->machines, *next = run; run < end; run = next) {
        while (next < end && machines_are_alike(self, run, next))
            next++;
        if (self->machine_count > 1)
            buffer_format(out, "%s%d machine%s of ", run > self->machines ? " and " : "",
                          (int)(next - run), next - run > 1 ? "s" : "");
        summarize_machine(self, run, out);
    }
    if (self->machine_count > 1)
        buffer_format(out, ", joined by %s", self->network.name);
}

/* ---- Ranks ---- */

/* The GPU of a machine's rank, or NULL if it has none for it. */
static const device_spec *gpu_for(const hardware_spec *self, int machine, int rank,
                                  const infer_engine_options *options) {
    infer_range own = self->machines[machine].devices;
    if (options->gpu_count == 0)
        return own.first + rank < own.end ? &self->devices[own.first + rank] : NULL;
    for (int i = own.first; rank < options->gpu_count && i < own.end; i++)
        if (self->devices[i].number == options->gpus[rank])
            return &self->devices[i];
    return NULL;
}

static bool place_on(const hardware_spec *self, int machines, int ranks,
                     const infer_engine_options *options, rank_place *place) {
    for (int machine = 0; machine < machines; machine++) {
        const device_spec *first = &self->devices[self->machines[machine].devices.first];
        infer_range own = ranks_of_machine(ranks, machines, machine);
        int count = own.end - own.first;
        int threads = MAX(options->threads > 0 ? options->threads : first->cores, count);
        for (int rank = 0; rank < count; rank++, place++) {
            *place =
                (rank_place){first->cores ? first : gpu_for(self, machine, rank, options), machine,
                             count, threads / count + (rank < threads % count), threads};
            if (!place->device)
                return false;
        }
    }
    return true;
}

bool hardware_place(const hardware_spec *self, int ranks, const infer_engine_options *options,
                    rank_place *places, infer_error *error) {
    if (ranks < 1 || ranks > INFER_MAX_RANKS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "there can be 1 to %d ranks, not %d",
                    INFER_MAX_RANKS, ranks);
    int most = MIN(ranks, self->machine_count);
    if (self->spans_all && most < self->machine_count)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d machines need a rank each, and the plan has %d", self->machine_count,
                    ranks);
    int least = hardware_has_gpus(self) && !self->spans_all ? 1 : most;
    for (int machines = least; machines <= most; machines++)
        if (place_on(self, machines, ranks, options, places))
            return true;
    if (options->gpu_count > 0 && options->gpu_count * most < ranks)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d ranks need a GPU each, and the options choose %d", ranks,
                    options->gpu_count * most);
    for (int i = 0; i < options->gpu_count; i++)
        if (!gpu_for(self, 0, i, options))
            return FAIL(error, INFER_ERROR_ARGUMENT, "the hardware has no GPU %d",
                        options->gpus[i]);
    return FAIL(error, INFER_ERROR_ARGUMENT, "%d ranks need a GPU each%s, and the hardware has %d",
                ranks, self->machine_count > 1 ? ", in equal numbers on each machine" : "",
                self->device_count);
}
