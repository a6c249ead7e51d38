#include "engine/outbox.h"

#include <string.h>

#include "base/markup.h"

static size_t likeliest_bytes(const infer_output *output) {
    return (size_t)output->likeliest_count * sizeof *output->likeliest;
}

bool outbox_post(outbox *self, const infer_output *output, infer_error *error) {
    size_t before = self->queue.length;
    buffer_append(&self->queue, output, sizeof *output);
    buffer_append(&self->queue, output->likeliest, likeliest_bytes(output));
    buffer_append(&self->queue, output->text, output->text_length);
    bool ok = buffer_check(&self->queue, error);
    if (!ok)
        buffer_truncate(&self->queue, before);
    return ok;
}

static const char *take_bytes(outbox *self, size_t bytes) {
    self->read += bytes;
    return self->queue.data + self->read - bytes;
}

/* Gives the output its text and its special tokens. */
static bool split_text(outbox *self, const char *marked, size_t length, infer_error *error) {
    buffer_truncate(&self->text, 0);
    buffer_truncate(&self->specials, 0);
    buffer_truncate(&self->spellings, 0);
    buffer_append(&self->spellings, marked, length);
    if (!buffer_check(&self->spellings, error))
        return false;
    for (char *c = self->spellings.data, *end = c + length; c < end;) {
        size_t unit = markup_unit_length(c);
        if (*c == SPECIAL_START) {
            infer_special_token special = {self->text.length, c + 1};
            buffer_append(&self->specials, &special, sizeof special);
            c[unit - 1] = '\0';
        } else {
            buffer_append(&self->text, c, unit);
        }
        c += unit;
    }
    if (!buffer_check(&self->text, error) || !buffer_check(&self->specials, error))
        return false;
    self->output.text = self->text.data;
    self->output.text_length = self->text.length;
    self->output.specials = (const infer_special_token *)self->specials.data;
    self->output.special_count = self->specials.length / sizeof(infer_special_token);
    return true;
}

const infer_output *outbox_take(outbox *self, infer_error *error) {
    infer_output *output = &self->output;
    memcpy(output, take_bytes(self, sizeof *output), sizeof *output);
    size_t bytes = likeliest_bytes(output);
    output->likeliest = memcpy(self->likeliest, take_bytes(self, bytes), bytes);
    bool ok = split_text(self, take_bytes(self, output->text_length), output->text_length, error);
    if (self->read == self->queue.length) {
        buffer_truncate(&self->queue, 0);
        self->read = 0;
    }
    return ok ? output : NULL;
}

void outbox_free(outbox *self) {
    buffer_free(&self->queue);
    buffer_free(&self->text);
    buffer_free(&self->specials);
    buffer_free(&self->spellings);
}
