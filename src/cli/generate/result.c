#include "cli/generate/result.h"

#include <stdio.h>

#include "base/json.h"
#include "cli/console.h"
#include "cli/prompt.h"
#include "cli/values.h"
#include "frontend/format.h"
#include "frontend/request_json.h"

enum { INTERRUPT_POLL_MS = 50 };

static bool format_choice(const loader *llm, infer_choice choice, buffer *out, infer_error *error) {
    buffer_format(out, "{\"token\": %d, \"logprob\": %.9g", choice.token, choice.logprob);
    if (!llm->tokenizer)
        return true;
    char *text;
    size_t length;
    if (infer_detokenize(llm->tokenizer, &choice.token, 1, &text, &length, error) != INFER_OK)
        return false;
    buffer_append_text(out, ", \"text\": ");
    json_quote(out, text, length);
    infer_free(text);
    return true;
}

static bool format_logprobs(const loader *llm, const infer_output *output, buffer *out,
                            infer_error *error) {
    buffer_append_text(out, out->length ? ", " : "");
    if (!format_choice(llm, (infer_choice){output->token, output->logprob}, out, error))
        return false;
    buffer_append_text(out, ", \"top\": [");
    for (int i = 0; i < output->likeliest_count; i++) {
        buffer_append_text(out, i ? ", " : "");
        if (!format_choice(llm, output->likeliest[i], out, error))
            return false;
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]}");
    return true;
}

bool result_prepare(request_result *self, const loader *llm, token_list prompt,
                    infer_request_options *options, infer_error *error) {
    self->has_logprobs = options->logprobs >= 0;
    if (!prompt.is_chat)
        return true;
    self->content_only = request_shows_only_content(options, prompt);
    return markup_for_chat(&llm->encoder, prompt, options, &self->markup, error) &&
           infer_reply_open(self->markup, &self->parsed, error) == INFER_OK;
}

/* A chat's text keeps its special tags, which set the reasoning and the calls apart. */
static bool append_text(request_result *self, const infer_output *output, infer_error *error) {
    if (!self->parsed) {
        buffer_append(&self->text, output->text, output->text_length);
        return true;
    }
    if (infer_reply_add(self->parsed, output, error) != INFER_OK)
        return false;
    const infer_reply_info *reply = infer_reply_describe(self->parsed);
    size_t known = self->text.length;
    if (self->content_only)
        buffer_append(&self->text, reply->content + known, reply->content_length - known);
    else
        buffer_append(&self->text, reply->text + known, reply->text_length - known);
    return true;
}

static bool append_output(request_result *self, const loader *llm, const infer_output *output,
                          infer_error *error) {
    self->finish = output->finish;
    self->cached_tokens = output->cached_tokens;
    self->draft_tokens = output->draft_tokens;
    self->accepted_tokens = output->accepted_tokens;
    if (!append_text(self, output, error))
        return false;
    if (output->token < 0)
        return true;
    buffer_append(&self->ids, &output->token, sizeof output->token);
    self->count++;
    return !self->has_logprobs || format_logprobs(llm, output, &self->logprobs, error);
}

static bool stream(const request_result *self, const loader *llm, const infer_output *output,
                   size_t shown, infer_error *error) {
    if (llm->tokenizer)
        console_write(self->text.data + shown, self->text.length - shown);
    else if (output->token >= 0)
        printf("%s%d", self->count > 1 ? "," : "", output->token);
    return console_flush(error);
}

bool result_collect(request_result *self, const loader *llm, infer_request *request, bool streamed,
                    infer_error *error) {
    self->prompt_tokens = infer_request_prompt_tokens(request);
    while (self->finish == INFER_FINISH_NONE && !console_interrupted()) {
        const infer_output *output;
        infer_status status = infer_request_next(request, INTERRUPT_POLL_MS, &output, error);
        if (status == INFER_TIMEOUT)
            continue;
        size_t shown = self->text.length;
        if (status != INFER_OK || !append_output(self, llm, output, error) ||
            !buffer_check(&self->text, error) ||
            (streamed && !stream(self, llm, output, shown, error)))
            return false;
    }
    static const infer_output interruption = {-1, "", .finish = INFER_FINISH_LENGTH};
    if (self->finish == INFER_FINISH_NONE && !append_text(self, &interruption, error))
        return false;
    return buffer_check(&self->text, error) && buffer_check(&self->ids, error) &&
           buffer_check(&self->logprobs, error);
}

static void format_parsed(const infer_reply_info *reply, buffer *out) {
    buffer_append_text(out, ", \"reasoning_content\": ");
    json_quote(out, reply->reasoning, reply->reasoning_length);
    buffer_append_text(out, ", \"content\": ");
    json_quote(out, reply->content, reply->content_length);
    buffer_append_text(out, ", \"tool_calls\": ");
    format_tool_calls(out, reply->calls, reply->call_count);
}

void result_format_json(const request_result *self, buffer *out) {
    static const char *const reasons[] = {
        [INFER_FINISH_NONE] = "interrupted", [INFER_FINISH_EOS] = "eos",
        [INFER_FINISH_STOP] = "stop",        [INFER_FINISH_LENGTH] = "length",
        [INFER_FINISH_CONTEXT] = "context",  [INFER_FINISH_COMPLETE] = "stop"};
    buffer_append_text(out, "\"text\": ");
    json_quote(out, self->text.data, self->text.length);
    if (self->parsed)
        format_parsed(infer_reply_describe(self->parsed), out);
    buffer_append_text(out, ", \"tokens\": ");
    format_ids(out, (const int32_t *)self->ids.data, self->count);
    buffer_format(out, ", \"finish_reason\": \"%s\", \"prompt_tokens\": %zu", reasons[self->finish],
                  self->prompt_tokens);
    buffer_format(out, ", \"draft_tokens\": %zu, \"accepted_tokens\": %zu", self->draft_tokens,
                  self->accepted_tokens);
    if (self->has_logprobs)
        buffer_format(out, ", \"logprobs\": [%s]", self->logprobs.data);
}

static bool print_json(const request_result *self, infer_error *error) {
    buffer out = {0};
    buffer_append_text(&out, "{");
    result_format_json(self, &out);
    buffer_append_text(&out, "}\n");
    return console_print(&out, error);
}

static void note_ending(const request_result *self, const loader *llm) {
    if (self->finish == INFER_FINISH_CONTEXT)
        note("stopped because the context of %d tokens is full; see --max-context",
             infer_engine_describe(llm->engine)->max_context);
    else if (self->finish == INFER_FINISH_LENGTH)
        note("stopped at the limit of %zu new token%s; see --max-tokens", self->count,
             plural(self->count));
    else if (self->finish == INFER_FINISH_EOS && self->count > 0)
        detail("stopped at end token %d", ((const int32_t *)self->ids.data)[self->count - 1]);
}

static short_text show_speed(uint64_t tokens, double seconds) {
    short_text shown = {""};
    if (tokens > 0 && seconds > 0)
        snprintf(shown.text, sizeof shown.text, " at %.1f/s", (double)tokens / seconds);
    return shown;
}

static void note_speed(const request_result *self, const loader *llm,
                       const infer_engine_stats *before) {
    infer_engine_stats now = {.size = sizeof now};
    infer_engine_read_stats(llm->engine, &now);
    short_text cached = {""};
    if (self->cached_tokens > 0)
        snprintf(cached.text, sizeof cached.text, " (+%zu cached)", self->cached_tokens);
    size_t fresh = self->prompt_tokens - self->cached_tokens;
    short_text prefill = show_speed(now.prefill_tokens - before->prefill_tokens,
                                    now.prefill_seconds - before->prefill_seconds);
    short_text decode = show_speed(now.decode_tokens - before->decode_tokens,
                                   now.decode_seconds - before->decode_seconds);
    note("%zu prompt token%s%s%s, %zu new token%s%s", fresh, plural(fresh), prefill.text,
         cached.text, self->count, plural(self->count), decode.text);
    if (self->draft_tokens > 0)
        detail("%zu of %zu draft tokens were accepted", self->accepted_tokens, self->draft_tokens);
}

bool result_show(request_result *self, const loader *llm, const infer_request_options *options,
                 infer_error *error) {
    infer_engine_stats before = {.size = sizeof before};
    infer_engine_read_stats(llm->engine, &before);
    bool streamed = !llm->args->json;
    infer_request *request;
    bool ok = infer_request_submit(llm->engine, options, &request, error) == INFER_OK &&
              result_collect(self, llm, request, streamed, error);
    infer_request_close(request);
    if (streamed && (self->count > 0 || console_interrupted())) {
        putchar('\n');
        fflush(stdout); /* ahead of any error's line */
    }
    if (!ok || !(streamed ? console_flush(error) : print_json(self, error)))
        return false;
    note_ending(self, llm);
    if (self->finish != INFER_FINISH_NONE || self->count > 0)
        note_speed(self, llm, &before);
    return true;
}

void result_free(request_result *self) {
    infer_reply_close(self->parsed);
    infer_markup_close(self->markup);
    buffer_free(&self->text);
    buffer_free(&self->ids);
    buffer_free(&self->logprobs);
    *self = (request_result){0};
}
