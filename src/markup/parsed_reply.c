#include "markup/parsed_reply.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { LONG_ID_LETTERS = 24, SHORT_ID_LETTERS = 9 };

static bool has_failed(const parsed_reply *self) {
    return self->failure.status != INFER_OK;
}

void parsed_reply_clear_pieces(parsed_reply *self) {
    buffer_truncate(&self->pieces, 0);
    buffer_truncate(&self->piece_text, 0);
}

/* Text that goes on from the last piece joins it. */
static void add_piece(parsed_reply *self, infer_piece piece, span text) {
    infer_piece *last =
        self->pieces.length ? (infer_piece *)(self->pieces.data + self->pieces.length) - 1 : NULL;
    bool joins = last && piece.kind != INFER_PIECE_CALL &&
                 (last->kind == piece.kind || piece.kind == INFER_PIECE_ARGUMENTS);
    piece.text_length = text.length;
    if (joins)
        last->text_length += text.length;
    else if (text.length > 0 || piece.kind == INFER_PIECE_CALL)
        buffer_append(&self->pieces, &piece, sizeof piece);
    buffer_append(&self->piece_text, text.data, text.length);
}

void parsed_reply_add_text(parsed_reply *self, infer_piece_kind kind, span text) {
    buffer_append(kind == INFER_PIECE_REASONING ? &self->reasoning : &self->content, text.data,
                  text.length);
    add_piece(self, (infer_piece){.kind = kind}, text);
}

/* ---- Calls ---- */

/* Templates write ids back into the prompt, and some insist on their form. */
static const char *make_id(parsed_reply *self, span name) {
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    id_style style = self->rules->calls[0].form->ids;
    if (style == ID_NUMBERED)
        return arena_format(&self->memory, &self->failure, "functions.%.*s:%zu", (int)name.length,
                            name.data, self->rules->earlier_calls + (size_t)self->started_calls);
    unsigned char id[LONG_ID_LETTERS + 1] = "";
    size_t count = style == ID_SHORT ? SHORT_ID_LETTERS : LONG_ID_LETTERS;
    if (getentropy(id, count) != 0)
        error_set(&self->failure, INFER_ERROR_DEVICE, "cannot make an id: %s", strerror(errno));
    for (size_t i = 0; i < count; i++)
        id[i] = (unsigned char)letters[id[i] % (sizeof letters - 1)];
    return arena_format(&self->memory, &self->failure, "%s%s", style == ID_SHORT ? "" : "call_",
                        (const char *)id);
}

void parsed_reply_start_call(parsed_reply *self, span name) {
    self->latest =
        (infer_piece){.kind = INFER_PIECE_CALL,
                      .call = self->started_calls,
                      .id = make_id(self, name),
                      .name = arena_copy(&self->memory, name.data, name.length, &self->failure)};
    self->started_calls++;
    add_piece(self, self->latest, SPAN(""));
    self->latest.kind = INFER_PIECE_ARGUMENTS;
}

void parsed_reply_add_arguments(parsed_reply *self, span text) {
    add_piece(self, self->latest, text);
}

void parsed_reply_propose_call(parsed_reply *self, span name, span arguments) {
    infer_tool_call call = {
        .name = arena_copy(&self->memory, name.data, name.length, &self->failure),
        .arguments = arena_copy(&self->memory, arguments.data, arguments.length, &self->failure)};
    if (!has_failed(self))
        buffer_append(&self->calls, &call, sizeof call);
}

size_t parsed_reply_proposals(const parsed_reply *self) {
    return self->calls.length / sizeof(infer_tool_call) - self->info.call_count;
}

void parsed_reply_drop_proposals(parsed_reply *self) {
    buffer_truncate(&self->calls, self->info.call_count * sizeof(infer_tool_call));
}

void parsed_reply_accept_proposals(parsed_reply *self, bool streamed) {
    for (; parsed_reply_proposals(self) > 0; self->info.call_count++) {
        infer_tool_call *call = (infer_tool_call *)self->calls.data + self->info.call_count;
        if (!streamed) {
            parsed_reply_start_call(self, (span){call->name, strlen(call->name)});
            parsed_reply_add_arguments(self, (span){call->arguments, strlen(call->arguments)});
        }
        call->id = self->latest.id;
    }
}

bool parsed_reply_publish(parsed_reply *self, infer_error *error) {
    if (has_failed(self))
        return FAIL(error, self->failure.status, "%s", self->failure.message);
    if (!buffer_check(&self->reasoning, error) || !buffer_check(&self->content, error) ||
        !buffer_check(&self->text, error) || !buffer_check(&self->calls, error) ||
        !buffer_check(&self->pieces, error) || !buffer_check(&self->piece_text, error))
        return false;
    infer_piece *pieces = (infer_piece *)self->pieces.data;
    self->info = (infer_reply_info){
        .piece_count = self->pieces.length / sizeof *pieces,
        .pieces = pieces,
        .reasoning = self->reasoning.data,
        .content = self->content.data,
        .reasoning_length = self->reasoning.length,
        .content_length = self->content.length,
        .call_count = self->info.call_count,
        .calls = (const infer_tool_call *)self->calls.data,
        .text = self->text.data,
        .text_length = self->text.length,
    };
    for (size_t i = 0, at = 0; i < self->info.piece_count; at += pieces[i++].text_length)
        pieces[i].text = self->piece_text.data + at;
    return true;
}

void parsed_reply_free(parsed_reply *self) {
    buffer_free(&self->reasoning);
    buffer_free(&self->content);
    buffer_free(&self->text);
    buffer_free(&self->calls);
    buffer_free(&self->pieces);
    buffer_free(&self->piece_text);
    arena_free(&self->memory);
}
