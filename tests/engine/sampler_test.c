#include <math.h>
#include <stdlib.h>

#include "engine/sampler.h"
#include "test_engine.h"

/* Five likely tokens, then enough others that a top-k of them all needs the general path. */
enum { LIKELY = 5, VOCABULARY = 100, SAMPLES = 20000 };
static const double CHANCES[LIKELY] = {0.1, 0.4, 0.05, 0.3, 0.15};
#define UNLIKELY_LOGIT (-60.0F)

static arena memory;
static sampler host_sampler;
static float logits[VOCABULARY];
static const uint32_t *mask;

static int prepare(void **state) {
    (void)state;
    for (int token = 0; token < VOCABULARY; token++)
        logits[token] = token < LIKELY ? (float)log(CHANCES[token]) + 2 : UNLIKELY_LOGIT;
    infer_error error;
    return !sampler_init(&host_sampler, VOCABULARY, &memory, &error);
}

static infer_request_options sampling(float temperature) {
    infer_request_options options = plain_request(NULL, 0, 1);
    options.temperature = temperature;
    return options;
}

/* Each count must be within five standard deviations of what the unscaled weights expect. */
static void check_counts(infer_request_options options, const double weights[LIKELY]) {
    int counts[VOCABULARY] = {0};
    for (int i = 0; i < SAMPLES; i++)
        counts[sampler_sample(&host_sampler, logits, &options, NULL, mask,
                              sampler_uniform((uint64_t)i / 100, i % 100))]++;
    double total = 0;
    for (int token = 0; token < LIKELY; token++)
        total += weights[token];
    for (int token = 0; token < VOCABULARY; token++) {
        double chance = token < LIKELY ? weights[token] / total : 0;
        assert_true(fabs(counts[token] - SAMPLES * chance) <=
                    5 * sqrt(SAMPLES * chance * (1 - chance)));
    }
}

/* A top-k that cuts nothing likely changes the path, and must not change the chances. */
static void check_distribution(infer_request_options options, const double weights[LIKELY]) {
    static const int harmless[] = {0, MAX_TOP_K, VOCABULARY - 1, 2 * VOCABULARY};
    for (int i = 0; i < 4; i++) {
        options.top_k = harmless[i];
        check_counts(options, weights);
    }
}

TEST(temperature) {
    check_distribution(sampling(1), CHANCES);
    check_distribution(sampling(0.5F), (double[]){0.01, 0.16, 0.0025, 0.09, 0.0225});
    check_distribution(sampling(0), (double[]){0, 1, 0, 0, 0});
    check_distribution(sampling(1e-30F), (double[]){0, 1, 0, 0, 0});
}

TEST(top_p_keeps_the_token_that_crosses_it) {
    infer_request_options options = sampling(1);
    options.top_p = 0.75F;
    check_distribution(options, (double[]){0, 0.4, 0, 0.3, 0.15});
    options.top_p = 0;
    check_distribution(options, (double[]){0, 1, 0, 0, 0});
}

TEST(min_p_is_relative_to_the_best) {
    infer_request_options options = sampling(1);
    options.min_p = 0.2F;
    check_distribution(options, (double[]){0.1, 0.4, 0, 0.3, 0.15});
}

TEST(top_p_counts_what_top_k_left) {
    infer_request_options options = sampling(1);
    options.top_k = 3;
    check_counts(options, (double[]){0, 0.4, 0, 0.3, 0.15});
    options.top_p = 0.75F;
    check_counts(options, (double[]){0, 0.4, 0, 0.3, 0});
}

static int worst_first(const void *a, const void *b) {
    const infer_choice *x = a, *y = b;
    if (x->logprob != y->logprob)
        return x->logprob < y->logprob ? -1 : 1;
    return y->token - x->token;
}

enum { WIDE = 5000 };

/* The highest logit must be 0. */
static int32_t top_p_by_sorting(const float *row, float top_p, float uniform) {
    static infer_choice sorted[WIDE];
    double total = 0, kept = 0;
    for (int32_t token = 0; token < WIDE; token++) {
        sorted[token] = (infer_choice){token, expf(row[token])};
        total += sorted[token].logprob;
    }
    qsort(sorted, WIDE, sizeof *sorted, worst_first);
    int at = WIDE;
    while (at == WIDE || (at > 0 && kept < top_p * total))
        kept += sorted[--at].logprob;
    for (double left = uniform * kept; left >= sorted[at].logprob; at++)
        left -= sorted[at].logprob;
    return sorted[at].token;
}

TEST(top_p_picks_what_a_full_sort_would) {
    static const float spreads[] = {0, 1e-6F, 0.1F, 5, 200}; /* from all tied to mostly 0 */
    static float row[WIDE];
    sampler wide;
    infer_error error;
    assert_ok(sampler_init(&wide, WIDE, &memory, &error), &error);
    infer_request_options options = sampling(1);
    for (int trial = 0; trial < 100; trial++) {
        for (int token = 0; token < WIDE; token++)
            row[token] = -spreads[trial % 5] * sampler_uniform((uint64_t)trial, token);
        row[trial] = 0;
        options.top_p = (float)trial / 100;
        float uniform = sampler_uniform(1, trial);
        assert_int_equal(sampler_sample(&wide, row, &options, NULL, NULL, uniform),
                         top_p_by_sorting(row, options.top_p, uniform));
    }
}

TEST(a_mask_applies_before_top_k_and_top_p) {
    static const uint32_t no_best[4] = {~2U, ~0U, ~0U, ~0U}, just_two[4] = {5}, nothing[4] = {0};
    infer_request_options options = sampling(1);
    options.top_p = 0.6F;
    mask = no_best;
    check_distribution(options, (double[]){0, 0, 0, 0.3, 0.15});
    check_distribution(sampling(0), (double[]){0, 0, 0, 1, 0});
    mask = just_two;
    check_distribution(sampling(1), (double[]){0.1, 0, 0.05, 0, 0});
    mask = NULL;
    assert_int_equal(sampler_sample(&host_sampler, logits, &options, NULL, nothing, 0),
                     SAMPLE_ALL_MASKED);
}

static int32_t greedy_after(infer_request_options options, history past) {
    token_counts counts = {0};
    infer_error error;
    for (history part = {past.tokens, 1, past.prompt_count}; part.count <= past.count; part.count++)
        assert_ok(token_counts_update(&counts, &options, part, VOCABULARY, &error), &error);
    int32_t token = sampler_sample(&host_sampler, logits, &options, &counts, NULL, 0);
    token_counts_free(&counts);
    return token;
}

/* Token 1 leads token 3 by 0.288, with a logit of 1.08. */
TEST(penalties) {
    static const int32_t repeats[] = {1, 1, 1};
    history in_prompt = {repeats, 3, 3}, once = {repeats, 3, 2}, twice = {repeats, 3, 1};
    infer_request_options options = sampling(0);
    options.repetition_penalty = 1.3F; /* applied once, it is not enough */
    assert_int_equal(greedy_after(options, in_prompt), 1);
    options.repetition_penalty = 1.4F;
    assert_int_equal(greedy_after(options, in_prompt), 3);

    options = sampling(0);
    options.presence_penalty = 0.2F;
    assert_int_equal(greedy_after(options, twice), 1);
    options.presence_penalty = 0.3F;
    assert_int_equal(greedy_after(options, in_prompt), 1);
    assert_int_equal(greedy_after(options, once), 3);

    options = sampling(0);
    options.frequency_penalty = 0.2F;
    assert_int_equal(greedy_after(options, once), 1);
    assert_int_equal(greedy_after(options, twice), 3);
}

TEST(log_probabilities) {
    infer_choice likeliest[3];
    int count = 3;
    assert_float_equal(sampler_score(&host_sampler, logits, 2, likeliest, &count), log(0.05), 1e-5);
    static const int32_t order[] = {1, 3, 4};
    assert_int_equal(count, 3);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(likeliest[i].token, order[i]);
        assert_float_equal(likeliest[i].logprob, log(CHANCES[order[i]]), 1e-5);
    }
}

TEST(bad_settings_are_refused_by_name) {
    infer_error error;
    infer_request_options options = sampling(NAN);
    assert_false(sampler_check(&options, &error));
    assert_contains(error.message, "temperature");
    options = sampling(1);
    options.top_p = 1.5F;
    assert_false(sampler_check(&options, &error));
    assert_contains(error.message, "top_p");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(min_p_is_relative_to_the_best),
        cmocka_unit_test(top_p_counts_what_top_k_left),
        cmocka_unit_test(top_p_picks_what_a_full_sort_would),
        cmocka_unit_test(a_mask_applies_before_top_k_and_top_p),
        cmocka_unit_test(penalties),
        cmocka_unit_test(log_probabilities),
        cmocka_unit_test(bad_settings_are_refused_by_name),
    };
    int failures = cmocka_run_group_tests(tests, prepare, NULL);
    arena_free(&memory);
    return failures;
}
