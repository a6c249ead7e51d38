#include "server/logprobs.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "frontend/format.h"

typedef struct {
    unsigned char *bytes;
    size_t length;
} token_bytes;

static token_bytes bytes_of(const logprob_lists *self, int32_t token, buffer *out) {
    char *bytes;
    size_t length;
    infer_error error;
    if (infer_token_bytes(self->tokenizer, token, &bytes, &length, &error) == INFER_OK)
        return (token_bytes){(unsigned char *)bytes, length};
    out->out_of_memory = true;
    return (token_bytes){0};
}

static void quote_token(buffer *out, token_bytes token) {
    format_token_bytes(out, (const char *)token.bytes, token.length);
}

static void format_logprob(buffer *out, float logprob) {
    if (isfinite(logprob))
        buffer_format(out, "%.9g", logprob);
    else
        buffer_append_text(out, "null");
}

static buffer *next_item(buffer *list) {
    buffer_append_text(list, list->length ? "," : "");
    return list;
}

/* ---- Chat ---- */

static void format_chat_members(buffer *out, const logprob_lists *self, infer_choice choice) {
    token_bytes token = bytes_of(self, choice.token, out);
    buffer_append_text(out, "\"token\":");
    quote_token(out, token);
    buffer_append_text(out, ",\"logprob\":");
    format_logprob(out, choice.logprob);
    buffer_append_text(out, ",\"bytes\":[");
    for (size_t i = 0; i < token.length; i++)
        buffer_format(out, i ? ",%d" : "%d", token.bytes[i]);
    buffer_append_text(out, "]");
    infer_free(token.bytes);
}

static void add_to_chat(logprob_lists *self, infer_choice token, const infer_choice *likeliest,
                        int count) {
    buffer *out = next_item(&self->tokens);
    buffer_append_text(out, "{");
    format_chat_members(out, self, token);
    buffer_append_text(out, ",\"top_logprobs\":[");
    for (int i = 0; i < count; i++) {
        buffer_append_text(out, i ? ",{" : "{");
        format_chat_members(out, self, likeliest[i]);
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]}");
}

/* ---- Completions ---- */

/* Two tokens may have one spelling, such as "A" and <0x41>. A key comes once, so the first wins. */
static void format_member(buffer *out, const logprob_lists *self, infer_choice choice,
                          buffer *keys) {
    token_bytes token = bytes_of(self, choice.token, out);
    size_t earlier = keys->length;
    buffer_append_text(keys, "\n"); /* which no quoted key holds */
    quote_token(keys, token);
    infer_free(token.bytes);
    out->out_of_memory |= keys->out_of_memory;
    if (keys->out_of_memory ||
        memmem(keys->data, earlier, keys->data + earlier, keys->length - earlier))
        return;
    buffer_format(out, "%s%s:", earlier ? "," : "", keys->data + earlier + 1);
    format_logprob(out, choice.logprob);
}

/* The sampled token is always among them. */
static void format_likeliest(buffer *out, const logprob_lists *self, infer_choice token,
                             const infer_choice *likeliest, int count) {
    buffer keys = {0};
    buffer_append_text(out, "{");
    format_member(out, self, token, &keys);
    for (int i = 0; i < count; i++)
        format_member(out, self, likeliest[i], &keys);
    buffer_append_text(out, "}");
    buffer_free(&keys);
}

static void add_to_completion(logprob_lists *self, infer_choice choice,
                              const infer_choice *likeliest, int count) {
    token_bytes token = bytes_of(self, choice.token, &self->tokens);
    quote_token(next_item(&self->tokens), token);
    format_logprob(next_item(&self->values), choice.logprob);
    buffer_format(next_item(&self->offsets), "%zu", self->characters);
    for (size_t i = 0; i < token.length; i++)
        self->characters += utf8proc_utf8class[token.bytes[i]] > 0;
    infer_free(token.bytes);
    if (isnan(choice.logprob))
        buffer_append_text(next_item(&self->likeliest), "null");
    else
        format_likeliest(next_item(&self->likeliest), self, choice, likeliest, count);
}

void logprobs_add(logprob_lists *self, infer_choice token, const infer_choice *likeliest,
                  int count) {
    (self->is_chat ? add_to_chat : add_to_completion)(self, token, likeliest, count);
}

static void flush_list(buffer *out, const char *before, buffer *list) {
    buffer_format(out, "%s[", before);
    buffer_append(out, list->data, list->length);
    buffer_append_text(out, "]");
    out->out_of_memory |= list->out_of_memory;
    buffer_truncate(list, 0);
}

void logprobs_flush(buffer *out, logprob_lists *self) {
    if (self->is_chat) {
        flush_list(out, "{\"refusal\":null,\"content\":", &self->tokens);
    } else {
        flush_list(out, "{\"tokens\":", &self->tokens);
        flush_list(out, ",\"token_logprobs\":", &self->values);
        flush_list(out, ",\"top_logprobs\":", &self->likeliest);
        flush_list(out, ",\"text_offset\":", &self->offsets);
    }
    buffer_append_text(out, "}");
}

size_t logprobs_bytes(const logprob_lists *self) {
    return self->tokens.length + self->values.length + self->likeliest.length +
           self->offsets.length;
}

void logprobs_free(logprob_lists *self) {
    buffer_free(&self->tokens);
    buffer_free(&self->values);
    buffer_free(&self->likeliest);
    buffer_free(&self->offsets);
}

void logprobs_add_prompt(logprob_lists *self, const prompt_scores *scores, int likeliest) {
    logprobs_add(self, (infer_choice){scores->tokens[0], NAN}, NULL, 0);
    for (size_t position = 1; position < scores->count; position++) {
        const infer_choice *row = prompt_scores_row(scores, position);
        logprobs_add(self, row[0], row + 1, MIN(likeliest, scores->likeliest));
    }
}
