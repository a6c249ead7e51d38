#include "engine/machines/check_messages.h"

#include <math.h>

#include "engine/machines/check_batch.h"

/* More than any memory, and small enough to add up. */
#define MOST_BYTES ((uint64_t)1 << 56)

bool kernel_list_has(char names[KERNEL_NAMES_BYTES], const char *name) {
    names[KERNEL_NAMES_BYTES - 1] = '\0';
    for (size_t length = strlen(name); *names; names += strspn(names, ", ")) {
        size_t next = strcspn(names, ", ");
        if (next == length && memcmp(names, name, length) == 0)
            return true;
        names += next;
    }
    return false;
}

/* ---- Orders ---- */

bool open_order_is_valid(message got) {
    const open_order *order = got.data;
    if (!message_is(got, ORDER_OPEN, sizeof *order + 1))
        return false;
    const int64_t counts[] = {order->max_context, order->max_sequences, order->step_tokens,
                              order->allreduce,   order->gpu_tiles,     order->moe_ep};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (!within(counts[i], INT32_MIN, INT32_MAX))
            return false;
    return within(order->tp, 1, INFER_MAX_RANKS) &&
           within(order->pp, 1, INFER_MAX_RANKS / order->tp) &&
           ((const char *)got.data)[got.bytes - 1] == '\0';
}

bool load_order_is_valid(message got, const step_limits *limits) {
    const load_order *order = got.data;
    return message_is(got, ORDER_LOAD, sizeof *order) && within(order->pages, 1, INT32_MAX) &&
           within(order->saved_states, 0, INFER_MAX_SAVED_STATES) &&
           within(order->counted_tokens, 0, limits->counted_tokens);
}

bool step_order_is_valid(message got, const runtime_spec *spec, int unfinished,
                         int earlier_outputs) {
    const step_order *order = got.data;
    if (got.bytes < sizeof *order || !within(order->phase, 0, NO_PHASE) ||
        !within(order->timing, 0, TIME_OPS))
        return false;
    switch (order->kind) {
    case ORDER_START:
        return unfinished < runtime_most_steps(spec->plan) &&
               batch_is_valid((const flat_batch *)(order + 1), got.bytes - sizeof *order, spec,
                              earlier_outputs);
    case ORDER_DISCARD:
        return spec->backend->discard && within(order->pages.first, 0, order->pages.end) &&
               order->pages.end <= spec->pages;
    default:
        return order->kind == ORDER_FINISH || order->kind == ORDER_COUNT ||
               order->kind == ORDER_CLOSE;
    }
}

/* ---- Replies ---- */

/* Its free bytes may be any number, as memory that cannot be measured counts as endless. */
static bool device_is_valid(const device_facts *facts) {
    return memchr(facts->name, '\0', sizeof facts->name) && facts->threads >= 0 &&
           MAX(facts->reserved_bytes, facts->workspace_bytes) <= MOST_BYTES;
}

bool devices_reply_is_valid(message got, infer_range ranks) {
    const devices_reply *reply = got.data;
    bool valid = message_is(got, REPLY_DEVICES, sizeof *reply);
    for (int rank = ranks.first; valid && rank < ranks.end; rank++)
        valid = device_is_valid(&reply->devices[rank]);
    return valid;
}

bool loaded_reply_is_valid(message got) {
    return message_is(got, REPLY_LOADED, sizeof(loaded_reply));
}

bool observed_reply_is_valid(message got, const step_limits *limits) {
    const observed_reply *reply = got.data;
    return message_is(got, REPLY_OBSERVED, sizeof *reply) &&
           memchr(reply->name, '\0', sizeof reply->name) && within(reply->rows, 1, limits->rows) &&
           reply->width > 0 &&
           got.bytes - sizeof *reply >= (size_t)reply->rows * (size_t)reply->width * sizeof(float);
}

bool counted_reply_is_valid(message got) {
    const counted_reply *reply = got.data;
    bool valid = message_is(got, REPLY_COUNTED, sizeof *reply);
    for (step_phase phase = 0; valid && phase < PHASES; phase++)
        for (const counted_op *o = reply->ops[phase]; o < reply->ops[phase] + INFER_MAX_OPS; o++)
            valid &= isfinite(o->seconds) && isfinite(o->bytes) && isfinite(o->flops);
    return valid;
}

/* Those that no request asked for were never written, so a wild one is no reason to refuse. */
static void clamp_likeliest(scored_token *scored, int vocabulary) {
    for (infer_choice *c = scored->likeliest; c < scored->likeliest + INFER_MAX_LOGPROBS; c++)
        c->token = MIN(MAX(c->token, 0), vocabulary - 1);
}

bool finished_reply_read(message got, result_counts counts, step_results *results) {
    finished_reply *reply = got.data;
    size_t bytes = sizeof *reply + token_bytes(counts) + scored_bytes(counts) + logit_bytes(counts);
    if (!message_is(got, REPLY_FINISHED, bytes) ||
        memcmp(&reply->counts, &counts, sizeof counts) != 0)
        return false;
    int32_t *tokens = (int32_t *)(reply + 1);
    scored_token *scored = (scored_token *)(tokens + counts.outputs);
    for (int i = 0; i < counts.outputs; i++)
        if (!within(tokens[i], SAMPLE_ALL_MASKED, counts.vocabulary - 1))
            return false;
    for (int i = 0; i < counts.scored; i++)
        clamp_likeliest(&scored[i], counts.vocabulary);
    results->tokens = tokens;
    results->scored = scored;
    results->logits = (const float *)(scored + counts.scored);
    return true;
}
