/* What the parser has found: the whole reply so far, and the pieces that a stream gets. */
#pragma once

#include "markup/markup.h"

/* Start from {.rules}. */
typedef struct {
    const markup *rules;
    infer_reply_info info;
    arena memory; /* of the calls */
    buffer reasoning, content, text;
    buffer calls;       /* infer_tool_call. Those past info.call_count are only proposed */
    buffer pieces;      /* infer_piece, which get their text's address last */
    buffer piece_text;  /* of one after the other */
    infer_piece latest; /* what the pieces of the stream's latest call share */
    int started_calls;
    infer_error failure;
} parsed_reply;

void parsed_reply_clear_pieces(parsed_reply *self);

/* Adds reasoning or content. */
void parsed_reply_add_text(parsed_reply *self, infer_piece_kind kind, span text);

/* These tell the stream of a call. Its arguments follow it at once. */
void parsed_reply_start_call(parsed_reply *self, span name);
void parsed_reply_add_arguments(parsed_reply *self, span text);

/* Notes a whole call, which does not count yet. */
void parsed_reply_propose_call(parsed_reply *self, span name, span arguments);
size_t parsed_reply_proposals(const parsed_reply *self);
void parsed_reply_drop_proposals(parsed_reply *self);
/* Makes them count. The stream is told of them, unless it has had the only one already. */
void parsed_reply_accept_proposals(parsed_reply *self, bool streamed);

/* Brings `info` up to date. It fails if anything has failed since the start. */
bool parsed_reply_publish(parsed_reply *self, infer_error *error);
void parsed_reply_free(parsed_reply *self);
