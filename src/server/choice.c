#include "server/choice.h"

#include <string.h>

bool choice_open(choice *self, const completion_request *request, const request_prompt *prompt,
                 const infer_tokenizer *tokenizer, infer_error *error) {
    self->prompt = prompt;
    self->logprobs = (logprob_lists){tokenizer, .is_chat = request->is_chat};
    return !request->is_chat || infer_reply_open(request->markup, &self->parser, error) == INFER_OK;
}

/* ---- A chat's reply ---- */

static bool add_piece(choice *self, const infer_piece *piece, arena *memory, infer_error *error) {
    static const block_kind kinds[] = {[INFER_PIECE_REASONING] = BLOCK_REASONING,
                                       [INFER_PIECE_CONTENT] = BLOCK_TEXT,
                                       [INFER_PIECE_CALL] = BLOCK_CALL,
                                       [INFER_PIECE_ARGUMENTS] = BLOCK_CALL};
    return (piece->kind != INFER_PIECE_CALL ||
            blocks_add_call(&self->reply, piece->id, piece->name, memory, error)) &&
           blocks_add_text(&self->reply, kinds[piece->kind], piece->text, piece->text_length,
                           memory, error);
}

/* Unlike the pieces, this leaves out any call that came to nothing. */
static bool add_whole(choice *self, const infer_reply_info *parsed, arena *memory,
                      infer_error *error) {
    block_list *reply = &self->reply;
    bool ok =
        blocks_add_text(reply, BLOCK_REASONING, parsed->reasoning, parsed->reasoning_length, memory,
                        error) &&
        blocks_add_text(reply, BLOCK_TEXT, parsed->content, parsed->content_length, memory, error);
    for (size_t i = 0; ok && i < parsed->call_count; i++) {
        const infer_tool_call *call = &parsed->calls[i];
        ok = blocks_add_call(reply, call->id, call->name, memory, error) &&
             blocks_add_text(reply, BLOCK_CALL, call->arguments, strlen(call->arguments), memory,
                             error);
    }
    return ok;
}

static bool parse(choice *self, bool streamed, const infer_output *output, arena *memory,
                  infer_error *error) {
    if (infer_reply_add(self->parser, output, error) != INFER_OK)
        return false;
    const infer_reply_info *parsed = infer_reply_describe(self->parser);
    for (size_t i = 0; i < parsed->piece_count; i++) {
        if (parsed->pieces[i].kind == INFER_PIECE_REASONING)
            self->reasoning_tokens = self->outputs;
        if (streamed && !add_piece(self, &parsed->pieces[i], memory, error))
            return false;
    }
    if (streamed)
        return true;
    self->held_bytes = self->finish == INFER_FINISH_NONE ? parsed->text_length : 0;
    return self->finish == INFER_FINISH_NONE || add_whole(self, parsed, memory, error);
}

size_t choice_call_count(const choice *self) {
    return self->parser ? infer_reply_describe(self->parser)->call_count : 0;
}

bool choice_has_call(const choice *self, const char *id) {
    const infer_reply_info *parsed = infer_reply_describe(self->parser);
    for (size_t i = 0; i < parsed->call_count; i++)
        if (strcmp(parsed->calls[i].id, id) == 0)
            return true;
    return false;
}

/* ---- Any reply ---- */

static bool echo_prompt(choice *self, const completion_request *request, arena *memory,
                        infer_error *error) {
    if (request->options.logprobs >= 0)
        logprobs_add_prompt(&self->logprobs, &self->scores, request->options.logprobs);
    return blocks_add_text(&self->reply, BLOCK_TEXT, self->prompt->text, self->prompt->text_length,
                           memory, error);
}

bool choice_add(choice *self, const completion_request *request, const infer_output *output,
                arena *memory, infer_error *error) {
    if (self->outputs++ == 0 && request->echoes && !echo_prompt(self, request, memory, error))
        return false;
    self->last_seconds = output->seconds;
    self->draft_tokens = output->draft_tokens;
    self->accepted_tokens = output->accepted_tokens;
    self->finish = output->finish;
    self->stop = output->stop;
    if (request->options.logprobs >= 0 && output->token >= 0)
        logprobs_add(&self->logprobs, (infer_choice){output->token, output->logprob},
                     output->likeliest, output->likeliest_count);
    if (self->parser)
        return parse(self, request->streamed, output, memory, error);
    return blocks_add_text(&self->reply, BLOCK_TEXT, output->text, output->text_length, memory,
                           error);
}

size_t choice_unsent_bytes(const choice *self) {
    return self->held_bytes + self->reply.text.length - self->reply.sent +
           logprobs_bytes(&self->logprobs);
}

void choice_close(choice *self) {
    infer_reply_close(self->parser);
    logprobs_free(&self->logprobs);
    buffer_free(&self->reply.text);
}
