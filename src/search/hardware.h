/* Machines, their devices and their links, as the cost model sees them. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#define HERE "here"

/* Eight devices take this many rounds of messages, where two take one. */
enum { ROUNDS_FOR_EIGHT = 3 };
#define TYPICAL_OP_SECONDS 2e-6
#define TYPICAL_WAKE_SECONDS 20e-6

/* A figure at both ends of its range. For a CPU those are one core and all of them; for a link, two
 * devices and eight. A GPU's are equal. */
typedef struct {
    double few, many;
} figure;

/* Matmuls, by the type that their weights are held in; and the other ops. */
typedef enum {
    KERNEL_BF16,
    KERNEL_F16,
    KERNEL_F32,
    KERNEL_INT8,
    KERNEL_INT4,
    KERNEL_FP8,
    KERNEL_FP4,
    KERNEL_ATTENTION, /* and the recurrent mixers */
    KERNEL_ELEMENTWISE,
    KERNEL_KINDS
} kernel_kind;

extern const char *const KERNEL_NAMES[KERNEL_KINDS];

typedef struct {
    figure bandwidth, flops; /* bytes and FLOPs a second */
} kernel_rates;

typedef struct {
    const char *name;
    figure latency, bandwidth; /* seconds, and bytes a second one way */
    bool per_device;           /* between machines, each device has that bandwidth to itself */
} link_spec;

/* A GPU with its specifications, or a machine's CPU with the rates that it reaches. */
typedef struct {
    const char *name;
    int number; /* in its machine */
    uint64_t memory;
    kernel_rates rates[KERNEL_KINDS];
    link_spec link; /* to others of its kind; on a CPU, between ranks */
    /* For a CPU: */
    int cores, nodes;
    double op_seconds;   /* of a matmul that does next to nothing */
    double wake_seconds; /* that a collective adds when threads outnumber cores */
    bool is_here;        /* the rest is still to be measured */
} device_spec;

typedef struct {
    infer_range devices;
    link_spec link;
} machine_spec;

typedef struct {
    device_spec devices[INFER_MAX_RANKS];
    machine_spec machines[INFER_MAX_RANKS];
    int device_count, machine_count;
    link_spec network;
    bool spans_all; /* every plan has ranks on every machine */
} hardware_spec;

struct infer_hardware {
    arena memory;
    hardware_spec spec;
    infer_hardware_info info;
};

static inline bool hardware_has_gpus(const hardware_spec *self) {
    return self->devices[0].cores == 0;
}

/* Gives every kernel the same rates. */
void device_set_rates(device_spec *self, kernel_rates rates);

/* Adds a machine with copies of these devices. */
bool hardware_add_machine(hardware_spec *self, const device_spec *devices, int count,
                          link_spec link, infer_error *error);

/* "2 machines of 8xH100 on nvlink4, joined by infiniband". */
void hardware_summarize(const hardware_spec *self, buffer *out);

/* Where one rank runs. */
typedef struct {
    const device_spec *device;
    int machine;
    int neighbours;               /* the ranks on that machine, itself included */
    int threads, machine_threads; /* on a CPU: its own, and those of all these ranks */
} rank_place;

/* Deals the ranks to the machines as an engine with these options would. GPUs' ranks take the
 * fewest machines that will do, and CPUs' the most. */
bool hardware_place(const hardware_spec *self, int ranks, const infer_engine_options *options,
                    rank_place *places, infer_error *error);
