/* Collectives of a stage that spans machines. The last of this machine's ranks to arrive speaks for
 * them all, so a lone rank hands nothing to another thread. */
#include "backend/cpu/device.h"

/* A larger sum is cut among the machines, which takes two rounds, but sends each part only twice.
 */
enum { SMALL_FLOATS = 1 << 13, MOST_ADDED_FLOATS = 1 << 30 };

typedef struct {
    const cpu_device *maker;
    peers *peers;
    infer_range machines;
    size_t count;            /* of a sum */
    const gather_args *args; /* of a gather */
    int rows;
    infer_error *error;
    bool ok;
} exchange_job;

static exchange_job job_of(const cpu_device *self, infer_error *error) {
    const cpu_group *group = self->group;
    infer_range stage = {self->rank - self->comm.rank,
                         self->rank - self->comm.rank + self->comm.world};
    return (exchange_job){self, group->peers, peers_with_ranks(group->peers, group->ranks, stage),
                          .error = error, .ok = true};
}

/* Counted within the stage. */
static infer_range ranks_on(const exchange_job *job, int machine) {
    const cpu_device *self = job->maker;
    infer_range all = ranks_of_machine(self->group->ranks, job->peers->machines, machine);
    int first = self->rank - self->comm.rank;
    return (infer_range){MAX(all.first - first, 0), MIN(all.end - first, self->comm.world)};
}

static bool send_floats(const exchange_job *job, int to, const float *values, size_t count) {
    return job->peers->send(job->peers, to, CHANNEL_COLLECTIVES, values, count * sizeof *values,
                            job->error);
}

static bool send_to_others(const exchange_job *job, const float *values, size_t count) {
    for (int to = job->machines.first; to < job->machines.end; to++)
        if (to != job->peers->machine && !send_floats(job, to, values, count))
            return false;
    return true;
}

static float *receive_floats(const exchange_job *job, int from, size_t count) {
    return job->peers->receive(job->peers, from, CHANNEL_COLLECTIVES, count * sizeof(float),
                               job->error);
}

/* If the exchange fails, the other ranks go on until the runtime aborts them. */
static bool run_together(exchange_job *job, void (*action)(void *job)) {
    const cpu_device *self = job->maker;
    barrier_wait(&self->stage->barrier, action, job);
    return job->ok && cpu_still_running(self->group, job->error);
}

/* ---- All-reduce: each machine's ranks in order, and then the machines in order ---- */

static void add_into(const exchange_job *job, float *sum, const float *more, size_t count) {
    for (size_t at = 0; at < count; at += MOST_ADDED_FLOATS)
        job->maker->kernels->add(sum + at, sum + at, more + at,
                                 (int)MIN(count - at, MOST_ADDED_FLOATS));
}

/* Replaces this machine's part by the sum of all machines' parts. */
static bool sum_parts(const exchange_job *job, float *own, size_t count) {
    float *sum = NULL;
    bool ok = true;
    for (int from = job->machines.first; ok && from < job->machines.end; from++) {
        float *part = from == job->peers->machine ? own : receive_floats(job, from, count);
        ok = part != NULL;
        if (ok && sum)
            add_into(job, sum, part, count);
        if (!sum)
            sum = part;
        else if (part != own)
            free(part);
    }
    if (ok && sum && sum != own)
        memcpy(own, sum, count * sizeof *own);
    if (sum != own)
        free(sum);
    return ok;
}

static size_t slice_start(const exchange_job *job, int machine) {
    return job->count * (size_t)(machine - job->machines.first) /
           (size_t)(job->machines.end - job->machines.first);
}

static size_t slice_floats(const exchange_job *job, int machine) {
    return slice_start(job, machine + 1) - slice_start(job, machine);
}

static bool sum_by_slices(const exchange_job *job, float *values) {
    int me = job->peers->machine;
    for (int to = job->machines.first; to < job->machines.end; to++)
        if (to != me && !send_floats(job, to, values + slice_start(job, to), slice_floats(job, to)))
            return false;
    float *own = values + slice_start(job, me);
    if (!sum_parts(job, own, slice_floats(job, me)) ||
        !send_to_others(job, own, slice_floats(job, me)))
        return false;
    for (int from = job->machines.first; from < job->machines.end; from++) {
        if (from == me)
            continue;
        float *slice = receive_floats(job, from, slice_floats(job, from));
        if (!slice)
            return false;
        memcpy(values + slice_start(job, from), slice, slice_floats(job, from) * sizeof *slice);
        free(slice);
    }
    return true;
}

static void sum_across(void *context) {
    exchange_job *job = context;
    const rank_buffers *buffers = job->maker->stage->buffers;
    infer_range own = ranks_on(job, job->peers->machine);
    float *sum = buffers[own.first].out;
    for (int rank = own.first + 1; rank < own.end; rank++)
        add_into(job, sum, buffers[rank].out, job->count);
    if (job->count > SMALL_FLOATS && job->machines.end - job->machines.first > 2)
        job->ok = sum_by_slices(job, sum);
    else
        job->ok = send_to_others(job, sum, job->count) && sum_parts(job, sum, job->count);
    for (int rank = own.first + 1; rank < own.end; rank++)
        memcpy(buffers[rank].out, sum, job->count * sizeof *sum);
}

bool cpu_sum_across_machines(const cpu_device *self, size_t count, infer_error *error) {
    exchange_job job = job_of(self, error);
    job.count = count;
    return run_together(&job, sum_across);
}

/* ---- All-gather: a machine's message has the rows of each of its ranks in turn ---- */

static size_t block_floats(const exchange_job *job, int rank) {
    infer_range supplied = gather_supplied(job->args->held, rank);
    return (size_t)job->rows * (size_t)MAX(supplied.end - supplied.first, 0);
}

static size_t message_floats(const exchange_job *job, int machine) {
    size_t floats = 0;
    for (int rank = ranks_on(job, machine).first; rank < ranks_on(job, machine).end; rank++)
        floats += block_floats(job, rank);
    return floats;
}

static void pack_blocks(const exchange_job *job, float *to) {
    infer_range own = ranks_on(job, job->peers->machine);
    for (int rank = own.first; rank < own.end; rank++) {
        activation in = job->maker->stage->buffers[rank].in;
        for (int row = 0; in.width > 0 && row < job->rows; row++, to += in.width)
            memcpy(to, row_of(in, row), (size_t)in.width * sizeof *to);
    }
}

static void unpack_blocks(const exchange_job *job, int machine, const float *from, float *out) {
    for (int rank = ranks_on(job, machine).first; rank < ranks_on(job, machine).end; rank++) {
        infer_range supplied = gather_supplied(job->args->held, rank);
        int width = supplied.end - supplied.first;
        for (int row = 0; width > 0 && row < job->rows; row++, from += width)
            memcpy(out + (size_t)row * (size_t)job->args->out.width + supplied.first, from,
                   (size_t)width * sizeof *from);
    }
}

static void deliver(const exchange_job *job, int machine, const float *packed) {
    infer_range own = ranks_on(job, job->peers->machine);
    for (int rank = own.first; rank < own.end; rank++)
        unpack_blocks(job, machine, packed, job->maker->stage->buffers[rank].out);
}

static void gather_across(void *context) {
    exchange_job *job = context;
    int me = job->peers->machine;
    size_t floats = message_floats(job, me);
    float *own = malloc(MAX(floats, 1) * sizeof *own);
    if (own) {
        pack_blocks(job, own);
        deliver(job, me, own);
    }
    job->ok = own ? send_to_others(job, own, floats) : FAIL_MEMORY(job->error);
    free(own);
    for (int from = job->machines.first; job->ok && from < job->machines.end; from++) {
        float *theirs = from == me ? NULL : receive_floats(job, from, message_floats(job, from));
        job->ok = theirs || from == me;
        if (theirs)
            deliver(job, from, theirs);
        free(theirs);
    }
}

bool cpu_gather_across_machines(const cpu_device *self, const gather_args *args, int rows,
                                infer_error *error) {
    exchange_job job = job_of(self, error);
    job.args = args;
    job.rows = rows;
    return run_together(&job, gather_across);
}
