/* The prompt of a command, as token ids. */
#pragma once

#include "cli/loader.h"

/* ---- From the command line. The ids last as long as the loader ---- */

/* How many of --prompt, --tokens, --messages and --prompts were given. */
int prompt_count_sources(const settings *args);

/* Fails at once if the settings name two prompts, or none while nothing is piped in. */
bool prompt_check_source(const settings *args, infer_error *error);

/* Takes --tokens, --prompt or piped text as it stands, and checks it against the model, which must
 * be open. */
bool prompt_read(loader *llm, token_list *prompt, infer_error *error);

/* The same for --messages, or for text as prompt_encode_turn takes it. */
bool prompt_read_turn(loader *llm, token_list *prompt, infer_error *error);

/* Takes --messages. It needs no model. */
bool prompt_read_messages(loader *llm, token_list *prompt, infer_error *error);

/* ---- Encoding. These open the tokenizer and the template when they first need them ---- */

/* `request` is what infer_chat_tokenize takes. */
bool prompt_encode_chat(loader *llm, const char *name, const json *request, arena *memory,
                        token_list *prompt, infer_error *error);

/* A user's turn; or plain text, with --raw or when the model has no template. `fields` is NULL, or
 * an object with the other fields of a chat request. */
bool prompt_encode_turn(loader *llm, const char *text, size_t length, const json *fields,
                        arena *memory, token_list *prompt, infer_error *error);

/* ---- Token ids ---- */

/* Fails at an id that the model lacks. */
bool prompt_check_ids(const loader *llm, token_list prompt, infer_error *error);

/* Fills `ids` with ids below `vocab_size` that depend only on `*state`, which moves on. */
void make_up_tokens(int32_t *ids, size_t count, int vocab_size, uint64_t *state);

/* Runs the prompt through the engine, and makes no new token. */
bool prompt_score(const loader *llm, token_list prompt, infer_logits_reader *read, void *user,
                  infer_error *error);
