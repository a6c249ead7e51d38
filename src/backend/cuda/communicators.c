#include "communicators.h"

static int member_at(rank_series members, int index) {
    return members.first + index * members.step;
}

static int gpu_number(const gpu_rank *self, int rank) {
    const gpu_group *stages = first_stage(self->group);
    return gpu_of(&stages[rank / stages->world], rank % stages->world)->number;
}

static bool make_here(gpu_rank *self, rank_series members, ncclComm_t *made, infer_error *error) {
    int numbers[INFER_MAX_RANKS];
    for (int i = 0; i < members.count; i++)
        numbers[i] = gpu_number(self, member_at(members, i));
    return NCCL_OK(self->group->nccl.CommInitAll(made, members.count, numbers));
}

/* The id is the address of a listener that ncclGetUniqueId starts, on the first member's machine.
 */
static bool share_id(gpu_rank *self, rank_series members, ncclUniqueId *id, infer_error *error) {
    const gpu_group *group = self->group;
    peers *others = group->peers;
    int last = machine_with(group, members.first);
    if (last != others->machine) {
        ncclUniqueId *sent = others->receive(others, last, CHANNEL_COLLECTIVES, sizeof *id, error);
        if (!sent)
            return false;
        *id = *sent;
        free(sent);
        return true;
    }
    if (!NCCL_OK(group->nccl.GetUniqueId(id)))
        return false;
    for (int i = 1; i < members.count; i++) {
        int to = machine_with(group, member_at(members, i));
        if (to != last && !others->send(others, to, CHANNEL_COLLECTIVES, id, sizeof *id, error))
            return false;
        last = to;
    }
    return true;
}

/* ncclCommInitRank takes the current GPU, and waits for all members. So one thread makes its calls
 * as a group, as ncclCommInitAll does. */
static bool make_across(gpu_rank *self, rank_series members, ncclComm_t *made, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    ncclUniqueId id;
    if (!share_id(self, members, &id, error) || !NCCL_OK(nccl->GroupStart()))
        return false;
    bool queued = true;
    for (int i = 0; queued && i < members.count; i++)
        queued = is_elsewhere(self->group, member_at(members, i)) ||
                 (RANK_OK(cudaSetDevice(gpu_number(self, member_at(members, i)))) &&
                  NCCL_OK(nccl->CommInitRank(&made[i], members.count, id, i)));
    ncclResult_t ended = RANK_CALL(nccl->GroupEnd());
    return queued && nccl_succeeded(nccl, self->gpu, ended, error);
}

bool make_communicator(gpu_rank *self, rank_series members, ncclComm_t *made, infer_error *error) {
    int here = 0;
    for (int i = 0; i < members.count; i++)
        here += !is_elsewhere(self->group, member_at(members, i));
    return here == 0 ||
           (here == members.count ? make_here : make_across)(self, members, made, error);
}
