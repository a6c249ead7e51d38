#include "cli/serve/conversation.h"

#include <string.h>

/* Drops the first `length` bytes of `name` from the message, if `separator` follows them there. */
static void drop_name(infer_error *error, const char *name, size_t length, const char *separator) {
    if (strncmp(error->message, name, length) != 0)
        return;
    const char *rest = error->message + length;
    if (strncmp(rest, separator, strlen(separator)) == 0)
        error_set(error, error->status, "%s", rest + strlen(separator));
}

/* The client learns which field or template is at fault, but not where the server's files lie. */
bool conversation_encode(pipeline *run, const json *chat, arena *memory, token_list *prompt,
                         infer_error *error) {
    if (prompt_encode_chat(run, REQUEST_NAME, chat, memory, prompt, error))
        return true;
    const char *given = run->asked->chat_template, *slash = given ? strrchr(given, '/') : NULL;
    if (slash)
        drop_name(error, given, (size_t)(slash - given), "/");
    else if (!given)
        drop_name(error, run->folder, strlen(run->folder), "/");
    drop_name(error, REQUEST_NAME, strlen(REQUEST_NAME), ": ");
    return false;
}
