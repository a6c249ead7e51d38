/* The public functions for a chat's markup and its parsed replies. */
#include <stdlib.h>

#include "engine/api.h"
#include "markup/reply_parser.h"

static const infer_markup_options PLAIN_MARKUP = {.size = sizeof PLAIN_MARKUP};

void infer_markup_options_init(infer_markup_options *options, size_t size) {
    sized_init(options, size, &PLAIN_MARKUP);
}

infer_status infer_markup_create(const infer_chat *open_chat, const infer_tokenizer *open_tokenizer,
                                 const infer_markup_options *options, infer_markup **made,
                                 infer_error *error) {
    infer_markup_options own = PLAIN_MARKUP;
    *made = NULL;
    if (!open_chat)
        return status_of(FAIL(error, INFER_ERROR_ARGUMENT, "the model has no chat template"),
                         error);
    if (sized_read(&own, options, error))
        *made = markup_create(open_chat, open_tokenizer, &own, error);
    return status_of(*made, error);
}

void infer_markup_close(infer_markup *rules) {
    markup_close(rules);
}

infer_status infer_reply_open(const infer_markup *rules, infer_reply **reply, infer_error *error) {
    *reply = malloc(sizeof **reply);
    if (!*reply)
        return status_of(FAIL_MEMORY(error), error);
    if (reply_parser_init(*reply, rules, error))
        return INFER_OK;
    infer_reply_close(*reply);
    *reply = NULL;
    return error->status;
}

infer_status infer_reply_add(infer_reply *reply, const infer_output *output, infer_error *error) {
    return status_of(reply_parser_add(reply, output, error), error);
}

const infer_reply_info *infer_reply_describe(const infer_reply *reply) {
    return &reply->out.info;
}

void infer_reply_close(infer_reply *reply) {
    if (reply)
        reply_parser_free(reply);
    free(reply);
}
