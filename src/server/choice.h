/* One reply to one prompt: from its sequence's outputs to blocks. */
#pragma once

#include "server/blocks.h"
#include "server/logprobs.h"
#include "server/protocol.h"

typedef struct {
    const request_prompt *prompt;
    infer_request *sequence;
    prompt_scores scores; /* `rows` is NULL unless they are wanted */
    infer_reply *parser;  /* of a chat */
    size_t held_bytes;    /* that it has, and `reply` does not yet */
    size_t outputs, reasoning_tokens, draft_tokens, accepted_tokens;
    double last_seconds; /* of the last output */
    infer_finish finish;
    const char *stop; /* the string that ended it, or NULL */

    block_list reply;
    logprob_lists logprobs; /* those that have not been sent */
    bool role_sent, finish_sent;
} choice;

/* Start from a zeroed choice, and close it even if this fails. */
bool choice_open(choice *self, const completion_request *request, const request_prompt *prompt,
                 const infer_tokenizer *tokenizer, infer_error *error);
bool choice_add(choice *self, const completion_request *request, const infer_output *output,
                arena *memory, infer_error *error);

size_t choice_unsent_bytes(const choice *self);

/* A stream may have started a call that came to nothing. These count only whole ones. */
size_t choice_call_count(const choice *self);
bool choice_has_call(const choice *self, const char *id);

static inline bool choice_was_cut(const choice *self) {
    return self->finish == INFER_FINISH_LENGTH || self->finish == INFER_FINISH_CONTEXT;
}

/* Its sequence is its owner's to close. */
void choice_close(choice *self);
