/* Messages between stages, in shared memory. A sender leaves its message packed, and goes on with
 * its next step until it has another. */
#include "backend/cpu/device.h"

void cpu_pack(const stage_message *message, int rows) {
    float *to = message->packed;
    for (const activation *x = message->values; x < message->values + message->count; x++)
        for (int row = 0; row < rows; row++, to += x->width)
            memcpy(to, row_of(*x, row), (size_t)x->width * sizeof *to);
}

void cpu_unpack(const stage_message *message, const float *packed, int rows) {
    for (const activation *x = message->values; x < message->values + message->count; x++) {
        size_t floats = (size_t)rows * (size_t)x->width;
        memcpy(x->data, packed, floats * sizeof *packed);
        packed += floats;
    }
}

bool cpu_send(comm *handle, const stage_message *message, int rows, infer_error *error) {
    const cpu_device *self = (cpu_device *)handle;
    handoff *sent = &self->group->sent[self->rank];
    if (!handoff_wait_empty(sent, self->group->spin))
        return cpu_still_running(self->group, error);
    cpu_pack(message, rows);
    handoff_put(sent, message->packed);
    return true;
}

bool cpu_receive(comm *handle, const stage_message *message, int rows, infer_error *error) {
    const cpu_device *self = (cpu_device *)handle;
    handoff *sent = &self->group->sent[self->rank - handle->world];
    const float *packed = handoff_wait(sent, self->group->spin);
    if (!packed)
        return cpu_still_running(self->group, error);
    cpu_unpack(message, packed, rows);
    handoff_release(sent);
    return true;
}
