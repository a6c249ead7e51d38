/* From a step's results to each request's next output, and its end. */
#include <string.h>

#include "base/numbers.h"
#include "engine/engine.h"

void engine_publish_counts(infer_engine *self) {
    self->stats.running = self->scheduler.running_count;
    self->stats.waiting = self->scheduler.waiting_count + self->arrival_count;
    self->stats.free_pages = self->scheduler.cache.pages.unused / self->scheduler.limits.tables;
}

void engine_release(infer_engine *self, infer_request *request, const infer_error *failure) {
    scheduler_remove(&self->scheduler, &request->sequence);
    engine_publish_counts(self);
    for (engine_step *step = self->steps; step < self->steps + self->step_count; step++)
        for (step_entry *e = step->entries; e < step->entries + step->count; e++)
            if (e->request == request)
                e->request = NULL;
    if (failure) {
        request->failure = failure->status;
        request->failure_message = strdup(failure->message);
    }
    speculation_forget(self, request);
    matcher_close(request->matcher);
    request->matcher = NULL;
    request->released = true;
    pthread_cond_broadcast(&request->changed);
}

static infer_finish finish_by_token(const infer_request *request, int32_t token) {
    const infer_request_options *o = &request->options;
    const infer_engine *engine = request->engine;
    /* Before min_new_tokens only another file's end token can come, and transformers goes on. */
    if (!o->ignore_eos &&
        token_run_has((token_run){request->end_tokens.ids, request->end_tokens.count}, token) &&
        request->sequence.length - request->prompt_length > engine->model->bans.min_new_tokens)
        return INFER_FINISH_EOS;
    return token_run_has((token_run){o->stop_tokens, (int)o->stop_token_count}, token)
               ? INFER_FINISH_STOP
               : INFER_FINISH_NONE;
}

int request_room(const infer_request *request, int length) {
    int in_context = request->engine->info.max_context - length, most = request->options.max_tokens;
    return most < 0 ? in_context : MIN(in_context, most - (length - request->prompt_length));
}

static infer_finish finish_by_length(const infer_request *request) {
    int length = request->sequence.length;
    if (length - request->prompt_length == request->options.max_tokens)
        return INFER_FINISH_LENGTH;
    return request_room(request, length) == 0 ? INFER_FINISH_CONTEXT : INFER_FINISH_NONE;
}

static bool check_token(const infer_request *request, int32_t token, int position,
                        infer_error *error) {
    const char *folder = request->engine->model->model.folder;
    if (token == SAMPLE_ALL_MASKED && request->matcher)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "after position %d, the constraint needs a token that the model lacks, or that "
                    "is banned",
                    position);
    if (token == SAMPLE_ALL_MASKED)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s: its generation settings ban every token after position %d", folder,
                    position);
    return token != SAMPLE_NOT_FINITE ||
           FAIL(error, INFER_ERROR_NUMERIC,
                "%s: the logits at position %d are not finite (NaN or infinity); the weights may "
                "be damaged",
                folder, position);
}

static infer_output output_of(const infer_engine *self, const infer_request *request,
                              step_results results, size_t row) {
    const infer_request_options *o = &request->options;
    infer_output output = {.token = o->max_tokens == 0 ? -1 : results.tokens[row],
                           .text = "",
                           .finish = INFER_FINISH_LENGTH,
                           .cached_tokens = (size_t)request->sequence.reused,
                           .likeliest = results.scored[row].likeliest,
                           .queue_seconds = request->started - request->submitted,
                           .seconds = self->clock - request->submitted,
                           .draft_tokens = request->draft_tokens};
    if (o->logprobs >= 0 && output.token >= 0) {
        output.logprob = results.scored[row].logprob;
        output.likeliest_count = MIN(o->logprobs, self->model->info.vocab_size);
    }
    return output;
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

/* Puts the output's token after `position`, over any draft or placeholder, and adds its text. */
static bool append_token(infer_request *request, int position, infer_output *output,
                         infer_error *error) {
    sequence *s = &request->sequence;
    if (!check_token(request, output->token, position, error) ||
        !sequence_put(s, position + 1, output->token, error))
        return false;
    s->length = position + 2;
    output->finish = finish_by_token(request, output->token);
    bool ended = output->finish != INFER_FINISH_NONE;
    if (request->matcher && !matcher_advance(request->matcher, ended ? -1 : output->token, error))
        return false;
    bool complete = request->matcher && matcher_is_done(request->matcher);
    if (!ended)
        output->finish = complete ? INFER_FINISH_COMPLETE : finish_by_length(request);
    bool may_stop = s->length - request->prompt_length > request->options.min_tokens;
    request->reply.stop_count = may_stop ? request->options.stop_count : 0;
    bool stopped = false;
    if (may_stop && !stop_at_prompts_end(request, &stopped, error))
        return false;
    output->finish = stopped ? INFER_FINISH_STOP : output->finish;
    if (!reply_advance(&request->reply, ended ? -1 : output->token,
                       output->finish != INFER_FINISH_NONE, error))
        return false;
    output->text = request->reply.text.data;
    output->text_length = request->reply.piece;
    output->stop = request->reply.stopped;
    output->finish = request->reply.stopped ? INFER_FINISH_STOP : output->finish;
    return true;
}

/* A step's rows were counted, all but its drafts. One that was right adds the token after it. */
static void count_right_draft(infer_engine *self, const engine_step *step, bool adds_token) {
    pthread_mutex_lock(&self->lock);
    self->stats.accepted_tokens++;
    if (adds_token) {
        ++*(step->is_prefill ? &self->stats.prefill_tokens : &self->stats.decode_tokens);
        trial_count_token(self, step);
    }
    pthread_mutex_unlock(&self->lock);
}

/* `output` is NULL after a failure. False if the request has left, and so may have been freed. */
static bool post(infer_engine *self, infer_request *request, const infer_output *output,
                 infer_error *error) {
    pthread_mutex_lock(&self->lock);
    bool ok = output && outbox_post(&request->outbox, output, error);
    pthread_cond_broadcast(&request->changed);
    bool stays = ok && output->finish == INFER_FINISH_NONE;
    if (!stays)
        engine_release(self, request, ok ? NULL : error);
    pthread_mutex_unlock(&self->lock);
    return stays;
}

/* Each output from the prompt's last position on gives a token. The next output followed a draft,
 * so it counts only if that draft is this token. */
void engine_accept(infer_engine *self, const engine_step *step, const step_entry *entry,
                   step_results results) {
    infer_request *request = entry->request;
    sequence *s = &request->sequence;
    size_t row = (size_t)entry->first_output, width = (size_t)self->model->info.vocab_size;
    const infer_request_options *o = &request->options;
    request->draft_tokens += (size_t)entry->drafts;
    bool has_masks = !request->matcher || !matcher_refuses_drafts(request->matcher);
    for (int position = entry->end - entry->outputs; position < entry->end; position++, row++) {
        infer_error error;
        bool ok = results.tokens[row] != SAMPLE_NOT_FINITE ||
                  check_token(request, SAMPLE_NOT_FINITE, position, &error);
        if (ok && entry->has_logits && position < request->prompt_length)
            o->read_logits(o->read_logits_user, (size_t)position, results.logits + row * width);
        if (ok && position < request->prompt_length - 1)
            continue;
        infer_output output = output_of(self, request, results, row);
        int32_t draft = position + 1 < entry->end ? sequence_tokens(s)[position + 1] : -1;
        if (ok && o->max_tokens != 0)
            ok = append_token(request, position, &output, &error);
        bool was_drafted = ok && has_masks && draft >= 0 && output.token == draft;
        bool goes_on = was_drafted && output.finish == INFER_FINISH_NONE;
        if (was_drafted)
            count_right_draft(self, step, goes_on);
        output.accepted_tokens = request->accepted_tokens += was_drafted;
        if (ok && !goes_on)
            scheduler_commit(&self->scheduler, s, position + 1);
        if (!post(self, request, ok ? &output : NULL, &error) || !goes_on)
            return;
    }
    scheduler_commit(&self->scheduler, s, entry->end);
}
