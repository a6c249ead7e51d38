/* A request's outputs, on their way from the engine's thread to its reader. A zeroed outbox is
 * empty. It has no lock of its own. */
#pragma once

#include "base/buffer.h"

typedef struct {
    buffer queue; /* each infer_output, followed by its likeliest tokens and its text */
    size_t read;  /* bytes of that */

    /* The last one taken, which later posts leave in place. */
    infer_output output;
    infer_choice likeliest[INFER_MAX_LOGPROBS];
    buffer text, specials, spellings;
} outbox;

/* Queues a copy. The text is marked (base/markup.h): its reader gets the special tokens apart. */
bool outbox_post(outbox *self, const infer_output *output, infer_error *error);

static inline bool outbox_is_empty(const outbox *self) {
    return self->queue.length == 0;
}

/* The oldest output, which lasts until the next is taken. There must be one. */
const infer_output *outbox_take(outbox *self, infer_error *error);

void outbox_free(outbox *self);
