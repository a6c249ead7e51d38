#include "server/blocks.h"

#include <string.h>

#include "base/json.h"

static reply_block *add_block(block_list *self, block_kind kind, arena *memory,
                              infer_error *error) {
    reply_block *blocks =
        arena_extend(memory, self->blocks, (size_t)self->count, sizeof *blocks, error);
    if (!blocks || !buffer_check(&self->text, error))
        return NULL;
    self->blocks = blocks;
    blocks[self->count] =
        (reply_block){kind, self->text.length, self->text.length, .call = self->calls};
    return &blocks[self->count++];
}

bool blocks_add_text(block_list *self, block_kind kind, const char *text, size_t length,
                     arena *memory, infer_error *error) {
    if (length == 0)
        return true;
    bool joins = self->count > 0 && self->blocks[self->count - 1].kind == kind;
    if (!joins && !add_block(self, kind, memory, error))
        return false;
    buffer_append(&self->text, text, length);
    self->blocks[self->count - 1].end = self->text.length;
    return buffer_check(&self->text, error);
}

bool blocks_add_call(block_list *self, const char *id, const char *name, arena *memory,
                     infer_error *error) {
    reply_block *call = add_block(self, BLOCK_CALL, memory, error);
    if (!call)
        return false;
    self->calls++;
    call->id = arena_copy(memory, id, strlen(id), error);
    call->name = arena_copy(memory, name, strlen(name), error);
    return call->id && call->name;
}

bool blocks_next_update(block_list *self, bool finished, block_update *update) {
    if (self->ended == self->count)
        return false;
    const reply_block *block = &self->blocks[self->ended];
    *update = (block_update){.block = block,
                             .index = self->ended,
                             .starts = self->started == self->ended,
                             .ends = finished || self->ended + 1 < self->count,
                             .text = self->text.data + self->sent,
                             .length = block->end - self->sent};
    self->started += update->starts;
    self->ended += update->ends;
    self->sent = block->end;
    return update->starts || update->ends || update->length > 0;
}

void blocks_quote(buffer *out, const block_list *self, const reply_block *block) {
    json_quote(out, self->text.data + block->first, block->end - block->first);
}
