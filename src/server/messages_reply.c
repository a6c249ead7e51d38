/* A completion's output, as Anthropic's Messages API has it. */
#include <inttypes.h>

#include "frontend/format.h"
#include "server/completion.h"

#define EVENT_END "}\n\n"

/* For each kind of block: its type, and the type and the key of its deltas. */
static const struct {
    const char *type, *delta, *key;
} kinds[] = {
    [BLOCK_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [BLOCK_TEXT] = {"text", "text_delta", "text"},
    [BLOCK_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* ---- The message ---- */

/* Clients send back only thinking that has a signature. Nothing checks it here. */
static void format_signature(buffer *out, const completion *self) {
    buffer_format(out, ",\"signature\":\"%016" PRIx64 "\"", self->id);
}

static void format_block(buffer *out, const completion *self, const reply_block *block,
                         bool whole) {
    const block_list *reply = &self->choices->reply;
    buffer_format(out, "{\"type\":\"%s\"", kinds[block->kind].type);
    if (block->kind == BLOCK_CALL) {
        buffer_append_text(out, ",\"id\":");
        format_json_string(out, block->id);
        buffer_append_text(out, ",\"name\":");
        format_json_string(out, block->name);
        buffer_append_text(out, whole ? ",\"input\":" : ",\"input\":{}");
        if (whole)
            buffer_append(out, reply->text.data + block->first, block->end - block->first);
    } else {
        buffer_format(out, ",\"%s\":%s", kinds[block->kind].key, whole ? "" : "\"\"");
        if (whole)
            blocks_quote(out, reply, block);
    }
    if (block->kind == BLOCK_REASONING && whole)
        format_signature(out, self);
    else if (block->kind == BLOCK_REASONING)
        buffer_append_text(out, ",\"signature\":\"\"");
    buffer_append_text(out, "}");
}

static const char *stop_reason(const choice *c) {
    if (choice_was_cut(c))
        return c->finish == INFER_FINISH_LENGTH ? "max_tokens" : "model_context_window_exceeded";
    if (choice_call_count(c) > 0)
        return "tool_use";
    return c->stop ? "stop_sequence" : "end_turn";
}

static void format_ending(buffer *out, const choice *c) {
    buffer_format(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", stop_reason(c));
    format_json_string(out, choice_call_count(c) > 0 ? NULL : c->stop);
}

/* Cached tokens are counted apart from the other input. */
static void format_usage(buffer *out, token_usage usage) {
    buffer_format(out,
                  ",\"usage\":{\"input_tokens\":%zu,\"cache_creation_input_tokens\":0,"
                  "\"cache_read_input_tokens\":%zu,\"output_tokens\":%zu",
                  usage.prompt - usage.cached, usage.cached, usage.completion);
    usage_format_drafts(out, usage);
}

/* Up to the start of its content. */
static void format_head(buffer *out, const completion *self) {
    buffer_format(out, "{\"id\":\"msg_%016" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\"",
                  self->id);
    buffer_append_text(out, ",\"model\":");
    format_json_text(out, self->service->options.names.names[0]);
    format_usage(out, self->usage);
    buffer_append_text(out, ",\"content\":[");
}

static void format_reply(buffer *out, completion *self) {
    const choice *c = self->choices;
    format_head(out, self);
    for (int i = 0; i < c->reply.count; i++) {
        buffer_append_text(out, i ? "," : "");
        format_block(out, self, &c->reply.blocks[i], true);
    }
    buffer_append_text(out, "],");
    format_ending(out, c);
    buffer_append_text(out, "}");
}

/* ---- Events ---- */

static void start_event(buffer *out, completion *self, const char *type) {
    buffer_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
    self->events++;
}

static void start_delta(buffer *out, completion *self, int index, const char *type) {
    start_event(out, self, "content_block_delta");
    buffer_format(out, ",\"index\":%d,\"delta\":{\"type\":\"%s\"", index, type);
}

static void format_update(buffer *out, completion *self, const block_update *at) {
    block_kind kind = at->block->kind;
    if (at->starts) {
        start_event(out, self, "content_block_start");
        buffer_format(out, ",\"index\":%d,\"content_block\":", at->index);
        format_block(out, self, at->block, false);
        buffer_append_text(out, EVENT_END);
    }
    if (at->length > 0) {
        start_delta(out, self, at->index, kinds[kind].delta);
        buffer_format(out, ",\"%s\":", kinds[kind].key);
        json_quote(out, at->text, at->length);
        buffer_append_text(out, "}" EVENT_END);
    }
    if (at->ends && kind == BLOCK_REASONING) {
        start_delta(out, self, at->index, "signature_delta");
        format_signature(out, self);
        buffer_append_text(out, "}" EVENT_END);
    }
    if (at->ends) {
        start_event(out, self, "content_block_stop");
        buffer_format(out, ",\"index\":%d" EVENT_END, at->index);
    }
}

/* The first event has the usage, which is known only with the first token. */
static void format_events(buffer *out, completion *self) {
    bool finished = self->unfinished == 0;
    if (self->started && self->events == 0) {
        start_event(out, self, "message_start");
        buffer_append_text(out, ",\"message\":");
        format_head(out, self);
        buffer_append_text(out, "],\"stop_reason\":null,\"stop_sequence\":null}" EVENT_END);
    }
    for (block_update at; blocks_next_update(&self->choices->reply, finished, &at);)
        format_update(out, self, &at);
    if (!finished)
        return;
    start_event(out, self, "message_delta");
    format_usage(out, self->usage);
    buffer_append_text(out, ",\"delta\":{");
    format_ending(out, self->choices);
    buffer_append_text(out, "}" EVENT_END);
    start_event(out, self, "message_stop");
    buffer_append_text(out, EVENT_END);
}

/* ---- Errors ---- */

static const char *error_type(http_status status) {
    switch (status) {
    case HTTP_UNAUTHORIZED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_TOO_LARGE:
        return "request_too_large";
    case HTTP_TOO_MANY:
        return "rate_limit_error";
    default:
        return status < HTTP_SERVER_ERROR ? "invalid_request_error" : "api_error";
    }
}

static void format_error(buffer *out, const api_error *why) {
    buffer_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":",
                  error_type(api_error_status(why)));
    format_json_text(out, why->error.message);
    if (why->code)
        buffer_format(out, ",\"details\":{\"error_code\":\"%s\"}", why->code);
    buffer_append_text(out, "}}");
}

static void format_failure(buffer *out, completion *self, const api_error *why) {
    (void)self;
    buffer_append_text(out, "event: error\ndata: ");
    format_error(out, why);
    buffer_append_text(out, "\n\n");
}

const http_api MESSAGES_API = {
    .endpoint = ENDPOINT_MESSAGES,
    .translate = messages_translate,
    .aliases =
        (const field_alias[]){{"stop", "stop_sequences"},
                              {"reasoning_effort", "output_config.effort"},
                              {"response_format", "output_config.format"},
                              {"response_format.json_schema.schema", "output_config.format.schema"},
                              {0}},
    .format_reply = format_reply,
    .format_events = format_events,
    .format_failure = format_failure,
    .format_error = format_error,
};
