/* A reply as a list of blocks of reasoning, text and tool calls, and how much of it was sent. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

typedef enum { BLOCK_REASONING, BLOCK_TEXT, BLOCK_CALL } block_kind;

typedef struct {
    block_kind kind;
    size_t first, end;     /* in the list's text; a call's are its arguments */
    int call;              /* how many calls came before it */
    const char *id, *name; /* of a call */
} reply_block;

/* A zeroed list is empty. Only its last block can grow. */
typedef struct {
    buffer text;
    reply_block *blocks;
    int count, calls;
    int started, ended; /* blocks whose start, and whose end, has been sent */
    size_t sent;        /* of the text */
} block_list;

/* It joins the last block, if that is of its kind. Empty text makes no block. */
bool blocks_add_text(block_list *self, block_kind kind, const char *text, size_t length,
                     arena *memory, infer_error *error);
/* Text of the kind BLOCK_CALL then goes to its arguments. */
bool blocks_add_call(block_list *self, const char *id, const char *name, arena *memory,
                     infer_error *error);

/* What has not been sent of one block. */
typedef struct {
    const reply_block *block;
    int index;
    bool starts, ends;
    const char *text;
    size_t length;
} block_update;

/* Takes the next update, if there is one. The last block ends only once the reply has `finished`.
 */
bool blocks_next_update(block_list *self, bool finished, block_update *update);

static inline bool blocks_have_unsent(const block_list *self) {
    return self->started < self->count || self->sent < self->text.length;
}

/* Appends a block's whole text as a JSON string. */
void blocks_quote(buffer *out, const block_list *self, const reply_block *block);
