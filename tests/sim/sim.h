/* What a test can ask of the GPU simulator. docs/simulator.md has the environment variables that
 * do the same for a whole program. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Counts since the program started, over all devices. */
typedef struct {
    uint64_t calls;          /* to CUDA, cuBLAS and NCCL, that can be made to fail */
    uint64_t launches;       /* of kernels by the host, captured or not */
    uint64_t graph_launches; /* each counts as one, whatever it holds */
    uint64_t kernels;        /* that have run, from graphs too */
    uint64_t pdl_triggers;   /* kernels that have let the next one start early */
    uint64_t gemms;          /* that have run */
    uint64_t collectives;    /* that have run, each once for all its ranks */
    uint64_t summed_bytes;   /* in the results of those that are all-reduces */
    uint64_t gathered_bytes; /* in those of the all-gathers */
    uint64_t sent_bytes;     /* by ncclSend */
    uint64_t copies;         /* copies and fills that have run */
    uint64_t allocations;    /* of device or pinned memory */
    uint64_t host_waits;     /* calls that wait for a stream, an event or a device */
    uint64_t faults;         /* injected so far */
    uint64_t live;           /* allocations and handles not yet released */
} sim_trace;

sim_trace sim_get_trace(void);

enum { SIM_FORWARD, SIM_REVERSE, SIM_FIRST_SEED };

/* The order in which blocks, warps and lanes run. It also chooses what fills fresh memory: NaN if
 * it is even, and 3e38 if it is odd, because fmaxf drops NaN. */
void sim_set_order(unsigned order);

/* Fails the nth call from now, counting from 1, of `function`, or of any if that is NULL. Zero
 * cancels it. A call that releases something still does. If `sticky`, the calling thread's device
 * is lost, as after a crash in a kernel, until sim_clear_faults. */
void sim_fail_call(const char *function, uint64_t nth, bool sticky);

/* The same, but the call blocks until sim_clear_faults, as one does behind a stuck GPU. */
void sim_block_call(const char *function, uint64_t nth);

typedef enum {
    SIM_STALL,   /* never ends, until each rank aborts */
    SIM_CORRUPT, /* gives the last rank a wrong first element */
    SIM_ERROR,   /* stalls, and ncclCommGetAsyncError says so */
} sim_collective_fault;

/* Injects a fault into the nth collective or message to run from now, counting from 1. */
void sim_fail_collective(sim_collective_fault fault, uint64_t nth);

typedef struct {
    const char *kernel; /* as C++ declares it, with its template's arguments */
    int device;
    unsigned grid[3];
    bool early;    /* a dependent launch */
    bool captured; /* so it runs in a graph */
    const void *const *arguments;
} sim_launch;

#define SIM_SIGN_BIT 0x80000000U

/* From now on, each launch of a kernel of this name, for which `applies` is true, leaves one wrong
 * value in each of its outputs. Either may be NULL, for any. An output is what changes in the 64
 * KiB after a pointer in the arguments. Its largest float, or pair of BF16, has these bits flipped.
 */
void sim_corrupt_kernels(const char *name, bool (*applies)(const sim_launch *launch),
                         uint32_t flipped_bits);

void sim_clear_faults(void);

/* Whether an access from the host or a wrong device is caught. It takes a CPU with memory
 * protection keys. */
bool sim_isolates_devices(void);

#ifdef __cplusplus
}
#endif
