/* A conversation, with a person at a terminal or with the lines of a pipe. */
#pragma once

#include "cli/loader.h"

typedef struct {
    loader *llm;
    const settings *given; /* on the command line */
    settings args;         /* the same, as /set has changed them; the loader points here */
    infer_request_options defaults;
    arena memory; /* of the messages */
    json *messages;
    uint32_t count;
    size_t refusals; /* of messages and commands */
    bool ended;
} conversation;

/* It takes a loader whose plan is open, and chats until the input ends. With a pipe, a line that
 * was refused fails the call at the end. */
bool chat_run(loader *llm, infer_error *error);

/* chat_commands.c. A command that is refused gets a note, and returns false. */
bool chat_is_command(const char *line);
bool chat_run_command(conversation *chat, const char *line);
