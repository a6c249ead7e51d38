#include "server/completion.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "frontend/request_json.h"

#define MAX_UNSENT_BYTES (64 * MEBIBYTE)
enum {
    MAX_OUTPUTS_AT_ONCE = 64, /* for each choice, so a slow client's next chunk stays small */
};

/* ---- Starting ---- */

/* A chat's choices share one list of them. */
static bool prepare_scores(completion *self, api_error *why) {
    const completion_request *request = &self->request;
    int vocabulary = infer_model_describe(self->service->options.model)->vocab_size;
    int likeliest = MAX(request->echoes ? request->options.logprobs : -1, request->prompt_logprobs);
    const char *field = request->prompt_logprobs < 0 ? "echo" : "prompt_logprobs";
    size_t total = 0;
    for (int i = 0; likeliest >= 0 && i < (request->is_chat ? 1 : self->count); i++) {
        choice *c = &self->choices[i];
        token_list prompt = {.ids = c->prompt->tokens, .count = c->prompt->count};
        if (!prompt_scores_init(&c->scores, prompt, vocabulary, likeliest, field, &total,
                                &self->memory, &why->error))
            return false;
    }
    return true;
}

static bool prepare_choices(completion *self, api_error *why) {
    const completion_request *request = &self->request;
    int count = request->prompt_count * request->n;
    self->choices = ARENA_NEW(&self->memory, choice, (size_t)count, &why->error);
    if (!self->choices)
        return false;
    self->count = self->unfinished = count;
    for (int i = 0; i < count; i++)
        if (!choice_open(&self->choices[i], request, &request->prompts[i / request->n],
                         self->service->options.encoder.tokenizer, &why->error))
            return false;
    return prepare_scores(self, why);
}

/* A cached prefix shows in the usage and in the time to the first token, so clients with different
 * keys must share none. A client's own salt is a hash, with which it cannot undo this. */
static void add_key_to_salt(size_t key_index, uint8_t salt[INFER_SALT_BYTES]) {
    for (; key_index; key_index >>= CHAR_BIT)
        *salt++ ^= (uint8_t)key_index;
}

static bool submit(completion *self, int index, infer_error *error) {
    choice *c = &self->choices[index];
    infer_request_options options = self->request.options;
    add_key_to_salt(self->key_index, options.cache_salt);
    options.tokens = c->prompt->tokens;
    options.token_count = c->prompt->count;
    options.seed = request_choice_seed(options.seed, index % self->request.n);
    options.read_logits = c->scores.rows ? prompt_scores_read : NULL;
    options.read_logits_user = &c->scores;
    return infer_request_submit(self->service->options.engine, &options, &c->sequence, error) ==
           INFER_OK;
}

/* All of its choices join the queue, or none does. */
static bool enqueue(completion *self, api_error *why) {
    server *service = self->service;
    infer_engine_stats stats = {.size = sizeof stats};
    pthread_mutex_lock(&service->admission);
    infer_engine_read_stats(service->options.engine, &stats);
    bool ok = stats.running + stats.waiting + self->count <= service->capacity ||
              REFUSE_AS(why, HTTP_TOO_MANY, "queue_full", "the queue is full; try again shortly");
    for (int i = 0; ok && i < self->count; i++)
        ok = submit(self, i, &why->error);
    pthread_mutex_unlock(&service->admission);
    return ok;
}

bool completion_start(completion *self, server *service, const http_api *api, body_source body,
                      size_t key_index, api_error *why) {
    *self = (completion){.service = service,
                         .key_index = key_index,
                         .created = time(NULL),
                         .arrived = clock_seconds()};
    if (getentropy(&self->id, sizeof self->id) != 0)
        return FAIL(&why->error, INFER_ERROR_DEVICE, "cannot make an id: %s", strerror(errno));
    return completion_request_read(&self->request, service, api, body, &self->memory, why) &&
           prepare_choices(self, why) && enqueue(self, why);
}

/* ---- Running ---- */

/* A prompt counts once, however many choices share it. */
static void count_output(completion *self, const choice *c, const infer_output *output) {
    token_usage more = {.completion = output->token >= 0};
    if (c->outputs == 0 && (c - self->choices) % self->request.n == 0) {
        more.prompt = c->prompt->count;
        more.cached = output->cached_tokens;
    }
    self->usage.prompt += more.prompt;
    self->usage.cached += more.cached;
    self->usage.completion += more.completion;
    self->usage.drafts += output->draft_tokens - c->draft_tokens;
    self->usage.accepted += output->accepted_tokens - c->accepted_tokens;
    metrics_count_tokens(&self->service->metrics, more);
}

/* By the engine's clock, so that a slow client does not count. */
static void time_output(completion *self, const choice *c, const infer_output *output) {
    metrics *totals = &self->service->metrics;
    if (!self->started)
        metrics_time(totals, LATENCY_FIRST_TOKEN, clock_seconds() - self->arrived);
    if (c->outputs == 0)
        metrics_time(totals, LATENCY_QUEUE, output->queue_seconds);
    else
        metrics_time(totals, LATENCY_NEXT_TOKEN, output->seconds - c->last_seconds);
}

static bool take_output(completion *self, choice *c, const infer_output *output,
                        infer_error *error) {
    count_output(self, c, output);
    time_output(self, c, output);
    self->started = true;
    self->unfinished -= output->finish != INFER_FINISH_NONE;
    return choice_add(c, &self->request, output, &self->memory, error);
}

/* Returns how many outputs it took, or -1 on a failure. It waits only for the first. */
static int take_outputs(completion *self, choice *c, int timeout_ms, infer_error *error) {
    int taken = 0;
    for (; taken < MAX_OUTPUTS_AT_ONCE && c->finish == INFER_FINISH_NONE; taken++) {
        const infer_output *output;
        infer_status status =
            infer_request_next(c->sequence, taken ? 0 : timeout_ms, &output, error);
        if (status == INFER_TIMEOUT)
            break;
        if (status != INFER_OK || !take_output(self, c, output, error))
            return -1;
    }
    return taken;
}

/* Choices run in the order that they joined, and in the same steps, so the first that is
 * unfinished is the one to wait for. */
bool completion_advance(completion *self, int timeout_ms, api_error *why) {
    choice *awaited = NULL;
    bool idle = true;
    size_t unsent = 0;
    for (choice *c = self->choices; c < self->choices + self->count; c++) {
        int taken = take_outputs(self, c, 0, &why->error);
        if (taken < 0)
            return false;
        idle &= taken == 0;
        if (!awaited && c->finish == INFER_FINISH_NONE)
            awaited = c;
        unsent += choice_unsent_bytes(c);
        if (unsent > MAX_UNSENT_BYTES)
            return REFUSE(why, "the reply is past the limit of %zu MiB; stream it, or ask for less",
                          MAX_UNSENT_BYTES / MEBIBYTE);
    }
    return !idle || !awaited || take_outputs(self, awaited, timeout_ms, &why->error) >= 0;
}

void completion_close(completion *self) {
    /* Closing waits for a step to end, so all are cancelled first. */
    for (int i = 0; i < self->count; i++)
        if (self->choices[i].sequence)
            infer_request_cancel(self->choices[i].sequence);
    for (int i = 0; i < self->count; i++) {
        infer_request_close(self->choices[i].sequence);
        choice_close(&self->choices[i]);
    }
    completion_request_close(&self->request);
    arena_free(&self->memory);
    *self = (completion){0};
}
