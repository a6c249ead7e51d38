#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "frontend/prompt_scores.h"
#include "frontend/request_json.h"
#include "glue.h"

typedef struct {
    glue_request view; /* first, so that a pointer to it is one to the whole */
    infer_request *request;
    infer_markup *markup;
    infer_reply *reply;
    bool content_only; /* a constrained chat's text leaves the reasoning out */
    buffer prompt, tokens, text, scores, warning;
    arena memory; /* of `prompt_scores` */
    prompt_scores prompt_scores;
    float *logits;
    size_t vocabulary;
} gathered;

/* ---- Submitting ---- */

static bool encode_prompt(prompt_encoder *encoder, const json *fields, arena *scratch,
                          token_list *prompt, infer_error *error) {
    const json *tokens = json_get(fields, "tokens"), *text = json_get(fields, "prompt");
    const json *system = json_get(fields, "system");
    if (tokens)
        return request_read_tokens(tokens, scratch, prompt, error);
    if (json_text(text))
        return encode_text(encoder, text->text, text->count, scratch, prompt, error);
    if (json_is_set(system) && (!json_text(system) || strlen(system->text) != system->count))
        return FAIL(error, INFER_ERROR_ARGUMENT, "\"system\" must be a string with no NUL");
    encoder->system = json_text(system);
    return encode_chat(encoder, "the request", json_get(fields, "messages"), fields, scratch,
                       prompt, error);
}

static void keep_warning(void *user, infer_log_level level, const char *line) {
    if (level == INFER_LOG_WARNING)
        buffer_append_text(user, line);
}

static void copy_logits(void *user, size_t position, const float *logits) {
    const gathered *self = user;
    memcpy(self->logits + position * self->vocabulary, logits, self->vocabulary * sizeof *logits);
}

static bool watch_logits(gathered *self, const json *fields, infer_request_options *options,
                         infer_error *error) {
    int likeliest;
    if (!request_read_prompt_logprobs(fields, &likeliest, error))
        return false;
    if (self->logits) {
        options->read_logits = copy_logits;
        options->read_logits_user = self;
    }
    if (likeliest < 0)
        return true;
    size_t total = 0;
    token_list prompt = {.ids = self->view.prompt, .count = self->view.prompt_count};
    if (!prompt_scores_init(&self->prompt_scores, prompt, (int)self->vocabulary, likeliest,
                            "prompt_logprobs", &total, &self->memory, error))
        return false;
    options->read_logits = prompt_scores_read;
    options->read_logits_user = &self->prompt_scores;
    self->view.prompt_scores = self->prompt_scores.rows;
    self->view.prompt_score_width = 1 + self->prompt_scores.likeliest;
    self->view.prompt_ranks = self->prompt_scores.ranks;
    return true;
}

static bool open_reply(gathered *self, const prompt_encoder *encoder, token_list prompt,
                       infer_request_options *options, infer_error *error) {
    self->content_only = request_shows_only_content(options, prompt);
    if (!markup_for_chat(encoder, prompt, options, &self->markup, error) ||
        infer_reply_open(self->markup, &self->reply, error) != INFER_OK)
        return false;
    self->view.reply = infer_reply_describe(self->reply);
    return true;
}

/* A model's default may be to pick the likeliest token, where vLLM's is to sample. */
static bool read_sampling(gathered *self, const json *fields, arena *scratch,
                          infer_request_options *options, infer_error *error) {
    if (json_is_true(json_get(fields, "do_sample")) && options->temperature == 0)
        options->temperature = 1;
    options->max_tokens = -1;
    if (!request_read_choice_count(fields, &self->view.choice_count, error) ||
        !request_read_options(fields, scratch, options, error))
        return false;
    bool wants_sampling = self->view.choice_count > 1 || json_get(fields, "top_p") ||
                          json_get(fields, "top_k") || json_get(fields, "min_p");
    if (wants_sampling && options->temperature == 0 && !json_get(fields, "temperature"))
        self->view.warning = "n, top_p, top_k and min_p have no effect, as the model's default "
                             "temperature is 0; set temperature above 0";
    return true;
}

static bool prepare(gathered *self, const glue_source *source, const json *fields, arena *scratch,
                    infer_request_options *options, infer_error *error) {
    prompt_encoder encoder = {.tokenizer = source->tokenizer,
                              .chat = source->chat,
                              .callbacks = {.log = keep_warning, .user = &self->warning}};
    token_list prompt;
    if (!read_sampling(self, fields, scratch, options, error) ||
        !encode_prompt(&encoder, fields, scratch, &prompt, error))
        return false;
    *options = request_for_prompt(options, prompt);
    buffer_append(&self->prompt, prompt.ids, prompt.count * sizeof *prompt.ids);
    if (!buffer_check(&self->prompt, error))
        return false;
    self->view.prompt = (const int32_t *)self->prompt.data;
    self->view.prompt_count = prompt.count;
    if (self->warning.length > 0)
        self->view.warning = self->warning.data;
    self->view.score_width =
        options->logprobs < 0 ? 0 : 1 + MIN(options->logprobs, (int)self->vocabulary);
    return watch_logits(self, fields, options, error) &&
           (!prompt.is_chat || open_reply(self, &encoder, prompt, options, error));
}

infer_status glue_request_submit(const glue_source *source, const char *fields, size_t length,
                                 const infer_constraint *constraint, int index, float *logits,
                                 glue_request **request, infer_error *error) {
    *request = NULL;
    gathered *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return error->status;
    }
    self->logits = logits;
    self->vocabulary = (size_t)infer_model_describe(source->model)->vocab_size;
    infer_request_options options;
    infer_request_options_init(&options, sizeof options, source->model);
    options.constraint = constraint;
    arena scratch = {0};
    const json *tree = json_parse(&scratch, "the request", fields, length, error);
    bool ok = tree && prepare(self, source, tree, &scratch, &options, error);
    options.seed = request_choice_seed(options.seed, index);
    ok = ok && infer_request_submit(source->engine, &options, &self->request, error) == INFER_OK;
    arena_free(&scratch);
    if (!ok) {
        glue_request_close(&self->view);
        return error->status;
    }
    *request = &self->view;
    return INFER_OK;
}

infer_status glue_tokens_encode(const glue_source *source, const char *fields, size_t length,
                                int32_t **tokens, size_t *count, infer_error *error) {
    prompt_encoder encoder = {.tokenizer = source->tokenizer, .chat = source->chat};
    arena scratch = {0};
    token_list prompt = {0};
    buffer ids = {0};
    const json *tree = json_parse(&scratch, "the request", fields, length, error);
    bool ok = tree && encode_prompt(&encoder, tree, &scratch, &prompt, error);
    if (ok)
        buffer_append(&ids, prompt.ids, prompt.count * sizeof *prompt.ids);
    ok = ok && buffer_check(&ids, error);
    arena_free(&scratch);
    *tokens = (int32_t *)ids.data;
    *count = prompt.count;
    return ok ? INFER_OK : error->status;
}

/* ---- Reading ---- */

static bool add_text(gathered *self, const infer_output *output, infer_error *error) {
    glue_request *view = &self->view;
    if (self->reply) {
        if (infer_reply_add(self->reply, output, error) != INFER_OK)
            return false;
        const infer_reply_info *reply = view->reply;
        view->text = self->content_only ? reply->content : reply->text;
        view->text_length = self->content_only ? reply->content_length : reply->text_length;
        return true;
    }
    buffer_append(&self->text, output->text, output->text_length);
    view->text = self->text.data;
    view->text_length = self->text.length;
    return buffer_check(&self->text, error);
}

static bool add_token(gathered *self, const infer_output *output, infer_error *error) {
    glue_request *view = &self->view;
    buffer_append(&self->tokens, &output->token, sizeof output->token);
    view->tokens = (const int32_t *)self->tokens.data;
    view->token_count = self->tokens.length / sizeof output->token;
    if (view->score_width == 0)
        return buffer_check(&self->tokens, error);
    infer_choice own = {output->token, output->logprob};
    buffer_append(&self->scores, &own, sizeof own);
    buffer_append(&self->scores, output->likeliest, (size_t)(view->score_width - 1) * sizeof own);
    view->scores = (const infer_choice *)self->scores.data;
    return buffer_check(&self->tokens, error) && buffer_check(&self->scores, error);
}

infer_status glue_request_read(glue_request *request, bool whole, int timeout_ms,
                               infer_error *error) {
    gathered *self = (gathered *)request;
    double deadline = clock_seconds() + timeout_ms / 1e3;
    for (int left_ms = timeout_ms; left_ms > 0;) {
        const infer_output *output;
        if (infer_request_next(self->request, left_ms, &output, error) != INFER_OK ||
            !add_text(self, output, error) ||
            (output->token >= 0 && !add_token(self, output, error)))
            return error->status;
        request->last = output;
        if (!whole || output->finish != INFER_FINISH_NONE)
            return INFER_OK;
        left_ms = (int)((deadline - clock_seconds()) * 1e3);
    }
    error_set(error, INFER_TIMEOUT, "the reply did not end within %d ms", timeout_ms);
    return INFER_TIMEOUT;
}

/* ---- Ending ---- */

void glue_request_cancel(glue_request *request) {
    if (request)
        infer_request_cancel(((gathered *)request)->request);
}

void glue_request_close(glue_request *request) {
    gathered *self = (gathered *)request;
    if (!self)
        return;
    infer_request_close(self->request);
    infer_reply_close(self->reply);
    infer_markup_close(self->markup);
    buffer_free(&self->prompt);
    buffer_free(&self->tokens);
    buffer_free(&self->text);
    buffer_free(&self->scores);
    buffer_free(&self->warning);
    arena_free(&self->memory);
    free(self);
}
