/* A request's guesses from its own text and its constraint. No other request's text is used, as
 * timing and counts would give that away. */
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/engine.h"

/* Of long prompts, in each step: under a millisecond's work, and more than a step reads of them. */
enum { MOST_READ_AT_ONCE = 4096 };

/* By forced_token.is_sure. Even a sure one fails where the model cuts the text differently. */
static const float FORCED_PRIORS[2] = {0.6F, 0.85F};

hit_rate drafts_learn(open_guesses *self, const infer_request *request) {
    const sequence *s = &request->sequence;
    hit_rate tally = {0};
    if (s->length <= self->at || sequence_tokens(s)[s->length - 1] < 0)
        return tally;
    for (int i = 0; i < MIN(self->made.count, s->length - self->at) && tally.hits == tally.tries;
         i++) {
        bool hit = sequence_tokens(s)[self->at + i] == self->made.tokens[i];
        if (self->records[i])
            hit_rate_add(self->records[i], hit);
        tally = (hit_rate){tally.hits + (float)hit, tally.tries + 1};
    }
    self->made.count = 0;
    return tally;
}

void text_drafts_read(infer_engine *self) {
    int allowance = MOST_READ_AT_ONCE, room = MOST_LOOKUP_TOKENS;
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link)) {
        infer_request *request = request_of(s);
        if (!request->drafts && request_room(request, s->length) > 1)
            request->drafts = calloc(1, sizeof *request->drafts);
        if (!request->drafts)
            continue;
        drafts_learn(&request->drafts->from_text, request);
        lookup *text = &request->drafts->text;
        if (s->length > room) {
            lookup_free(text);
            continue;
        }
        room -= s->length;
        int known = s->length - (sequence_tokens(s)[s->length - 1] < 0);
        int count = MIN(known, text->text.length + MAX(allowance, 1 + MAX_DRAFTS));
        allowance -= MIN(count - text->text.length, allowance);
        infer_error ignored;
        if (!lookup_read(text, sequence_tokens(s), count, request->prompt_length, &ignored))
            lookup_free(text);
    }
}

bool drafts_try_token(infer_request *request, int index, int32_t token) {
    const infer_request_options *o = &request->options;
    const end_tokens *ends = &request->end_tokens;
    sequence *s = &request->sequence;
    history past = {sequence_tokens(s), s->length + index, request->prompt_length};
    infer_error ignored;
    return token_bans_allow(&request->engine->model->bans, past, token) &&
           (o->ignore_eos || !token_run_has((token_run){ends->ids, ends->count}, token)) &&
           !token_run_has((token_run){o->stop_tokens, (int)o->stop_token_count}, token) &&
           sequence_put(s, past.count, token, &ignored) &&
           (!request->matcher ||
            matcher_goes_on(request->matcher,
                            (token_ids){sequence_tokens(s) + s->length, index + 1}));
}

/* At each position, the likelier of the lookup's guess and the constraint's. The lookup's later
 * ones count only as long as the drafts follow it. */
guesses text_drafts_guess(infer_request *request, int most) {
    request_drafts *own = request->drafts;
    const sequence *s = &request->sequence;
    if (!own)
        return (guesses){0};
    bool is_read = own->text.text.length == s->length;
    guesses copied = lookup_guess(&own->text, sequence_tokens(s), is_read ? most : 0);
    open_guesses *out = &own->from_text;
    *out = (open_guesses){.at = s->length};
    for (int i = 0; i < most; i++) {
        bool copies = i < copied.count && drafts_try_token(request, i, copied.tokens[i]);
        forced_token forced = {.token = -1};
        if (request->matcher)
            forced = matcher_find_forced(request->matcher, (token_ids){out->made.tokens, i});
        hit_rate *record = &own->forced_rates[forced.is_sure];
        float chance = hit_rate_chance(*record, FORCED_PRIORS[forced.is_sure]);
        if (forced.token >= 0 && (!copies || chance > copied.chances[i])) {
            if (!drafts_try_token(request, i, forced.token))
                break;
            copied.count = copies && copied.tokens[i] == forced.token ? copied.count : 0;
            out->records[i] = record;
            guesses_add(&out->made, forced.token, chance);
        } else if (copies) {
            guesses_add(&out->made, copied.tokens[i], copied.chances[i]);
        } else {
            break;
        }
    }
    return out->made;
}
