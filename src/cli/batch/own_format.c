/* Our own lines: a prompt, messages or tokens, beside their options. Results are as --json's. */
#include <stdlib.h>

#include "cli/batch/line_format.h"
#include "cli/generate/result.h"
#include "cli/sampling.h"
#include "frontend/format.h"
#include "frontend/prompt_scores.h"
#include "frontend/request_json.h"

typedef struct {
    infer_request *request;
    request_result result;
} own_choice;

typedef struct {
    bool lists_choices;   /* the request has an "n" */
    prompt_scores scores; /* `rows` is NULL unless they are wanted */
    arena memory;         /* of `scores` */
    own_choice choices[]; /* [sequences] */
} own_job;

// clang-format off
#define CHAT_FIELDS                                                                                \
    "tools", "tool_choice", "parallel_tool_calls", "documents", "chat_template_kwargs",            \
    "add_generation_prompt", "continue_final_message", "reasoning_effort"

static const char *const OWN_FIELDS[] = {
    "id", "n", "prompt", "tokens", "messages", "prompt_logprobs", "json_schema", "regex", "choice",
    "response_format", "structured_outputs", CHAT_FIELDS, NULL};
// clang-format on

static bool refuse_chat_fields(const json *request, infer_error *error) {
    for (const char *const *name = (const char *[]){CHAT_FIELDS, NULL}; *name; name++)
        if (json_is_set(json_get(request, *name)))
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "\"%s\" needs a chat template, and this request uses none", *name);
    return true;
}

static bool encode_prompt(loader *llm, const json *request, arena *memory, token_list *prompt,
                          infer_error *error) {
    const json *text = json_get(request, "prompt"), *tokens = json_get(request, "tokens");
    bool has_messages = json_is_set(json_get(request, "messages"));
    if (json_is_set(text) + json_is_set(tokens) + has_messages != 1)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a request is an object with one of \"prompt\", \"messages\" and \"tokens\"");
    if (json_is_set(tokens))
        return request_read_tokens(tokens, memory, prompt, error);
    if (has_messages)
        return prompt_encode_chat(llm, "the request", request, memory, prompt, error);
    if (!json_is(text, JSON_STRING))
        return FAIL(error, INFER_ERROR_ARGUMENT, "\"prompt\" must be a string");
    return prompt_encode_turn(llm, text->text, text->count, request, memory, prompt, error);
}

static bool make_choices(batch_job *job, const json *request, infer_error *error) {
    int count;
    if (!request_read_choice_count(request, &count, error))
        return false;
    own_job *self = calloc(1, sizeof *self + (size_t)count * sizeof *self->choices);
    if (!self)
        return FAIL_MEMORY(error);
    self->lists_choices = json_is_set(json_get(request, "n"));
    job->state = self;
    job->sequences = count;
    return true;
}

static bool prepare_scores(batch_job *job, const loader *llm, const json *request,
                           token_list prompt, infer_error *error) {
    own_job *self = job->state;
    int likeliest;
    if (!request_read_prompt_logprobs(request, &likeliest, error))
        return false;
    if (likeliest < 0)
        return true;
    size_t total = 0;
    const int32_t *ids =
        (void *)arena_copy(&self->memory, prompt.ids, prompt.count * sizeof *ids, error);
    return ids && prompt_scores_init(&self->scores, (token_list){.ids = ids, .count = prompt.count},
                                     infer_model_describe(llm->model)->vocab_size, likeliest,
                                     "prompt_logprobs", &total, &self->memory, error);
}

static bool submit_choice(own_job *self, int index, const loader *llm, token_list prompt,
                          infer_request_options options, infer_error *error) {
    own_choice *choice = &self->choices[index];
    options.seed = request_choice_seed(options.seed, index);
    if (index == 0 && self->scores.rows) {
        options.read_logits = prompt_scores_read;
        options.read_logits_user = &self->scores;
    }
    return result_prepare(&choice->result, llm, prompt, &options, error) &&
           infer_request_submit(llm->engine, &options, &choice->request, error) == INFER_OK;
}

/* A line's own constraint takes the place of the flags'. */
static bool submit_choices(batch_job *job, const loader *llm, const json *request, arena *scratch,
                           token_list prompt, infer_request_options options, infer_error *error) {
    infer_constraint_options format;
    infer_constraint *own = NULL;
    bool ok = request_read_constraint(request, scratch, &format, error) &&
              (!format.name || infer_constraint_create(&format, &own, error) == INFER_OK);
    options.constraint = own ? own : options.constraint;
    for (int i = 0; ok && i < job->sequences; i++)
        ok = submit_choice(job->state, i, llm, prompt, options, error);
    infer_constraint_close(own);
    return ok;
}

static bool submit(batch_job *job, batch_context *shared, const json *request, arena *scratch) {
    infer_error *error = &job->why.error;
    infer_request_options options = shared->service.options.defaults;
    token_list prompt;
    return request_refuse_unknown(request, OWN_FIELDS, error) &&
           request_read_options(request, scratch, &options, error) &&
           make_choices(job, request, error) &&
           encode_prompt(shared->llm, request, scratch, &prompt, error) &&
           (prompt.is_chat || refuse_chat_fields(request, error)) &&
           prepare_scores(job, shared->llm, request, prompt, error) &&
           submit_choices(job, shared->llm, request, scratch, prompt,
                          request_for_prompt(&options, prompt), error);
}

static bool wait_for_choices(batch_job *job, const batch_context *shared) {
    own_job *self = job->state;
    for (own_choice *c = self->choices; c < self->choices + job->sequences; c++) {
        if (!result_collect(&c->result, shared->llm, c->request, false, &job->why.error))
            return false;
        job->new_tokens += c->result.count;
    }
    return true;
}

static void format_reply(buffer *out, const batch_job *job, const loader *llm) {
    const own_job *self = job->state;
    for (int i = 0; i < job->sequences; i++) {
        if (self->lists_choices)
            buffer_append_text(out, i ? "}, {" : "\"choices\": [{");
        result_format_json(&self->choices[i].result, out);
    }
    buffer_append_text(out, self->lists_choices ? "}]" : "");
    if (self->scores.rows) {
        buffer_append_text(out, ", \"prompt_logprobs\": ");
        prompt_scores_format(out, &self->scores, self->scores.likeliest, llm->tokenizer);
    }
}

static void format_result(buffer *out, batch_job *job, const batch_context *shared, bool failed) {
    buffer_format(out, "%s%zu, ", OWN_FORMAT.first_bytes, job->line);
    if (job->id.length > 0)
        buffer_format(out, "\"id\": %s, ", job->id.data);
    if (shared->to_file)
        buffer_format(out, "\"request_hash\": \"%s\", ", job->hash.text);
    if (failed) {
        buffer_append_text(out, "\"error\": ");
        format_json_text(out, job->why.error.message);
    } else {
        format_reply(out, job, shared->llm);
    }
    buffer_append_text(out, "}");
}

static void close_job(batch_job *job) {
    own_job *self = job->state;
    if (!self)
        return;
    for (int i = 0; i < job->sequences; i++) {
        infer_request_close(self->choices[i].request);
        result_free(&self->choices[i].result);
    }
    arena_free(&self->memory);
    free(self);
}

/* Results that were saved from standard output have no hash. */
static bool answers(const json *result, size_t line, line_hash hash) {
    const json *stored = json_get(result, "request_hash");
    int64_t number;
    return json_integer(json_get(result, "line"), (int64_t)line, (int64_t)line, &number) &&
           (!stored || json_text_is(stored, hash.text));
}

const line_format OWN_FORMAT = {
    .id_key = "id",
    .first_bytes = "{\"line\": ",
    .submit = submit,
    .wait = wait_for_choices,
    .format_result = format_result,
    .close = close_job,
    .answers = answers,
};
