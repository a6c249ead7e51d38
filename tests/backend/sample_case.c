#include "sample_case.h"

#include <stdlib.h>

#include "sample_search.h"

enum { MOST_HISTORY = 300, MOST_BIASES = 300, BANS = 3, MOST_DRAFTS = 2 };

/* ---- Making a case ---- */

typedef struct {
    uint32_t seed;
    int draws;
} dice;

static float fraction(dice *from) {
    return fabsf(noise(from->seed, CASE_ROWS, from->draws++));
}

static int below(dice *from, int limit) {
    return MIN((int)(fraction(from) * (float)limit), limit - 1);
}

#define ONE_OF(from, ...)                                                                          \
    ((const float[]){__VA_ARGS__})[below(from, COUNT_OF(((const float[]){__VA_ARGS__})))]

static float shaped_logit(logit_shape shape, float even) {
    float long_tailed = -logf(fabsf(even));
    switch (shape) {
    case PEAKED:
        return 1.7F * long_tailed - 6;
    case FLAT:
        return 2 * even;
    case TIED:
        return copysignf(1, even) * floorf(2 * long_tailed) / 2; /* with zeros of both signs */
    default:
        return 0.5F;
    }
}

/* Often one of the likeliest, so that what is done to it matters. */
static int32_t some_token(const sample_case *self, int row, dice *from) {
    const float *logits = self->logits + (size_t)row * self->vocabulary;
    int best = below(from, self->vocabulary), reach = (int)ONE_OF(from, 0, 100, 5000);
    for (int token = best, end = MIN(best + reach, self->vocabulary); token < end; token++)
        best = logits[token] > logits[best] ? token : best;
    return best;
}

static int32_t *add_list(sample_case *self, infer_range *range, int words) {
    *range = (infer_range){self->list_words, self->list_words + words};
    self->list_words += words;
    return self->lists + range->first;
}

/* It allows half of the tokens, a few, or none. */
static void add_mask(sample_case *self, int row, dice *from) {
    uint32_t *mask =
        (uint32_t *)add_list(self, &self->params[row].mask, (int)mask_words(self->vocabulary));
    float least = ONE_OF(from, 0, 0, 0, 0.995F, 0.995F, 1);
    for (int token = 0; token < self->vocabulary; token++)
        mask[token / MASK_BITS] |= (uint32_t)(noise(from->seed, CASE_ROWS + 1 + row, token) > least)
                                   << token % MASK_BITS;
}

static void add_penalties(sample_case *self, int row, dice *from) {
    sampling_params *p = &self->params[row];
    p->penalized = true;
    p->repetition_penalty = ONE_OF(from, 1, 1.3F, 0.8F);
    p->presence_penalty = ONE_OF(from, 0, 1.5F, -2);
    p->frequency_penalty = ONE_OF(from, 0, 0.25F, -0.5F);
    p->drafts = below(from, MIN(row, MOST_DRAFTS) + 1);
    add_list(self, &p->prompt, 1 + below(from, MOST_HISTORY));
    add_list(self, &p->reply, 1 + below(from, MOST_HISTORY));
    for (int i = p->prompt.first; i < p->reply.end; i++)
        self->lists[i] = some_token(self, row, from);
    self->lists[p->reply.first] = -1 - row;
}

static void add_biases_and_bans(sample_case *self, int row, dice *from) {
    int count = 1 + below(from, MIN(MOST_BIASES, self->vocabulary)), gap = self->vocabulary / count;
    int32_t *pairs = add_list(self, &self->params[row].biases, 2 * count);
    for (int i = 0; i < count; i++) {
        *pairs++ = i * gap + below(from, gap);
        *pairs++ = (int32_t)float_to_bits(ONE_OF(from, -100, -1, 2.5F, 9));
    }
    pairs = add_list(self, &self->params[row].bans, 2 * BANS);
    for (int i = 0; i < BANS; i++) {
        *pairs++ = self->tokens[row] + (i == 0);
        *pairs++ = i == 1 ? self->last_sampled[row] : some_token(self, row, from);
    }
}

static int32_t best_token(const float *logits, int count) {
    int32_t best = 0;
    for (int32_t token = 0; token < count; token++)
        best = logits[token] > logits[best] ? token : best;
    return best;
}

static void invent_row(sample_case *self, int row, dice *from) {
    float *logits = self->logits + (size_t)row * self->vocabulary;
    logit_shape shape = row < LOGIT_SHAPES ? (logit_shape)row : (logit_shape)(row % 2 * TIED);
    for (int token = 0; token < self->vocabulary; token++)
        logits[token] = shaped_logit(shape, noise(from->seed, row, token));
    self->last_sampled[row] = best_token(logits, self->vocabulary);
    self->tokens[row] = row % 2 ? self->last_sampled[row] : some_token(self, row, from);
    sampling_params *p = &self->params[row];
    p->top_k = (int)ONE_OF(from, 0, 0, 0, 0, 0, 1, 20, MAX_TOP_K, MAX_TOP_K + 1, 1000, 30000);
    p->temperature = ONE_OF(from, 1, 1, 0.7F, 0.05F, 1.5F, 4);
    p->top_p = ONE_OF(from, 1, 1, 1, 0.999F, 0.95F, 0.9F, 0.41F, 0.013F, 0);
    p->min_p = ONE_OF(from, 0, 0, 0, 1e-4F, 0.05F, 1);
    p->uniform = fraction(from);
    p->scored = below(from, 3) == 0;
    p->likeliest = (int16_t)below(from, MIN(INFER_MAX_LOGPROBS, self->vocabulary) + 1);
    if (below(from, 4) == 0)
        add_mask(self, row, from);
    if (below(from, 2) == 0)
        add_penalties(self, row, from);
    if (below(from, 3) == 0)
        add_biases_and_bans(self, row, from);
}

sample_case sample_case_new(int vocabulary, uint32_t seed) {
    size_t row_words = mask_words(vocabulary) + (size_t)2 * (MOST_HISTORY + MOST_BIASES + BANS);
    sample_case made = {vocabulary, calloc((size_t)CASE_ROWS * vocabulary, sizeof(float)),
                        .lists = calloc(CASE_ROWS * row_words, sizeof(int32_t))};
    assert_ok(made.logits && made.lists, &(infer_error){.message = "out of memory"});
    dice from = {seed, 0};
    for (int row = 0; row < CASE_ROWS; row++)
        invent_row(&made, row, &from);
    return made;
}

void sample_case_free(sample_case *self) {
    free(self->logits);
    free(self->lists);
}

vocabulary_cuts random_cuts(int vocabulary, int parts, uint32_t seed) {
    vocabulary_cuts cuts = {.parts = parts};
    dice from = {~seed, 0};
    for (int i = 1; i < parts; i++) {
        int left = vocabulary - cuts.at[i - 1];
        int size = below(&from, 6) == 0 ? 0 : below(&from, 2 * left / (parts - i + 1) + 1);
        cuts.at[i] = cuts.at[i - 1] + size;
    }
    cuts.at[parts] = vocabulary;
    return cuts;
}

/* ---- Running it, with all the parts on one device ---- */

enum { MOST_CALLS = 2 * MOST_CASE_PARTS * (6 + MOST_SEARCH_ROUNDS) };

typedef struct {
    test_device dev;
    int parts;
    sampling_args args[MOST_CASE_PARTS];
    call calls[MOST_CALLS];
    int call_count;
} sample_run;

static activation new_rows(sample_run *run, int width) {
    return tensor_new(&run->dev, CASE_ROWS, width, false).on_device;
}

/* The parts share what they gather. */
static exchange new_exchange(sample_run *run, exchange first_part, int width) {
    activation all = first_part.all.data ? first_part.all : new_rows(run, run->parts * width);
    return (exchange){run->parts > 1 ? new_rows(run, width) : all, all};
}

static void add_part(sample_run *run, const sample_case *c, int part, infer_range tokens) {
    test_device *dev = &run->dev;
    int width = tokens.end - tokens.first;
    tensor logits = tensor_new(dev, CASE_ROWS, width, true);
    for (int row = 0; width > 0 && row < CASE_ROWS; row++)
        memcpy(tensor_at(&logits, row, 0), c->logits + (size_t)row * c->vocabulary + tokens.first,
               width * sizeof(float));
    tensor_write(dev, &logits);
    const sampling_args *first = run->args;
    static const sample_results zeros;
    sampling_args made = {
        .logits = logits.on_device,
        .work = new_rows(run, width),
        .first_token = tokens.first,
        .part = part,
        .lists = new_exchange(run, first->lists, TOP_K_LIST),
        .raw_lists = new_exchange(run, first->raw_lists, TOP_K_LIST),
        .tallies = new_exchange(run, first->tallies, TALLY_FLOATS),
        .picks = new_exchange(run, first->picks, PICK_FLOATS),
        .counts = (int32_t *)new_rows(run, width).data,
        .searches = test_device_upload_garbage(dev, CASE_ROWS * sizeof(search_row)),
        .sampled = test_device_upload(dev, c->last_sampled, sizeof c->last_sampled),
        .scored = test_device_upload(dev, &zeros, sizeof zeros),
    };
    run->args[part] = made;
}

static void add_op(sample_run *run, op_kind kind, bool raw, bool first_round) {
    for (int part = 0; part < run->parts; part++) {
        call *made = &run->calls[run->call_count++];
        *made = (call){kind, true, .sampling = run->args[part]};
        made->sampling.raw = raw;
        made->sampling.first_round = first_round;
    }
}

/* Copies stand in for the all-gather of the exchange at `offset` in the arguments. */
static void add_gather(sample_run *run, size_t offset) {
    for (int part = 0; run->parts > 1 && part < run->parts; part++) {
        const exchange *e = (const exchange *)((const char *)&run->args[part] + offset);
        activation window = {e->all.data + (size_t)part * e->own.width, e->own.width,
                             e->all.stride};
        run->calls[run->call_count++] = (call){OP_SELECT, true, .select = {e->own, window}};
    }
}

static void add_calls(sample_run *run, sampling_needs needs) {
    add_op(run, OP_ADJUST, false, false);
    add_op(run, OP_TOP_K, false, false);
    add_gather(run, offsetof(sampling_args, lists));
    add_op(run, OP_SAMPLE, false, false);
    add_op(run, OP_TOP_K, true, false);
    add_gather(run, offsetof(sampling_args, raw_lists));
    for (int round = 0; round < needs.search_rounds; round++) {
        add_op(run, OP_SEARCH, false, round == 0);
        add_gather(run, offsetof(sampling_args, tallies));
    }
    add_op(run, OP_PICK, false, false);
    add_gather(run, offsetof(sampling_args, picks));
    add_op(run, OP_SCORE, false, false);
}

static batch make_batch(test_device *dev, const sample_case *c) {
    static const int32_t slots[CASE_ROWS] = {3, 7, 0, 1, 6, 2, 5, 4};
    batch step = test_device_prompt(dev, CASE_ROWS);
    const int32_t *counting = step.positions;
    step.positions = step.tokens;
    step.sequences = step.outputs = CASE_ROWS;
    step.row_sequences = step.sequence_starts = step.output_rows = counting;
    step.state_slots = slots;
    step.tokens = c->tokens;
    step.sampling = c->params;
    step.lists = c->lists;
    step.list_words = c->list_words;
    return step;
}

sample_results sample_case_run(const sample_case *self, const op_suite *suite,
                               vocabulary_cuts cuts) {
    static sample_run run;
    memset(&run, 0, sizeof run);
    run.dev = test_device_open(suite->backend, suite->options, 0);
    run.parts = cuts.parts;
    for (int part = 0; part < cuts.parts; part++)
        add_part(&run, self, part, (infer_range){cuts.at[part], cuts.at[part + 1]});
    batch step = make_batch(&run.dev, self);
    add_calls(&run, find_sampling_needs(&step));
    test_device_step(&run.dev, &step, run.calls, run.call_count);

    sample_results first, got;
    infer_error error;
    for (int part = 0; part < cuts.parts; part++) {
        int32_t sampled[CASE_ROWS];
        const sampling_args *args = &run.args[part];
        assert_ok(suite->backend->read(run.dev.device, &got, args->scored, sizeof got, &error) &&
                      suite->backend->read(run.dev.device, sampled, args->sampled, sizeof sampled,
                                           &error),
                  &error);
        if (part == 0)
            first = got;
        assert_memory_equal(&got, &first, sizeof got);
        for (int row = 0; row < CASE_ROWS; row++)
            assert_int_equal(sampled[row], got.rows[row].token);
    }
    test_device_close(&run.dev);
    return got;
}
