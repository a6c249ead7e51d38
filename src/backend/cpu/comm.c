/* Collectives in shared memory. Ranks read and write each other's buffers, with no extra copy.
 *
 * A small message takes one barrier: the last rank to arrive does all the work. A large one takes
 * two, and between them each rank does its part, on its own workers. */
#include "backend/cpu/device.h"

enum {
    SMALL_FLOATS = 1 << 13, /* the most in a small message's result */
    PIECE_FLOATS = 1 << 10, /* summed at a time, in the L1 cache */
};

typedef struct {
    const cpu_device *maker; /* any of the stage's ranks */
    size_t count;
    int first_piece; /* of this rank's share */
} reduce_job;

typedef struct {
    const cpu_device *maker; /* any of the stage's ranks */
    int rows, width;
} gather_job;

bool cpu_still_running(const cpu_group *group, infer_error *error) {
    return !atomic_load(&group->aborted) || FAIL(error, INFER_CANCELLED, "cancelled");
}

static bool sync_ranks(const cpu_device *self, void (*action)(void *), void *context,
                       infer_error *error) {
    return barrier_wait(&self->stage->barrier, action, context) ||
           cpu_still_running(self->group, error);
}

static bool spans_machines(const cpu_device *self) {
    return self->stage->barrier.threads < self->comm.world;
}

/* Sums in rank order, and gives every rank the result. */
static void reduce_piece(const reduce_job *job, size_t first) {
    const rank_buffers *buffers = job->maker->stage->buffers;
    int count = (int)MIN(PIECE_FLOATS, job->count - first);
    float *sum = buffers[0].out + first;
    for (int rank = 1; rank < job->maker->comm.world; rank++)
        job->maker->kernels->add(sum, sum, buffers[rank].out + first, count);
    for (int rank = 1; rank < job->maker->comm.world; rank++)
        memcpy(buffers[rank].out + first, sum, (size_t)count * sizeof(float));
}

static void reduce_everything(void *context) {
    const reduce_job *job = context;
    for (size_t first = 0; first < job->count; first += PIECE_FLOATS)
        reduce_piece(job, first);
}

static void reduce_own_piece(const cpu_device *self, const void *context, int piece) {
    (void)self;
    const reduce_job *job = context;
    reduce_piece(job, (size_t)(job->first_piece + piece) * PIECE_FLOATS);
}

static bool all_reduce(comm *handle, float *values, size_t count, bool may_be_bf16,
                       infer_error *error) {
    (void)may_be_bf16;
    const cpu_device *self = (cpu_device *)handle;
    /* After an abort, another rank may still be reading this one's entry in `buffers`. */
    if (!cpu_still_running(self->group, error))
        return false;
    self->stage->buffers[handle->rank].out = values;
    if (spans_machines(self))
        return cpu_sum_across_machines(self, count, error);
    reduce_job job = {.maker = self, .count = count};
    if (count <= SMALL_FLOATS)
        return sync_ranks(self, reduce_everything, &job, error);

    if (!sync_ranks(self, NULL, NULL, error))
        return false;
    size_t pieces = DIVIDE_UP(count, PIECE_FLOATS);
    job.first_piece = (int)(pieces * (size_t)handle->rank / (size_t)handle->world);
    int end_piece = (int)(pieces * (size_t)(handle->rank + 1) / (size_t)handle->world);
    cpu_each_row(self, reduce_own_piece, &job, end_piece - job.first_piece, PIECE_FLOATS);
    return sync_ranks(self, NULL, NULL, error);
}

static void gather_row(const gather_job *job, int to_rank, int row) {
    const rank_buffers *buffers = job->maker->stage->buffers;
    float *out = buffers[to_rank].out + (size_t)row * (size_t)job->width;
    for (int rank = 0; rank < job->maker->comm.world; rank++) {
        const rank_buffers *from = &buffers[rank];
        if (from->in.width > 0)
            memcpy(out + from->first_channel, row_of(from->in, row),
                   (size_t)from->in.width * sizeof(float));
    }
}

static void gather_everything(void *context) {
    const gather_job *job = context;
    for (int rank = 0; rank < job->maker->comm.world; rank++)
        for (int row = 0; row < job->rows; row++)
            gather_row(job, rank, row);
}

static void gather_own_row(const cpu_device *self, const void *context, int row) {
    gather_row(context, self->comm.rank, row);
}

static rank_buffers gather_buffers(const gather_args *args, int rank) {
    infer_range supplied = gather_supplied(args->held, rank);
    rank_buffers made = {.out = args->out.data, .first_channel = supplied.first};
    if (supplied.end > supplied.first)
        made.in = (activation){args->in.data + (supplied.first - args->held[rank].first),
                               supplied.end - supplied.first, args->in.stride};
    return made;
}

static bool all_gather(comm *handle, const gather_args *args, int rows, infer_error *error) {
    const cpu_device *self = (cpu_device *)handle;
    if (!cpu_still_running(self->group, error))
        return false;
    self->stage->buffers[handle->rank] = gather_buffers(args, handle->rank);
    if (spans_machines(self))
        return cpu_gather_across_machines(self, args, rows, error);
    gather_job job = {self, rows, args->out.width};
    if ((size_t)rows * (size_t)job.width <= SMALL_FLOATS)
        return sync_ranks(self, gather_everything, &job, error);

    if (!sync_ranks(self, NULL, NULL, error))
        return false;
    cpu_each_row(self, gather_own_row, &job, rows, job.width);
    return sync_ranks(self, NULL, NULL, error);
}

comm *cpu_connect(device *self, infer_error *error) {
    cpu_device *owner = self;
    const cpu_group *group = owner->group;
    bool alone = group->own.end - group->own.first == 1;
    owner->comm.transport = !group->peers ? "shared memory"
                            : alone       ? "MPI"
                                          : "shared memory and MPI";
    owner->comm.all_reduce = all_reduce;
    owner->comm.all_gather = all_gather;
    owner->comm.send = cpu_send;
    owner->comm.receive = cpu_receive;
    return cpu_still_running(owner->group, error) ? &owner->comm : NULL;
}
