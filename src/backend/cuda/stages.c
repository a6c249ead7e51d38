/* A sender finishes its work, and then sleeps until the receiver has taken its message. The
 * receiver's thread makes both of NCCL's calls, as one group. So no kernel spins on a GPU for work
 * that is yet to be launched, and a GPU never runs two communicators at once, which NCCL forbids
 * unless their order is fixed. Neither wait needs a deadline: the other stage has its own, and its
 * failure aborts all.
 *
 * Between machines, each end makes its own call, once it has heard that the other is about to. */
#include "stages.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#include "communicators.h"
#include "step.h"

/* NCCL connects all of a link's channels at its first message, whatever the size. */
enum { TEST_FLOATS = 16 << 10 };

/* ---- Links between machines ---- */

/* The rank in this one's place, so many stages on. */
static int neighbour(const gpu_rank *self, int stages) {
    return (self->group->stage + stages) * self->comm.world + self->comm.rank;
}

/* Waits for the other end of the link to come here too. `way` is 1 for a sender, and else -1. */
static bool meet(const gpu_rank *self, int way, infer_error *error) {
    peers *others = self->group->peers;
    int machine = machine_with(self->group, neighbour(self, way));
    int channel = CHANNEL_TO_RANK + neighbour(self, way > 0);
    if (!others->send(others, machine, channel, NULL, 0, error))
        return false;
    void *answer = others->receive(others, machine, channel, 0, error);
    bool met = answer != NULL;
    free(answer);
    return met;
}

static bool cross_machines(gpu_rank *self, int way, float *values, size_t count,
                           infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    int peer = self->group->stage + way;
    if (!meet(self, way, error))
        return false;
    self->linking = true;
    bool queued =
        way > 0
            ? NCCL_OK(nccl->Send(values, count, ncclFloat32, peer, self->stage_nccl, self->stream))
            : NCCL_OK(nccl->Recv(values, count, ncclFloat32, peer, self->stage_nccl, self->stream));
    if (!queued || !wait_for_stream(self, error))
        return false;
    self->linking = false;
    return true;
}

/* ---- Floats ---- */

static bool send_floats(gpu_rank *self, float *from, size_t count, infer_error *error) {
    handoff *sent = &self->group->sent[self->comm.rank];
    if (!wait_for_stream(self, error))
        return false;
    if (is_elsewhere(self->group, neighbour(self, 1)))
        return cross_machines(self, 1, from, count, error);
    self->linking = true;
    handoff_put(sent, from);
    if (!handoff_wait_empty(sent, true))
        return still_running(self, error);
    self->linking = false;
    return true;
}

static bool launch_pair(gpu_rank *self, const gpu_rank *sender, const float *from, float *to,
                        size_t count, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    int stage = self->group->stage;
    if (!NCCL_OK(nccl->GroupStart()))
        return false;
    bool queued =
        NCCL_OK(nccl->Send(from, count, ncclFloat32, stage, sender->stage_nccl, sender->stream)) &&
        NCCL_OK(nccl->Recv(to, count, ncclFloat32, stage - 1, self->stage_nccl, self->stream));
    ncclResult_t ended = RANK_CALL(nccl->GroupEnd());
    return queued && nccl_succeeded(nccl, self->gpu, ended, error) &&
           return_to_own_gpu(self, error);
}

static bool copy_floats(gpu_rank *self, float *to, const float *from, size_t count,
                        infer_error *error) {
    return RANK_OK(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDefault, self->stream));
}

static bool receive_floats(gpu_rank *self, float *to, size_t count, infer_error *error) {
    if (is_elsewhere(self->group, neighbour(self, -1)))
        return cross_machines(self, -1, to, count, error);
    gpu_group *before = self->group - 1;
    handoff *sent = &before->sent[self->comm.rank];
    const float *from = handoff_wait(sent, true);
    if (!from)
        return still_running(self, error);
    self->linking = true;
    bool queued = self->stage_nccl
                      ? launch_pair(self, before->ranks[self->comm.rank], from, to, count, error)
                      : copy_floats(self, to, from, count, error);
    if (!queued || !wait_for_stream(self, error))
        return false;
    self->linking = false;
    handoff_release(sent);
    return true;
}

/* ---- A step's messages ---- */

static bool pack(gpu_rank *self, const stage_message *message, int rows, infer_error *error) {
    float *to = message->packed;
    for (const activation *x = message->values; x < message->values + message->count; x++) {
        size_t count = (size_t)rows * (size_t)x->width;
        for (size_t first = 0; first < count; first += INT32_MAX / 2) {
            gather_piece piece = {first, (int)MIN(count - first, INT32_MAX / 2), rows};
            if (!RANK_OK(gpu_pack_piece(*x, piece, to + first, self->stream)))
                return false;
        }
        to += count;
    }
    return true;
}

/* The rows that pad a graph's step get zeros, as a router must not see what was there before. */
static bool unpack(gpu_rank *self, const stage_message *message, int rows, infer_error *error) {
    const float *from = message->packed;
    for (const activation *x = message->values; x < message->values + message->count; x++) {
        size_t count = (size_t)rows * (size_t)x->width;
        size_t padding = (size_t)(self->step.batch.rows - rows) * (size_t)x->width * sizeof *from;
        if (!copy_floats(self, x->data, from, count, error) ||
            (padding > 0 && !RANK_OK(cudaMemsetAsync(x->data + count, 0, padding, self->stream))))
            return false;
        from += count;
    }
    return true;
}

bool cuda_send(comm *handle, const stage_message *message, int rows, infer_error *error) {
    gpu_rank *self = (gpu_rank *)handle;
    if (!flush_tasks(self, error))
        return false;
    nvtxRangePushA("send");
    size_t count = (size_t)rows * (size_t)message->width;
    bool sent =
        pack(self, message, rows, error) && send_floats(self, message->packed, count, error);
    nvtxRangePop();
    return sent;
}

bool cuda_receive(comm *handle, const stage_message *message, int rows, infer_error *error) {
    gpu_rank *self = (gpu_rank *)handle;
    size_t count = (size_t)rows * (size_t)message->width;
    nvtxRangePushA("receive");
    bool received =
        receive_floats(self, message->packed, count, error) && unpack(self, message, rows, error);
    nvtxRangePop();
    return received;
}

/* ---- Connecting ---- */

/* One communicator for the ranks in this place of all stages. */
static bool connect_place(gpu_rank *self, int place, infer_error *error) {
    const gpu_group *stages = first_stage(self->group);
    ncclComm_t made[INFER_MAX_RANKS];
    if (!make_communicator(self, (rank_series){place, stages->world, stages->stages}, made, error))
        return false;
    for (int stage = 0; stage < stages->stages; stage++)
        if (stages[stage].ranks[place])
            stages[stage].ranks[place]->stage_nccl = made[stage];
    return return_to_own_gpu(self, error);
}

static bool make_communicators(gpu_rank *self, infer_error *error) {
    if (self->group->stages == 1 || !self->group->nccl.loaded)
        return true;
    for (int place = 0; leads_stage(self) && place < self->comm.world; place++)
        if (!connect_place(self, place, error))
            return false;
    return host_barrier(self, error);
}

/* Each link has its own values, all exact. */
static float test_value(const gpu_rank *self, int receiving_stage, int index) {
    return (float)(index + 1 + receiving_stage * self->comm.world + self->comm.rank);
}

static bool check_test(gpu_rank *self, float *values, infer_error *error) {
    if (!download(self, values, self->scratch, TEST_FLOATS * sizeof *values, error))
        return false;
    for (int i = 0; i < TEST_FLOATS; i++)
        if (values[i] != test_value(self, self->group->stage, i))
            return FAIL(error, INFER_ERROR_DEVICE, "GPU %d got a value of %g, not %g%s", self->gpu,
                        values[i], test_value(self, self->group->stage, i), PEER_ADVICE);
    return true;
}

static bool receive_test(gpu_rank *self, infer_error *error) {
    float *values = malloc(TEST_FLOATS * sizeof *values);
    bool passed = (values || FAIL_MEMORY(error)) &&
                  receive_floats(self, self->scratch, TEST_FLOATS, error) &&
                  check_test(self, values, error);
    free(values);
    return passed ||
           FAIL(error, error->status, "the start-up message from stage %d to stage %d failed: %s",
                self->group->stage - 1, self->group->stage, error->message);
}

/* The links take turns too. The first wait has no deadline, unlike a barrier's. */
bool link_to_previous_stage(gpu_rank *self, infer_error *error) {
    gpu_group *group = self->group;
    if (is_first_here(group) && !make_communicators(self, error))
        return false;
    if (group->stage == 0)
        return true;
    if (is_elsewhere(group, neighbour(self, -1))) {
        if (!meet(self, -1, error))
            return false;
    } else if (!handoff_wait(&group[-1].sent[self->comm.rank], false)) {
        return still_running(self, error);
    }
    for (int turn = group->own.first; turn < group->own.end; turn++)
        if (!host_barrier(self, error) || (turn == self->comm.rank && !receive_test(self, error)))
            return false;
    return host_barrier(self, error);
}

bool link_to_next_stage(gpu_rank *self, infer_error *error) {
    if (self->group->stage == self->group->stages - 1)
        return true;
    if (is_elsewhere(self->group, neighbour(self, 1)) && !meet(self, 1, error))
        return false;
    size_t bytes = TEST_FLOATS * sizeof(float);
    float *values = malloc(bytes);
    if (!values)
        return FAIL_MEMORY(error);
    for (int i = 0; i < TEST_FLOATS; i++)
        values[i] = test_value(self, self->group->stage + 1, i);
    bool uploaded =
        upload(self, self->scratch, (byte_rows){(const char *)values, bytes, bytes}, bytes, error);
    free(values);
    return uploaded && send_floats(self, self->scratch, TEST_FLOATS, error);
}
