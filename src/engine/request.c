/* A request, from its caller's side. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "engine/engine.h"
#include "markup/markup.h"

void infer_request_options_init(infer_request_options *options, size_t size,
                                const infer_model *model) {
    sized_init(options, size, model ? &model->request_defaults : &PLAIN_REQUEST);
}

/* ---- Submitting ---- */

static bool read_prompt(infer_request *self, infer_error *error) {
    const infer_request_options *o = &self->options;
    const tokenizer *vocabulary = self->engine->tokenizer;
    buffer *tokens = &self->sequence.tokens;
    if (o->prompt && o->tokens)
        return FAIL(error, INFER_ERROR_ARGUMENT, "give a prompt as text or as tokens, not both");
    if ((o->prompt || o->stop_count) && !vocabulary)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%s needs a tokenizer, and this engine has none",
                    o->prompt ? "a text prompt" : "a stop string");
    if (o->prompt)
        return tokenizer_encode(vocabulary, o->prompt, strlen(o->prompt),
                                &(encode_options){.add_special_tokens = true}, tokens, error);
    buffer_append(tokens, o->tokens, o->tokens ? o->token_count * sizeof *o->tokens : 0);
    return buffer_check(tokens, error);
}

static bool check_prompt(infer_request *self, infer_error *error) {
    size_t length = self->sequence.tokens.length / sizeof(int32_t);
    int context = self->engine->info.max_context, vocabulary = self->engine->model->info.vocab_size;
    if (length == 0)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the prompt is empty");
    if (length + (self->options.max_tokens != 0) > (size_t)context)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "the prompt has %zu tokens, and the context holds %d%s; shorten it, or raise "
                    "--max-context",
                    length, context, length == (size_t)context ? " with the reply" : "");
    for (size_t i = 0; i < length; i++) {
        int32_t token = sequence_tokens(&self->sequence)[i];
        if (token < 0 || token >= vocabulary)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "token %d is outside the model's vocabulary of %d", token, vocabulary);
    }
    memcpy(self->sequence.salt, self->options.cache_salt, INFER_SALT_BYTES);
    self->prompt_length = self->sequence.length = (int)length;
    self->sequence.next_output = self->options.read_logits ? 0 : (int)length - 1;
    return true;
}

/* In one small block, as thousands of requests may be queued. */
static bool copy_stops(infer_request *self, infer_error *error) {
    infer_request_options *o = &self->options;
    size_t bytes = (o->stop_count + 1) * sizeof(char *);
    for (size_t i = 0; i < o->stop_count; i++)
        bytes += strlen(o->stop[i]) + 1;
    self->stops = malloc(bytes);
    if (!self->stops)
        return FAIL_MEMORY(error);
    char *text = (char *)(self->stops + o->stop_count);
    for (size_t i = 0; i < o->stop_count; i++) {
        self->stops[i] = text;
        text = stpcpy(text, o->stop[i]) + 1;
    }
    o->stop = self->stops;
    return true;
}

static bool copy_stop_tokens(infer_request *self, infer_error *error) {
    infer_request_options *o = &self->options;
    int vocabulary = self->engine->model->info.vocab_size;
    if (o->stop_token_count == 0)
        return true;
    if (!o->stop_tokens || o->stop_token_count > INFER_MAX_STOP_TOKENS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "\"stop_token_ids\" must list at most %d tokens",
                    INFER_MAX_STOP_TOKENS);
    for (const int32_t *id = o->stop_tokens; id < o->stop_tokens + o->stop_token_count; id++)
        if (*id < 0 || *id >= vocabulary)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "\"stop_token_ids\" has token %d, outside the model's vocabulary of %d",
                        *id, vocabulary);
    size_t bytes = o->stop_token_count * sizeof *o->stop_tokens;
    self->stop_tokens = malloc(bytes);
    if (!self->stop_tokens)
        return FAIL_MEMORY(error);
    o->stop_tokens = memcpy(self->stop_tokens, o->stop_tokens, bytes);
    return true;
}

static bool prepare_sampling(infer_request *self, infer_error *error) {
    infer_request_options *o = &self->options;
    if (!sampler_check(o, error) ||
        !sampler_copy_biases(o, self->engine->model->info.vocab_size, &self->biases, error))
        return false;
    o->logit_bias = self->biases;
    self->sequence.counts_tokens = sampler_penalizes(o);
    return true;
}

static void choose_end_tokens(infer_request *self) {
    const markup *rules = self->options.markup;
    const end_tokens *usual = &self->engine->end_tokens;
    end_tokens *own = &self->end_tokens;
    for (int i = 0; i < usual->count; i++)
        if (!rules || usual->ids[i] != rules->inner_token)
            own->ids[own->count++] = usual->ids[i];
    for (int i = 0; rules && i < MAX_FORM_END_TOKENS; i++)
        if (rules->end_tokens[i] >= 0 &&
            rules->end_tokens[i] < self->engine->model->info.vocab_size)
            own->ids[own->count++] = rules->end_tokens[i];
}

static bool start_reply(infer_request *self, infer_error *error) {
    const infer_request_options *o = &self->options;
    if (!copy_stops(self, error) || !copy_stop_tokens(self, error))
        return false;
    reply_init(&self->reply, self->engine->tokenizer, !o->new_text, o->stop, o->stop_count);
    self->reply.keeps_specials = o->keep_special_tokens;
    if (o->keep_special_tokens && o->markup) {
        buffer_append_text(&self->reply.tags, o->markup->tags);
        if (!buffer_check(&self->reply.tags, error))
            return false;
    }
    choose_end_tokens(self);
    const reasoning_form *form = o->markup ? &o->markup->reasoning : reasoning_form_of("");
    return !(o->new_text || (o->markup && o->markup->opened)) ||
           reply_allow_reasoning(&self->reply, form->opening, form->closing,
                                 sequence_tokens(&self->sequence), (size_t)self->prompt_length,
                                 error);
}

static bool constrain(infer_request *self, infer_error *error) {
    const infer_request_options *o = &self->options;
    const infer_constraint *of_markup = o->markup ? o->markup->constraint : NULL;
    if (of_markup && o->constraint)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "the request's markup has a constraint; give the other to it, as its format");
    return request_constrain(self, of_markup ? of_markup : o->constraint, error);
}

static bool seed_sampling(infer_request *self, infer_error *error) {
    self->seed = (uint64_t)self->options.seed;
    return self->options.seed != -1 || getentropy(&self->seed, sizeof self->seed) == 0 ||
           FAIL(error, INFER_ERROR_DEVICE, "cannot get a random seed: %s", strerror(errno));
}

static bool has_same_stops(const infer_request_options *a, const infer_request_options *b) {
    bool same = a->stop_count == b->stop_count;
    for (size_t i = 0; same && i < a->stop_count; i++)
        same = strcmp(a->stop[i], b->stop[i]) == 0;
    return same;
}

static bool prepare(infer_request *self, infer_error *error) {
    const infer_request_options *o = &self->options;
    self->uses_models_stops = has_same_stops(o, &self->engine->model->request_defaults);
    if (self->uses_models_stops && !self->engine->tokenizer)
        self->options.stop_count = 0; /* the engine warned of it as it opened */
    if (o->max_tokens < -1)
        return FAIL(error, INFER_ERROR_ARGUMENT, "max_tokens cannot be %d", o->max_tokens);
    if (o->min_tokens < 0 || (o->max_tokens >= 0 && o->min_tokens > o->max_tokens))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "\"min_tokens\" must be from 0 to max_tokens, not %d", o->min_tokens);
    return prepare_sampling(self, error) && reply_check_stops(o->stop, o->stop_count, error) &&
           read_prompt(self, error) && check_prompt(self, error) && start_reply(self, error) &&
           constrain(self, error) && seed_sampling(self, error);
}

static void request_free(infer_request *self) {
    pthread_cond_destroy(&self->changed);
    reply_free(&self->reply);
    matcher_close(self->matcher);
    buffer_free(&self->sequence.tokens);
    outbox_free(&self->outbox);
    free(self->stops);
    free(self->stop_tokens);
    free(self->failure_message);
    free(self->biases);
    free(self);
}

infer_status infer_request_submit(infer_engine *engine, const infer_request_options *options,
                                  infer_request **request, infer_error *error) {
    *request = NULL;
    infer_request *self = calloc(1, sizeof *self);
    if (!self)
        return status_of(FAIL_MEMORY(error), error);
    self->engine = engine;
    self->submitted = clock_seconds();
    self->options = engine->model->request_defaults;
    condition_init(&self->changed);
    if (!sized_read(&self->options, options, error) || !prepare(self, error)) {
        request_free(self);
        return error->status;
    }
    *request = self;
    pthread_mutex_lock(&engine->lock);
    TAILQ_INSERT_TAIL(&engine->arrivals, &self->sequence, link);
    engine->arrival_count++;
    engine->stats.waiting++;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    return INFER_OK;
}

size_t infer_request_prompt_tokens(const infer_request *request) {
    return (size_t)request->prompt_length;
}

/* ---- Outputs ---- */

static bool await_output(infer_request *self, int timeout_ms, infer_error *error) {
    pthread_mutex_t *lock = &self->engine->lock;
    struct timespec deadline = deadline_after(MAX(timeout_ms, 0) / 1e3);
    for (bool late = false;;) {
        if (self->cancelled)
            return FAIL(error, INFER_CANCELLED, "the request was cancelled");
        if (!outbox_is_empty(&self->outbox))
            return true;
        if (self->failure != INFER_OK)
            return self->failure_message ? FAIL(error, self->failure, "%s", self->failure_message)
                                         : FAIL_MEMORY(error);
        if (self->released)
            return FAIL(error, INFER_ERROR_ARGUMENT, "the request has given its last output");
        if (late)
            return FAIL(error, INFER_TIMEOUT, "no token came within %d ms", timeout_ms);
        late = timeout_ms < 0 ? pthread_cond_wait(&self->changed, lock)
                              : pthread_cond_timedwait(&self->changed, lock, &deadline);
    }
}

infer_status infer_request_next(infer_request *request, int timeout_ms, const infer_output **output,
                                infer_error *error) {
    pthread_mutex_lock(&request->engine->lock);
    *output =
        await_output(request, timeout_ms, error) ? outbox_take(&request->outbox, error) : NULL;
    pthread_mutex_unlock(&request->engine->lock);
    return status_of(*output, error);
}

/* ---- Ending ---- */

void infer_request_cancel(infer_request *request) {
    infer_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    request->cancelled = true;
    engine->cancellations |= !request->released;
    pthread_cond_signal(&engine->wake); /* it sleeps while a trial holds requests back */
    pthread_cond_broadcast(&request->changed);
    pthread_mutex_unlock(&engine->lock);
}

void infer_request_close(infer_request *request) {
    if (!request)
        return;
    infer_request_cancel(request);
    pthread_mutex_lock(&request->engine->lock);
    while (!request->released)
        pthread_cond_wait(&request->changed, &request->engine->lock);
    pthread_mutex_unlock(&request->engine->lock);
    request_free(request);
}

infer_status infer_generate(infer_engine *engine, const infer_request_options *options,
                            bool (*receive)(void *user, const infer_output *output), void *user,
                            infer_error *error) {
    infer_request *request;
    infer_status status = infer_request_submit(engine, options, &request, error);
    for (bool more = request != NULL; more;) {
        const infer_output *output;
        status = infer_request_next(request, -1, &output, error);
        more = output && (!receive || receive(user, output)) && output->finish == INFER_FINISH_NONE;
    }
    infer_request_close(request);
    return status;
}
