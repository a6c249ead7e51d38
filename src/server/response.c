#include "server/response.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "frontend/format.h"

#define EVENT_START "data: "
#define EVENT_END "\n\n"

static void flush_text(buffer *out, buffer *text) {
    json_quote(out, text->data, text->length);
    buffer_truncate(text, 0);
}

static size_t count_calls(const choice *c) {
    return c->reply ? infer_reply_describe(c->reply)->call_count : 0;
}

static void flush_calls(buffer *out, const completion *self, choice *c) {
    if (self->request.streamed)
        buffer_format(out, "[%s]", c->calls.data);
    else
        format_tool_calls(out, infer_reply_describe(c->reply)->calls, count_calls(c));
    buffer_truncate(&c->calls, 0);
}

static void flush_message(buffer *out, const completion *self, choice *c) {
    bool has_calls = self->request.streamed ? c->calls.length > 0 : count_calls(c) > 0;
    buffer_append_text(out, self->request.streamed ? "\"delta\":{" : "\"message\":{");
    if (!c->role_sent)
        buffer_append_text(out, "\"role\":\"assistant\",");
    buffer_append_text(out, "\"content\":");
    if (c->content.length == 0 && has_calls)
        buffer_append_text(out, "null");
    else
        flush_text(out, &c->content);
    if (!self->request.streamed)
        buffer_append_text(out, ",\"refusal\":null");
    if (c->reasoning.length > 0) {
        buffer_append_text(out, ",\"reasoning_content\":");
        flush_text(out, &c->reasoning);
    }
    if (has_calls) {
        buffer_append_text(out, ",\"tool_calls\":");
        flush_calls(out, self, c);
    }
    buffer_append_text(out, "}");
}

static const char *finish_reason(const choice *c) {
    if (c->finish == INFER_FINISH_NONE)
        return NULL;
    if (c->finish == INFER_FINISH_LENGTH || c->finish == INFER_FINISH_CONTEXT)
        return "length";
    return count_calls(c) > 0 ? "tool_calls" : "stop";
}

static void flush_choice(buffer *out, const completion *self, choice *c) {
    buffer_format(out, "{\"index\":%td,", c - self->choices);
    if (self->request.is_chat) {
        flush_message(out, self, c);
    } else {
        buffer_append_text(out, "\"text\":");
        flush_text(out, &c->content);
    }
    buffer_append_text(out, ",\"logprobs\":");
    if (self->request.options.logprobs >= 0)
        logprobs_flush(out, &c->logprobs);
    else
        buffer_append_text(out, "null");
    buffer_append_text(out, ",\"finish_reason\":");
    format_json_text(out, finish_reason(c));
    buffer_append_text(out, "}");
    c->role_sent = true;
    c->finish_sent = c->finish != INFER_FINISH_NONE;
}

/* Up to the start of the list of choices. */
static void format_head(buffer *out, const completion *self) {
    const completion_request *request = &self->request;
    const char *chat_object = request->streamed ? "chat.completion.chunk" : "chat.completion";
    buffer_format(out, "{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%lld,",
                  request->is_chat ? "chatcmpl" : "cmpl", self->id,
                  request->is_chat ? chat_object : "text_completion", (long long)self->created);
    buffer_append_text(out, "\"model\":");
    format_json_text(out, self->service->options.model_name);
    buffer_append_text(out, ",\"choices\":[");
}

/* From the end of that list. */
static void format_usage(buffer *out, token_usage usage) {
    buffer_format(out,
                  "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu}}}",
                  usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached);
}

void response_format(buffer *out, completion *self) {
    format_head(out, self);
    for (int i = 0; i < self->count; i++) {
        buffer_append_text(out, i ? "," : "");
        flush_choice(out, self, &self->choices[i]);
    }
    format_usage(out, self->usage);
}

static bool has_unsent(const choice *c) {
    return c->started && !c->finish_sent &&
           (!c->role_sent || c->finish != INFER_FINISH_NONE || choice_unsent_bytes(c) > 0);
}

void response_format_events(buffer *out, completion *self) {
    for (choice *c = self->choices; c < self->choices + self->count; c++) {
        if (!has_unsent(c))
            continue;
        buffer_append_text(out, EVENT_START);
        format_head(out, self);
        flush_choice(out, self, c);
        buffer_append_text(out, self->request.streams_usage ? "],\"usage\":null}" : "]}");
        buffer_append_text(out, EVENT_END);
    }
    if (self->unfinished > 0)
        return;
    if (self->request.streams_usage) {
        buffer_append_text(out, EVENT_START);
        format_head(out, self);
        format_usage(out, self->usage);
        buffer_append_text(out, EVENT_END);
    }
    buffer_append_text(out, EVENT_START "[DONE]" EVENT_END);
}

void response_format_failure(buffer *out, const api_error *why) {
    buffer_append_text(out, EVENT_START);
    api_error_format(out, why);
    buffer_append_text(out, EVENT_END);
}
