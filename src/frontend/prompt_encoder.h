/* Text and conversations as token ids, for the command and the server. */
#pragma once

#include "base/json.h"

typedef struct {
    const int32_t *ids;
    size_t count;
    bool is_chat;       /* a chat template made it */
    bool continues;     /* and it ends inside its last message */
    const json *fields; /* as encode_chat was given them */
} token_list;

typedef struct {
    const infer_tokenizer *tokenizer;
    const infer_chat *chat;
    const char *system;             /* for a conversation that has no system message; or NULL */
    const json *template_variables; /* for those that a request does not set; or NULL */
    bool allow_ignored; /* a template with no use for tools or messages gets only a warning */
    infer_callbacks callbacks;
} prompt_encoder;

bool encode_text(const prompt_encoder *self, const char *text, size_t length, arena *memory,
                 token_list *prompt, infer_error *error);
/* Without the tokens, such as BOS, that the tokenizer adds. */
bool encode_bare_text(const prompt_encoder *self, const char *text, size_t length, arena *memory,
                      token_list *prompt, infer_error *error);

/* `messages` replaces any in `fields`, the rest of the request, which may be NULL. */
bool encode_chat(const prompt_encoder *self, const char *name, const json *messages,
                 const json *fields, arena *memory, token_list *prompt, infer_error *error);

/* Makes the markup of the replies to a chat's prompt, from the fields of its request, and puts
 * it in `options`. It takes over their constraint, as the format of the content. */
bool markup_for_chat(const prompt_encoder *self, token_list prompt, infer_request_options *options,
                     infer_markup **markup, infer_error *error);

enum { MESSAGE_MEMBERS = 2 };

/* One message of a conversation. It fills `members`, and borrows those and both strings. */
json chat_message(json members[MESSAGE_MEMBERS], const char *role, const char *text, size_t length);

/* Whether its first token is one that the tokenizer puts before every text. */
bool prompt_starts_with_bos(const infer_tokenizer *tokenizer, token_list prompt);
