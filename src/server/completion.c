#include "server/completion.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"

#define MAX_UNSENT_BYTES (64 * MEBIBYTE)
enum {
    MAX_OUTPUTS_AT_ONCE = 64, /* for each choice, so a slow client's next chunk stays small */
};

/* ---- Starting ---- */

static bool read_request(completion *self, const buffer *body, api_error *why) {
    sem_t *parsers = &self->service->parsers;
    while (sem_wait(parsers) != 0)
        continue; /* a signal came */
    bool ok = completion_request_read(&self->request, self->service, body, &self->memory, why);
    sem_post(parsers);
    return ok;
}

static bool prepare_scores(completion *self, api_error *why) {
    int vocabulary = infer_model_describe(self->service->options.model)->vocab_size;
    size_t total = 0;
    for (choice *c = self->choices; c < self->choices + self->count; c++)
        if (!prompt_scores_init(&c->scores,
                                (token_list){.ids = c->prompt->tokens, .count = c->prompt->count},
                                vocabulary, self->request.options.logprobs, "echo", &total,
                                &self->memory, &why->error))
            return false;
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
        self->choices[i] = (choice){
            .prompt = &request->prompts[i / request->n],
            .logprobs = {self->service->options.encoder.tokenizer, request->is_chat},
        };
    for (int i = 0; request->is_chat && i < count; i++)
        if (infer_reply_open(request->markup, &self->choices[i].reply, &why->error) != INFER_OK)
            return false;
    return !request->echoes || request->options.logprobs < 0 || prepare_scores(self, why);
}

static bool submit(completion *self, int index, infer_error *error) {
    choice *c = &self->choices[index];
    infer_request_options options = self->request.options;
    options.markup = self->request.markup;
    options.tokens = c->prompt->tokens;
    options.token_count = c->prompt->count;
    if (options.seed != -1)
        options.seed = (int64_t)(((uint64_t)options.seed + index % self->request.n) & INT64_MAX);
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

bool completion_start(completion *self, server *service, bool is_chat, const buffer *body,
                      api_error *why) {
    *self = (completion){.service = service,
                         .request = {.is_chat = is_chat},
                         .created = time(NULL),
                         .arrived = clock_seconds()};
    if (getentropy(&self->id, sizeof self->id) != 0)
        return FAIL(&why->error, INFER_ERROR_DEVICE, "cannot make an id: %s", strerror(errno));
    return read_request(self, body, why) && prepare_choices(self, why) && enqueue(self, why);
}

/* ---- Running ---- */

/* A prompt counts once, however many choices share it. */
static void count_output(completion *self, const choice *c, const infer_output *output) {
    token_usage more = {.completion = output->token >= 0};
    if (!c->started && (c - self->choices) % self->request.n == 0) {
        more.prompt = c->prompt->count;
        more.cached = output->cached_tokens;
    }
    self->usage.prompt += more.prompt;
    self->usage.cached += more.cached;
    self->usage.completion += more.completion;
    metrics_count_tokens(&self->service->metrics, more);
    if (!self->started)
        metrics_time_first_token(&self->service->metrics, clock_seconds() - self->arrived);
    self->started = true;
}

/* A chunk has one item for each call, since clients join those of different chunks alone. */
static void add_call_piece(buffer *calls, const infer_piece *piece) {
    static const char end[] = "\"}}";
    if (piece->kind == INFER_PIECE_CALL) {
        buffer_format(calls, "%s{\"index\":%d,\"id\":", calls->length ? "," : "", piece->call);
        json_quote(calls, piece->id, strlen(piece->id));
        buffer_append_text(calls, ",\"type\":\"function\",\"function\":{\"name\":");
        json_quote(calls, piece->name, strlen(piece->name));
        buffer_append_text(calls, ",\"arguments\":\"");
    } else if (calls->length == 0) {
        buffer_format(calls, "{\"index\":%d,\"function\":{\"arguments\":\"", piece->call);
    } else {
        buffer_truncate(calls, calls->length - strlen(end));
    }
    json_escape(calls, piece->text, piece->text_length);
    buffer_append_text(calls, end);
}

static bool take_text(const completion *self, choice *c, const infer_output *output,
                      infer_error *error) {
    if (!c->reply) {
        buffer_append(&c->content, output->text, output->text_length);
        return true;
    }
    if (infer_reply_add(c->reply, output, error) != INFER_OK)
        return false;
    const infer_reply_info *reply = infer_reply_describe(c->reply);
    for (const infer_piece *p = reply->pieces; p < reply->pieces + reply->piece_count; p++) {
        if (p->kind == INFER_PIECE_REASONING)
            buffer_append(&c->reasoning, p->text, p->text_length);
        else if (p->kind == INFER_PIECE_CONTENT)
            buffer_append(&c->content, p->text, p->text_length);
        else if (self->request.streamed)
            add_call_piece(&c->calls, p);
    }
    return true;
}

static bool take_output(completion *self, choice *c, const infer_output *output,
                        infer_error *error) {
    count_output(self, c, output);
    if (!c->started) {
        buffer_append(&c->content, c->prompt->text, c->prompt->text_length);
        if (c->scores.rows)
            logprobs_add_prompt(&c->logprobs, &c->scores);
    }
    c->started = true;
    if (self->request.options.logprobs >= 0 && output->token >= 0)
        logprobs_add(&c->logprobs, (infer_choice){output->token, output->logprob},
                     output->likeliest, output->likeliest_count);
    c->finish = output->finish;
    self->unfinished -= c->finish != INFER_FINISH_NONE;
    return take_text(self, c, output, error);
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
    bool ok = buffer_check(&c->reasoning, error) && buffer_check(&c->content, error) &&
              buffer_check(&c->calls, error);
    return ok ? taken : -1;
}

size_t choice_unsent_bytes(const choice *c) {
    return c->reasoning.length + c->content.length + c->calls.length +
           logprobs_bytes(&c->logprobs);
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
        infer_reply_close(self->choices[i].reply);
        buffer_free(&self->choices[i].reasoning);
        buffer_free(&self->choices[i].content);
        buffer_free(&self->choices[i].calls);
        logprobs_free(&self->choices[i].logprobs);
    }
    infer_markup_close(self->request.markup);
    arena_free(&self->memory);
    *self = (completion){0};
}
