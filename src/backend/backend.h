/* What the runtime needs from a kind of device. A back end knows ops, never models or plans. */
#pragma once

#include "backend/comm.h"
#include "backend/peers.h"
#include "random_weight.h"

/* The devices of one engine, and one rank's share of them. Each back end defines its own. */
typedef void device_group;
typedef void device;
typedef struct backend backend;

typedef struct {
    bool plain, oneshot; /* infer_engine_options explains these */
    int tiles;
    bool oneshot_may_fall_back; /* to NCCL or copies, where it would fail */
    bool deterministic;         /* the plan is, so the kernels must be too */
} gpu_switches;

typedef struct {
    int ranks;           /* of all stages; `rank` in this file counts among these */
    int stages;          /* equal runs of the ranks, each with its own collectives; 0 means 1 */
    int threads;         /* CPU: in all, raised to one a rank; 0 for the usable cores */
    const char *kernels; /* CPU: a kernel set's name; NULL for the fastest */
    bool float32;        /* CPU: no matmul rounds its input */
    const int *gpus;     /* CUDA: device numbers; none for all */
    int gpu_count;
    const infer_callbacks *callbacks; /* for notes during `open` */
    gpu_switches switches;
    const backend *reference; /* CUDA: the CPU's, for the self-check; NULL for no check */
    /* NULL for one machine. Otherwise the group has devices only for this machine's ranks, and
     * `threads` and `gpus` are for those. */
    peers *peers;
} group_options;

static inline int ranks_of_stage(const group_options *options) {
    return options->stages > 1 ? options->ranks / options->stages : options->ranks;
}

typedef struct {
    char name[160];
    int memory_id;       /* ranks with equal ids share the same memory */
    uint64_t free_bytes; /* of that memory, within the limits set on this process */
    /* What the back end left out of that for its libraries, and the memory's size; or 0. */
    uint64_t reserved_bytes, total_bytes;
    int threads;
    bool host_memory;         /* the process's own, which costs nothing until it is written */
    uint64_t workspace_bytes; /* of a rank on another machine, which has sized it; otherwise 0 */
} device_facts;

/* What a GPU's driver says of it. */
typedef struct {
    char name[100];
    int number, major; /* CUDA's, and that of its compute capability */
    uint64_t free_bytes;
    double bandwidth, flops; /* at its peak clocks: bytes, and dense BF16 FLOPs, a second */
    bool has_nvlink;         /* to each of the others that were surveyed */
} gpu_survey;

/* What a matrix is for. A device may have kernels for a format in one use and not in another. */
typedef enum {
    USE_DENSE,   /* linear ops and embeddings */
    USE_EXPERTS, /* routed ones */
    USE_EXACT,   /* linear ops that round nothing to 16 bits */
} matrix_use;

/* Functions that take a `device` run on that rank's own thread, except that without `queues_work`
 * the first rank's steps may run on the engine's. Work may be queued, and its errors
 * reported as late as `finish`. Host memory that they read may be reused once they return. */
struct backend {
    const char *name;
    int default_step_tokens;
    int mixed_step_tokens; /* prompt tokens that make a decode step only a few times slower */
    bool queues_work;      /* steps are asynchronous, so the host can prepare the next meanwhile */

    /* NULL on the CPU. Describes the GPUs with these numbers, or with none, all that are usable.
     * Returns how many, at most INFER_MAX_RANKS; or 0 on failure. */
    int (*survey)(const int *gpus, int gpu_count, gpu_survey *found, infer_error *error);
    /* Chooses a device for each rank, and allocates nothing on them. */
    device_group *(*open)(const group_options *options, infer_error *error);
    void (*describe)(const device_group *group, int rank, device_facts *facts);
    /* From any thread: makes every rank's waits, now and later, fail with INFER_CANCELLED. */
    void (*abort)(device_group *group);
    /* May be NULL. The thread that waits for the ranks calls it now and then. It is true, with the
     * cause, if the rank's thread is stuck in a driver. That thread then never comes back, and its
     * calls' memory must not be freed. */
    bool (*give_up)(device_group *group, int rank, double elapsed_seconds, infer_error *error);
    /* After every rank has detached, or been given up. */
    void (*close)(device_group *group);

    /* May be NULL. What `describe` leaves to the back end's libraries, of a memory of this size. */
    uint64_t (*reserve_bytes)(const device_group *group, uint64_t total_bytes);
    /* The device memory that `attach` takes for one rank. */
    size_t (*workspace_bytes)(const device_group *group, const step_limits *limits);
    /* May be NULL. Gives up what takes workspace only for speed, with a note. False if nothing
     * does. */
    bool (*shrink_workspace)(device_group *group, const infer_callbacks *callbacks);
    /* Refuses limits that the kernels do not support. It waits for no other rank. */
    device *(*attach)(device_group *group, int rank, const step_limits *limits, infer_error *error);
    /* May be NULL. Once all have attached, it logs what their checks of the devices found. */
    void (*log_checks)(const device_group *group, const infer_callbacks *callbacks);
    /* All ranks call this together, once all have attached and allocated, even if there is just
     * one. The comm lasts as long as the device. */
    comm *(*connect)(device *self, infer_error *error);
    /* Also frees what `allocate` gave. No rank detaches until all have left their other calls. */
    void (*detach)(device *self);

    /* Not cleared, and aligned to DEVICE_ALIGNMENT. `bytes` is above 0. */
    void *(*allocate)(device *self, size_t bytes, infer_error *error);
    /* Only for host memory: gives a part of an allocation back until it is written again. */
    void (*discard)(void *data, size_t bytes);
    bool (*write)(device *self, void *to, const void *from, size_t bytes, infer_error *error);
    /* Waits for the work before it. */
    bool (*read)(device *self, void *to, const void *from, size_t bytes, infer_error *error);

    /* May be NULL. The rank's threads on the host, which the readers of weights then use. */
    struct pool *(*workers)(device *self);
    /* Chooses how to hold a matrix stored in this format: as it is, or else widened to a plain
     * format. So a new format gives the right answer before a back end has kernels for it. */
    matrix (*choose_format)(int rows, int columns, weight_format stored, matrix_use use);
    size_t (*matrix_bytes)(const matrix *shape);
    /* These fill `rows` of a matrix, at its full width. Between them they fill each row once, in
     * ascending order. `from` is in host memory. It has the matrix's format, or else a plain one
     * that choose_format would widen to that. Unless it is plain, its first column is 0. */
    bool (*load_rows)(device *self, const matrix *to, infer_range rows, const weight_view *from,
                      infer_error *error);
    /* For a plain matrix. Row rows.first + r, column c gets random_weight(from, r, c). */
    bool (*randomize_rows)(device *self, const matrix *to, infer_range rows, random_block from,
                           infer_error *error);

    /* Whether one kernel can do a `first` op, and then a `second` on its result. It may be NULL.
     * As the second, a router's matmul counts as OP_ROUTE, so other matmuls need not fuse alike.
     * A group's answers never change, as memory is sized by them before any rank attaches. */
    bool (*fuses)(const device_group *group, op_kind first, op_kind second);

    /* The most rows in a step for which each row that decodes gets the bits that it would get in a
     * step of its own. NULL if there is no limit. Any thread may ask, once the rank has connected.
     */
    int (*exact_rows)(const device *self);

    /* A step is `begin`, then runs of calls with collectives between them, then `finish`, which
     * waits for it. The batch is in host memory, and lasts until the step ends. */
    bool (*begin)(device *self, const batch *step, infer_error *error);
    bool (*run)(device *self, const call *calls, int count, infer_error *error);
    bool (*finish)(device *self, infer_error *error);

    /* Before a step's `begin` or after its `post`, and in order with the steps. `arrays` is in the
     * device's memory, and `count` is above 0. */
    bool (*copy_state)(device *self, const state_array *arrays, int count, state_copy copy,
                       infer_error *error);

    /* `post` sends `count` words of the step's results to the host without waiting: none, or up to
     * a scored_token for each output. Then `finish` is needed only after further calls. `collect`
     * waits for the oldest post, and gives those. With `queues_work`, one more step may be posted
     * before a collect. */
    bool (*post)(device *self, const int32_t *results, int count, infer_error *error);
    bool (*collect)(device *self, int32_t *results, int count, infer_error *error);
};

enum { DEVICE_ALIGNMENT = 256 };

const backend *cpu_backend(void);

/* Lists the sets that this processor can run, the fastest first, with commas. */
enum { KERNEL_NAMES_BYTES = 128 };
void cpu_kernel_names(char names[KERNEL_NAMES_BYTES]);

/* It sizes memory as the CUDA back end does, in any build, and can neither attach nor run. */
const backend *described_gpu_backend(void);

/* Loads the CUDA module. NULL, with the reason, if it, the driver or a usable GPU is missing. */
const backend *cuda_backend(infer_error *error);
