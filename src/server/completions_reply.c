/* A completion's output, as OpenAI's completions and chat completions have it. */
#include <inttypes.h>

#include "frontend/format.h"
#include "server/completion.h"

#define EVENT_START "data: "
#define EVENT_END "\n\n"

/* What has not been sent of a choice, by kind of block. Calls are the items of a JSON list. */
typedef struct {
    buffer reasoning, text, calls;
} message_parts;

/* A stream names a call once, and then adds to its arguments. */
static void format_call(buffer *out, const block_update *at, bool streamed) {
    buffer_append_text(out, out->length ? ",{" : "{");
    if (streamed)
        buffer_format(out, "\"index\":%d,", at->block->call);
    if (at->starts) {
        buffer_append_text(out, "\"id\":");
        format_json_string(out, at->block->id);
        buffer_append_text(out, ",\"type\":\"function\",\"function\":{\"name\":");
        format_json_string(out, at->block->name);
    }
    buffer_append_text(out, at->starts ? ",\"arguments\":" : "\"function\":{\"arguments\":");
    json_quote(out, at->text, at->length);
    buffer_append_text(out, "}}");
}

static message_parts take_parts(choice *c, bool streamed) {
    message_parts parts = {0};
    for (block_update at; blocks_next_update(&c->reply, c->finish != INFER_FINISH_NONE, &at);) {
        if (at.block->kind != BLOCK_CALL)
            buffer_append(at.block->kind == BLOCK_TEXT ? &parts.text : &parts.reasoning, at.text,
                          at.length);
        else if (at.starts || at.length > 0)
            format_call(&parts.calls, &at, streamed);
    }
    return parts;
}

static void format_text(buffer *out, const buffer *text) {
    json_quote(out, text->length ? text->data : "", text->length);
}

static void format_message(buffer *out, const message_parts *parts, bool streamed, bool has_role) {
    buffer_append_text(out, streamed ? "\"delta\":{" : "\"message\":{");
    if (has_role)
        buffer_append_text(out, "\"role\":\"assistant\",");
    buffer_append_text(out, "\"content\":");
    if (parts->text.length == 0 && parts->calls.length > 0)
        buffer_append_text(out, "null");
    else
        format_text(out, &parts->text);
    if (!streamed)
        buffer_append_text(out, ",\"refusal\":null");
    if (parts->reasoning.length > 0) {
        buffer_append_text(out, ",\"reasoning_content\":");
        format_text(out, &parts->reasoning);
    }
    if (parts->calls.length > 0)
        buffer_format(out, ",\"tool_calls\":[%s]", parts->calls.data);
    buffer_append_text(out, "}");
}

static void flush_reply(buffer *out, const completion_request *request, choice *c) {
    message_parts parts = take_parts(c, request->streamed);
    if (request->is_chat) {
        format_message(out, &parts, request->streamed, !c->role_sent);
    } else {
        buffer_append_text(out, "\"text\":");
        format_text(out, &parts.text);
    }
    out->out_of_memory |=
        parts.reasoning.out_of_memory || parts.text.out_of_memory || parts.calls.out_of_memory;
    buffer_free(&parts.reasoning);
    buffer_free(&parts.text);
    buffer_free(&parts.calls);
}

static const char *finish_reason(const choice *c) {
    if (c->finish == INFER_FINISH_NONE)
        return NULL;
    if (choice_was_cut(c))
        return "length";
    return choice_call_count(c) > 0 ? "tool_calls" : "stop";
}

/* vLLM has them in each choice of a completion, and beside the choices of a chat. */
static void format_prompt_scores(buffer *out, const completion *self, const choice *c) {
    if (self->request.prompt_logprobs < 0)
        return;
    buffer_append_text(out, "\"prompt_logprobs\":");
    prompt_scores_format(out, &c->scores, self->request.prompt_logprobs,
                         self->service->options.encoder.tokenizer);
    buffer_append_text(out, ",");
}

static void flush_choice(buffer *out, const completion *self, choice *c) {
    buffer_format(out, "{\"index\":%td,", c - self->choices);
    if (!self->request.is_chat)
        format_prompt_scores(out, self, c);
    flush_reply(out, &self->request, c);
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
    format_json_text(out, self->service->options.names.names[0]);
    buffer_append_text(out, ",");
    if (request->is_chat)
        format_prompt_scores(out, self, self->choices);
    buffer_append_text(out, "\"choices\":[");
}

/* From the end of that list. */
static void format_usage(buffer *out, token_usage usage) {
    buffer_format(out,
                  "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu},"
                  "\"completion_tokens_details\":{\"accepted_prediction_tokens\":%zu,"
                  "\"rejected_prediction_tokens\":%zu}",
                  usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached,
                  usage.accepted, usage.drafts - usage.accepted);
    usage_format_drafts(out, usage);
    buffer_append_text(out, "}");
}

static void format_reply(buffer *out, completion *self) {
    format_head(out, self);
    for (int i = 0; i < self->count; i++) {
        buffer_append_text(out, i ? "," : "");
        flush_choice(out, self, &self->choices[i]);
    }
    format_usage(out, self->usage);
}

static bool has_unsent(const choice *c) {
    return c->outputs > 0 && !c->finish_sent &&
           (!c->role_sent || c->finish != INFER_FINISH_NONE || blocks_have_unsent(&c->reply) ||
            logprobs_bytes(&c->logprobs) > 0);
}

static void format_events(buffer *out, completion *self) {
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

static void format_failure(buffer *out, completion *self, const api_error *why) {
    (void)self;
    buffer_append_text(out, EVENT_START);
    api_error_format(out, why);
    buffer_append_text(out, EVENT_END);
}

const http_api COMPLETIONS_API = {
    .endpoint = ENDPOINT_COMPLETIONS,
    .format_reply = format_reply,
    .format_events = format_events,
    .format_failure = format_failure,
    .format_error = api_error_format,
};

const http_api CHAT_API = {
    .endpoint = ENDPOINT_CHAT,
    .format_reply = format_reply,
    .format_events = format_events,
    .format_failure = format_failure,
    .format_error = api_error_format,
};
