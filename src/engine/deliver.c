/* From a step's results to each request's next output, and its end. */
#include "base/numbers.h"
#include "engine/engine.h"

void engine_publish_counts(infer_engine *self) {
    self->stats.running = self->scheduler.running_count;
    self->stats.waiting = self->scheduler.waiting_count + self->arrival_count;
    self->stats.free_pages = self->scheduler.pool.unused;
}

void engine_release(infer_engine *self, infer_request *request, const infer_error *failure) {
    scheduler_remove(&self->scheduler, &request->sequence);
    engine_publish_counts(self);
    token_counts_free(&request->counts);
    for (size_t i = 0; i < COUNT_OF(self->flights); i++)
        for (int seat = 0; seat < self->flights[i].count; seat++)
            if (self->flights[i].passengers[seat].request == request)
                self->flights[i].passengers[seat].request = NULL;
    if (failure)
        request->failure = *failure;
    request->released = true;
    pthread_cond_broadcast(&request->changed);
}

static bool is_end_token(const infer_engine *self, int32_t token) {
    for (int i = 0; i < self->end_tokens.count; i++)
        if (self->end_tokens.ids[i] == token)
            return true;
    return false;
}

infer_finish request_limit(const infer_request *request) {
    int length = request->sequence.length;
    if (length - request->prompt_length == request->options.max_tokens)
        return INFER_FINISH_LENGTH;
    return length == request->engine->info.max_context ? INFER_FINISH_CONTEXT : INFER_FINISH_NONE;
}

static bool not_finite(const infer_engine *self, int position, infer_error *error) {
    return FAIL(error, INFER_ERROR_NUMERIC,
                "%s: the logits at position %d are not finite (NaN or infinity); the weights may "
                "be damaged",
                self->model->model.folder, position);
}

static bool read_logits(const infer_engine *self, const passenger *p, const float *logits,
                        infer_error *error) {
    const infer_request_options *o = &p->request->options;
    for (int position = p->first_position; position < p->first_position + p->outputs; position++) {
        if (!logits_are_finite(logits, self->sampler.vocabulary))
            return not_finite(self, position, error);
        if (o->read_logits && position < p->request->prompt_length)
            o->read_logits(o->read_logits_user, (size_t)position, logits);
        logits += self->sampler.vocabulary;
    }
    return true;
}

/* Chooses from the passenger's last row of logits. */
static bool choose(infer_engine *self, const passenger *p, const float *logits,
                   infer_output *output, infer_choice *likeliest, infer_error *error) {
    infer_request *request = p->request;
    logits += (size_t)(p->outputs - 1) * (size_t)self->sampler.vocabulary;
    history past = {sequence_tokens(&request->sequence), p->first_position + p->outputs,
                    request->prompt_length};
    if (!token_counts_update(&request->counts, &request->options, past, self->sampler.vocabulary,
                             error))
        return false;
    const uint32_t *mask =
        token_bans_mask(&self->model->bans, past, self->mask) ? self->mask : NULL;
    output->token = sampler_choose(&self->sampler, logits, &request->options, &request->counts,
                                   mask, sampler_uniform(request->seed, past.count));
    if (output->token < 0)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s: its generation settings ban every token at position %d",
                    self->model->model.folder, past.count);
    if (request->options.logprobs >= 0) {
        output->likeliest_count = request->options.logprobs;
        output->logprob = sampler_score(&self->sampler, logits, output->token, likeliest,
                                        &output->likeliest_count);
    }
    return true;
}

/* In transformers, a stop string may start in the prompt. That holds for the model's own. */
static bool stop_at_prompts_end(const infer_request *request, bool *stopped, infer_error *error) {
    const infer_request_options *o = &request->options;
    const sequence *s = &request->sequence;
    if (!request->uses_models_stops || request->reply.section == REPLY_REASONING)
        return true;
    buffer text = {0};
    for (size_t i = 0; i < o->stop_count; i++) {
        size_t length = strlen(o->stop[i]), prompt_bytes = 0;
        if ((size_t)(s->length - request->prompt_length) >= length)
            continue;
        buffer_truncate(&text, 0);
        for (int at = MAX(request->prompt_length - (int)length, 0); at < s->length; at++) {
            prompt_bytes = at == request->prompt_length ? text.length : prompt_bytes;
            detokenizer_spell(request->engine->tokenizer, sequence_tokens(s)[at], &text);
        }
        for (size_t at = prompt_bytes - MIN(prompt_bytes, length - 1); at < prompt_bytes; at++)
            *stopped |= at + length <= text.length && !memcmp(text.data + at, o->stop[i], length);
    }
    bool ok = !text.out_of_memory || FAIL_MEMORY(error);
    buffer_free(&text);
    return ok;
}

/* Puts the output's token in the place that was kept for it, and adds its text. */
static bool take_token(const infer_engine *self, infer_request *request, infer_output *output,
                       infer_error *error) {
    sequence *s = &request->sequence;
    if (output->token < 0)
        return not_finite(self, s->length - 2, error);
    ((int32_t *)s->tokens.data)[s->length - 1] = output->token;
    /* Before min_new_tokens only another file's end token can come, and transformers goes on. */
    bool ended = !request->options.ignore_eos && is_end_token(self, output->token) &&
                 s->length - request->prompt_length > self->model->bans.min_new_tokens;
    output->finish = ended ? INFER_FINISH_EOS : request_limit(request);
    bool stopped = false;
    if (!stop_at_prompts_end(request, &stopped, error))
        return false;
    output->finish = stopped ? INFER_FINISH_STOP : output->finish;
    if (!reply_advance(&request->reply, ended ? -1 : output->token,
                       output->finish != INFER_FINISH_NONE, error))
        return false;
    output->text = request->reply.text.data;
    output->text_length = request->reply.piece;
    output->finish = request->reply.stopped ? INFER_FINISH_STOP : output->finish;
    return true;
}

/* It has either its own rows of logits, or the token that was drawn for it. */
static void serve(infer_engine *self, const passenger *p, const float *logits, int32_t drawn) {
    infer_request *request = p->request;
    infer_choice likeliest[INFER_MAX_LOGPROBS];
    infer_output output = {.token = drawn,
                           .text = "",
                           .finish = INFER_FINISH_LENGTH,
                           .cached_tokens = (size_t)request->sequence.reused,
                           .likeliest = likeliest};
    infer_error error;
    bool ok = !logits || read_logits(self, p, logits, &error);
    if (ok && !p->ends)
        return;
    if (ok && request->options.max_tokens != 0) {
        ok = (!logits || choose(self, p, logits, &output, likeliest, &error)) &&
             take_token(self, request, &output, &error);
    }
    pthread_mutex_lock(&self->lock);
    ok = ok && outbox_post(&request->outbox, &output, &error);
    pthread_cond_broadcast(&request->changed);
    if (!ok || output.finish != INFER_FINISH_NONE)
        engine_release(self, request, ok ? NULL : &error);
    pthread_mutex_unlock(&self->lock);
}

void engine_deliver(infer_engine *self, const flight *landed, const int32_t *tokens) {
    size_t row = 0;
    for (const passenger *p = landed->passengers; p < landed->passengers + landed->count; p++) {
        if (p->request && tokens)
            serve(self, p, NULL, tokens[row]);
        else if (p->request)
            serve(self, p, landed->logits + row * (size_t)self->sampler.vocabulary, -1);
        row += (size_t)p->outputs;
    }
}
