/* Worker threads that share numbered tasks with the thread that owns them. */
#pragma once

#include "base/error.h"

typedef struct pool pool;

/* `thread` is below the pool's thread count, and no two running tasks have the same one. */
typedef void pool_task(const void *context, int task, int thread);

/* `threads` counts the caller. `spin` is as for event_wait. */
pool *pool_create(int threads, bool spin, infer_error *error);
void pool_destroy(pool *self);

/* One brief step of something that is worth doing only in idle time. False if none is left. */
typedef bool pool_idle_task(const void *context, int step, int thread, int threads);

/* After each job, threads run this in place of spinning, until it is replaced. `run` must be the
 * same in every call. `context` is NULL for no idle task, or else lasts as long as the pool. */
void pool_set_idle_task(pool *self, pool_idle_task *run, const void *context);

/* Runs tasks 0 to count - 1, and returns when all are done. Each thread starts on its own run of
 * adjacent tasks and then takes from the others, so a worker that is late holds nobody up.
 * A single task wakes no worker. */
void pool_run(pool *self, pool_task *run, const void *context, int count);
