/* Messages between stages, in shared memory or between machines. A sender leaves its message
 * packed, and goes on with its next step until it has another. */
#include "backend/cpu/device.h"

static void pack(const stage_message *message, int rows) {
    float *to = message->packed;
    for (const activation *x = message->values; x < message->values + message->count; x++)
        for (int row = 0; row < rows; row++, to += x->width)
            memcpy(to, row_of(*x, row), (size_t)x->width * sizeof *to);
}

static void unpack(const stage_message *message, const float *packed, int rows) {
    for (const activation *x = message->values; x < message->values + message->count; x++) {
        size_t floats = (size_t)rows * (size_t)x->width;
        memcpy(x->data, packed, floats * sizeof *packed);
        packed += floats;
    }
}

static size_t packed_bytes(const stage_message *message, int rows) {
    return (size_t)rows * (size_t)message->width * sizeof(float);
}

static bool send_to_machine(const cpu_group *group, int rank, const stage_message *message,
                            int rows, infer_error *error) {
    peers *others = group->peers;
    pack(message, rows);
    return others->send(others, machine_of_rank(group->ranks, others->machines, rank),
                        CHANNEL_TO_RANK + rank, message->packed, packed_bytes(message, rows),
                        error);
}

static bool receive_from_machine(const cpu_device *self, const stage_message *message, int rows,
                                 infer_error *error) {
    peers *others = self->group->peers;
    int from = machine_of_rank(self->group->ranks, others->machines, self->rank - self->comm.world);
    float *packed = others->receive(others, from, CHANNEL_TO_RANK + self->rank,
                                    packed_bytes(message, rows), error);
    if (!packed)
        return false;
    unpack(message, packed, rows);
    free(packed);
    return true;
}

bool cpu_send(comm *handle, const stage_message *message, int rows, infer_error *error) {
    const cpu_device *self = (cpu_device *)handle;
    if (self->rank + handle->world >= self->group->own.end)
        return send_to_machine(self->group, self->rank + handle->world, message, rows, error);
    handoff *sent = &self->group->sent[self->rank];
    if (!handoff_wait_empty(sent, self->group->spin))
        return cpu_still_running(self->group, error);
    pack(message, rows);
    handoff_put(sent, message->packed);
    return true;
}

bool cpu_receive(comm *handle, const stage_message *message, int rows, infer_error *error) {
    const cpu_device *self = (cpu_device *)handle;
    if (self->rank - handle->world < self->group->own.first)
        return receive_from_machine(self, message, rows, error);
    handoff *sent = &self->group->sent[self->rank - handle->world];
    const float *packed = handoff_wait(sent, self->group->spin);
    if (!packed)
        return cpu_still_running(self->group, error);
    unpack(message, packed, rows);
    handoff_release(sent);
    return true;
}
