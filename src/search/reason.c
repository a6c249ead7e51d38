#include "search/reason.h"

#include <math.h>

/* Smaller differences are not worth naming. */
#define NOTABLE 0.005

static const char *const PART_NAMES[INFER_TIME_PARTS] = {
    "reading memory", "arithmetic", "launching kernels", "messages between ranks",
    "waiting for other stages"};

/* For each new token of the batch. */
static double part_seconds(const infer_estimate *e, infer_time_part part) {
    double whole = e->prefill_parts[part] + e->token_parts[part] * (e->work.new_tokens - 1);
    return whole / e->work.batch / e->work.new_tokens;
}

static void put_causes(const infer_estimate *winner, const infer_estimate *other, buffer *out) {
    double changes[INFER_TIME_PARTS];
    infer_time_part saved = 0, spent = 0;
    for (infer_time_part part = 0; part < INFER_TIME_PARTS; part++) {
        changes[part] = (part_seconds(winner, part) - part_seconds(other, part)) /
                        seconds_for_each_token(other);
        saved = changes[part] < changes[saved] ? part : saved;
        spent = changes[part] > changes[spent] ? part : spent;
    }
    if (winner->work.batch != other->work.batch)
        buffer_format(out, " It has room for %d sequences, against %d.", winner->work.batch,
                      other->work.batch);
    buffer_format(out, " Of the runner-up's time, it saves %.0f%% on %s", -100 * changes[saved],
                  PART_NAMES[saved]);
    if (changes[spent] > NOTABLE)
        buffer_format(out, ", and adds %.0f%% on %s", 100 * changes[spent], PART_NAMES[spent]);
    buffer_append_text(out, ".");
}

const char *reason_for(const infer_estimate *winner, const infer_estimate *runner_up,
                       infer_objective objective, arena *memory, infer_error *error) {
    double ratio = seconds_for_each_token(winner) / seconds_for_each_token(runner_up);
    buffer text = {0};
    if (ratio > 1 - 2 * NOTABLE) {
        buffer_format(
            &text, "The runner-up is within %.0f%%, too close to call, so the simpler plan wins.",
            fmax(ceil(100 * fabs(ratio - 1)), 1));
    } else {
        if (objective == INFER_OBJECTIVE_LATENCY)
            buffer_format(&text, "The winner takes %.0f%% less time than the runner-up.",
                          100 * (1 - ratio));
        else
            buffer_format(&text, "The winner makes %.0f%% more tokens a second than the runner-up.",
                          100 * (1 / ratio - 1));
        put_causes(winner, runner_up, &text);
    }
    const char *kept =
        buffer_check(&text, error) ? arena_copy(memory, text.data, text.length, error) : NULL;
    buffer_free(&text);
    return kept;
}
