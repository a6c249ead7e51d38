/* Launches a step's tasks, kernel by kernel or as CUDA graphs.
 *
 * Tasks are collected until the whole step is known, so that a graph can replace them, and a
 * collective can be fused with the calls after it. Graphs are for decode steps: the batch is padded
 * to one of a few sizes, and each size is captured once with drafts and once
 * without. That depends on the batch alone, so all ranks decide alike. */
#pragma once

#include "rank.h"

typedef enum { TASK_CALLS, TASK_ALL_REDUCE, TASK_ALL_GATHER } task_kind;

typedef struct {
    task_kind kind;
    union {
        struct {
            const call *calls;
            int call_count;
        };
        struct {
            float *values;
            size_t count;
            bool may_be_bf16;
        };
        struct {
            gather_args gather;
            int rows;
        };
    };
} task;

/* Queues tasks [first, end) on the rank's stream. */
bool launch_tasks(gpu_rank *self, const task *first, const task *end, infer_error *error);

/* The rows that the step is padded to, or 0 if it is launched kernel by kernel. */
int graph_rows(const gpu_rank *self, const batch *step);

/* As launch_tasks, for such a step up to its sampled tokens. */
bool replay_tasks(gpu_rank *self, const task *tasks, int count, infer_error *error);

/* For the self-check: runs calls as a graph that is not kept, and waits for it. If the capture
 * fails, nothing runs, and that is no error. No collective may be under way. */
bool try_as_graph(gpu_rank *self, const task *work, infer_error *error);

/* The graphs are left to the driver unless the GPU is `idle`. */
void free_graphs(gpu_rank *self, bool idle);
