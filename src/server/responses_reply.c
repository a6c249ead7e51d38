/* A completion's output, as OpenAI's Responses API has it: an item for each block. */
#include <inttypes.h>

#include "base/numbers.h"
#include "frontend/format.h"
#include "server/completion.h"

#define EVENT_END "}\n\n"

/* For each kind of block: its item's type and the start of its id, and what its events are about.
 */
static const struct {
    const char *type, *id, *content;
} kinds[] = {
    [BLOCK_REASONING] = {"reasoning", "rs", "reasoning_text"},
    [BLOCK_TEXT] = {"message", "msg", "output_text"},
    [BLOCK_CALL] = {"function_call", "fc", "function_call_arguments"},
};

/* ---- Items ---- */

static void format_item_id(buffer *out, const completion *self, int index) {
    buffer_format(out, "\"%s_%016" PRIx64 "_%d\"",
                  kinds[self->choices->reply.blocks[index].kind].id, self->id, index);
}

static void format_text(buffer *out, const completion *self, const reply_block *block, bool done) {
    if (done)
        blocks_quote(out, &self->choices->reply, block);
    else
        buffer_append_text(out, "\"\"");
}

static void format_part(buffer *out, const completion *self, const reply_block *block, bool done) {
    buffer_format(out, "{\"type\":\"%s\",\"text\":", kinds[block->kind].content);
    format_text(out, self, block, done);
    buffer_append_text(out,
                       block->kind == BLOCK_TEXT ? ",\"annotations\":[],\"logprobs\":[]}" : "}");
}

static const char *item_status(const choice *c, int index) {
    const reply_block *block = &c->reply.blocks[index];
    bool whole = block->kind == BLOCK_CALL ? choice_has_call(c, block->id)
                                           : index + 1 < c->reply.count || !choice_was_cut(c);
    return whole ? "completed" : "incomplete";
}

static void format_item(buffer *out, const completion *self, int index, bool done) {
    const reply_block *block = &self->choices->reply.blocks[index];
    buffer_format(out, "{\"type\":\"%s\",\"status\":\"%s\",\"id\":", kinds[block->kind].type,
                  done ? item_status(self->choices, index) : "in_progress");
    format_item_id(out, self, index);
    if (block->kind == BLOCK_CALL) {
        buffer_append_text(out, ",\"call_id\":");
        format_json_string(out, block->id);
        buffer_append_text(out, ",\"name\":");
        format_json_string(out, block->name);
        buffer_append_text(out, ",\"arguments\":");
        format_text(out, self, block, done);
    } else {
        buffer_append_text(out, block->kind == BLOCK_TEXT ? ",\"role\":\"assistant\""
                                                          : ",\"summary\":[]");
        buffer_append_text(out, ",\"content\":[");
        if (done)
            format_part(out, self, block, true);
        buffer_append_text(out, "]");
    }
    buffer_append_text(out, "}");
}

/* ---- The response ---- */

static void format_settings(buffer *out, const json *request) {
    static const struct {
        const char *name, *otherwise;
    } repeated[] = {
        {"instructions", "null"},
        {"tools", "[]"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"reasoning", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
    };
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        const json *given = json_get(request, repeated[i].name);
        buffer_format(out, ",\"%s\":", repeated[i].name);
        if (json_is_set(given))
            format_json_tree(out, given);
        else
            buffer_append_text(out, repeated[i].otherwise);
    }
}

static const char *final_status(const completion *self) {
    return choice_was_cut(self->choices) ? "incomplete" : "completed";
}

static void format_usage(buffer *out, const completion *self) {
    token_usage usage = self->usage;
    buffer_format(out,
                  "{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu,"
                  "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
                  "\"output_tokens_details\":{\"reasoning_tokens\":%zu}",
                  usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached,
                  self->choices->reasoning_tokens);
    usage_format_drafts(out, usage);
}

static void format_response(buffer *out, const completion *self, bool done) {
    const infer_request_options *options = &self->request.options;
    buffer_format(out,
                  "{\"id\":\"resp_%016" PRIx64 "\",\"object\":\"response\",\"created_at\":%lld,",
                  self->id, (long long)self->created);
    buffer_format(out, "\"status\":\"%s\",\"error\":null,\"incomplete_details\":%s,\"model\":",
                  done ? final_status(self) : "in_progress",
                  done && choice_was_cut(self->choices) ? "{\"reason\":\"max_output_tokens\"}"
                                                        : "null");
    format_json_text(out, self->service->options.names.names[0]);
    buffer_format(out, ",\"store\":false,\"temperature\":%g,\"top_p\":%g", options->temperature,
                  options->top_p);
    buffer_append_text(out, self->request.settings);
    buffer_append_text(out, ",\"output\":[");
    for (int i = 0; done && i < self->choices->reply.count; i++) {
        buffer_append_text(out, i ? "," : "");
        format_item(out, self, i, true);
    }
    buffer_append_text(out, "],\"usage\":");
    if (done)
        format_usage(out, self);
    buffer_append_text(out, done ? "}" : "null}");
}

static void format_reply(buffer *out, completion *self) {
    format_response(out, self, true);
}

/* ---- Events ---- */

static void start_event(buffer *out, completion *self, const char *subject, const char *change) {
    const char *dot = *subject ? "." : "";
    buffer_format(out, "event: response.%s%s%s\n", subject, dot, change);
    buffer_format(out, "data: {\"type\":\"response.%s%s%s\",\"sequence_number\":%d", subject, dot,
                  change, self->events++);
}

static void response_event(buffer *out, completion *self, const char *change, bool done) {
    start_event(out, self, "", change);
    buffer_append_text(out, ",\"response\":");
    format_response(out, self, done);
    buffer_append_text(out, EVENT_END);
}

static void item_event(buffer *out, completion *self, int index, bool done) {
    start_event(out, self, "output_item", done ? "done" : "added");
    buffer_format(out, ",\"output_index\":%d,\"item\":", index);
    format_item(out, self, index, done);
    buffer_append_text(out, EVENT_END);
}

static void format_place(buffer *out, const completion *self, const block_update *at) {
    buffer_format(out, ",\"output_index\":%d,\"item_id\":", at->index);
    format_item_id(out, self, at->index);
    buffer_append_text(out, at->block->kind == BLOCK_CALL ? "" : ",\"content_index\":0");
}

/* A call has no parts. */
static void part_event(buffer *out, completion *self, const block_update *at, bool done) {
    if (at->block->kind == BLOCK_CALL)
        return;
    start_event(out, self, "content_part", done ? "done" : "added");
    format_place(out, self, at);
    buffer_append_text(out, ",\"part\":");
    format_part(out, self, at->block, done);
    buffer_append_text(out, EVENT_END);
}

static void text_event(buffer *out, completion *self, const block_update *at, bool done) {
    const reply_block *block = at->block;
    start_event(out, self, kinds[block->kind].content, done ? "done" : "delta");
    format_place(out, self, at);
    buffer_append_text(out, block->kind == BLOCK_TEXT ? ",\"logprobs\":[]" : "");
    if (done) {
        buffer_append_text(out, block->kind == BLOCK_CALL ? ",\"arguments\":" : ",\"text\":");
        format_text(out, self, block, true);
    } else {
        buffer_append_text(out, ",\"delta\":");
        json_quote(out, at->text, at->length);
    }
    buffer_append_text(out, EVENT_END);
}

static void format_events(buffer *out, completion *self) {
    bool finished = self->unfinished == 0;
    if (self->events == 0) {
        response_event(out, self, "created", false);
        response_event(out, self, "in_progress", false);
    }
    for (block_update at; blocks_next_update(&self->choices->reply, finished, &at);) {
        if (at.starts) {
            item_event(out, self, at.index, false);
            part_event(out, self, &at, false);
        }
        if (at.length > 0)
            text_event(out, self, &at, false);
        if (at.ends) {
            text_event(out, self, &at, true);
            part_event(out, self, &at, true);
            item_event(out, self, at.index, true);
        }
    }
    if (finished)
        response_event(out, self, final_status(self), true);
}

/* The event's own type has the message at the top, and the SDKs raise only for an "error". */
static void format_failure(buffer *out, completion *self, const api_error *why) {
    buffer_format(out, "event: error\ndata: {\"type\":\"error\",\"sequence_number\":%d,",
                  self->events++);
    api_error_format_details(out, why);
    buffer_append_text(out, ",");
    api_error_format_member(out, why);
    buffer_append_text(out, EVENT_END);
}

const http_api RESPONSES_API = {
    .endpoint = ENDPOINT_RESPONSES,
    .translate = responses_translate,
    .aliases = (const field_alias[]){{"messages", "input"},
                                     {"max_completion_tokens", "max_output_tokens"},
                                     {"reasoning_effort", "reasoning.effort"},
                                     {"response_format", "text.format"},
                                     {"response_format.type", "text.format.type"},
                                     {"response_format.json_schema.schema", "text.format.schema"},
                                     {0}},
    .format_settings = format_settings,
    .format_reply = format_reply,
    .format_events = format_events,
    .format_failure = format_failure,
    .format_error = api_error_format,
};
