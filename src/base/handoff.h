/* One thread hands another a message at a time, and any thread can abort both. A zeroed one is
 * empty. `spin` is as for event_wait. */
#pragma once

#include "base/event.h"

typedef struct {
    _Alignas(CACHE_LINE) event state;
    const void *message;
} handoff;

/* For the sender. The first waits until the last message has been released; false once aborted. */
bool handoff_wait_empty(handoff *self, bool spin);
void handoff_put(handoff *self, const void *message);

/* For the receiver. The first waits for a message; NULL once aborted. */
const void *handoff_wait(handoff *self, bool spin);
void handoff_release(handoff *self);

void handoff_abort(handoff *self);
