/* What a plan is said to need is what an engine takes, and what it is said to lack is enough. */
#include "base/numbers.h"
#include "test_engine.h"

static const char *const MODELS[] = {DENSE,   MOE,      HYBRID,        DELTANET, SPARSE_MLA,
                                     FP8_MOE, INT4_MOE, HALF_WINDOWED, GEMMA};

static infer_fit fit_in(const test_engine *llm, const infer_engine_options *options,
                        const uint64_t *rank_bytes) {
    infer_fit_options how;
    infer_fit_options_init(&how, sizeof how);
    how.rank_bytes = rank_bytes;
    how.quick = true;
    infer_fit fit = {.size = sizeof fit};
    infer_error error;
    assert_ok(!infer_plan_capacity(llm->plan, options, &how, &fit, &error), &error);
    return fit;
}

/* A plan measures only one of the ranks that are alike, and an engine measures them all. */
TEST(each_rank_takes_what_was_planned) {
    static const int sizes[][2] = {{1, 3}, {1, 4}, {1, 8}, {2, 3}};
    for (size_t i = 0; i < COUNT_OF(MODELS) * COUNT_OF(sizes); i++) {
        const int *size = sizes[i % COUNT_OF(sizes)];
        infer_engine_options options = exact_options();
        options.max_context = 0;
        options.max_sequences = 2;
        options.describe_fit = true;
        test_engine llm = test_engine_open_planned(MODELS[i / COUNT_OF(sizes)],
                                                   STAGES(size[0], size[1]), &options);
        const infer_engine_info *info = infer_engine_describe(llm.engine);
        infer_fit fit = fit_in(&llm, &options, NULL);
        for (int rank = 0; rank < size[0] * size[1]; rank++) {
            assert_int_equal(fit.ranks[rank].weight_bytes, info->ranks[rank].weight_bytes);
            assert_int_equal(fit.ranks[rank].kv_bytes, info->ranks[rank].kv_bytes);
            assert_int_equal(fit.ranks[rank].state_bytes, info->ranks[rank].state_bytes);
            assert_int_equal(fit.ranks[rank].work_bytes, info->fit->ranks[rank].work_bytes);
            assert_true(fit.ranks[rank].work_bytes >= info->ranks[rank].work_bytes);
        }
        assert_int_equal(fit.pool_tokens, info->kv_pages * info->page_tokens);
        assert_int_equal(fit.sequences, infer_engine_capacity(llm.engine, fit.context));
        test_engine_close(&llm);
    }
}

TEST(what_is_short_is_just_enough) {
    enum { RANKS = 3 };
    for (size_t i = 0; i < 2 * COUNT_OF(MODELS); i++) {
        infer_engine_options options = exact_options();
        test_engine llm = test_engine_open(MODELS[i / 2], RANKS, &options);
        options.float32 = false;
        options.device = i % 2 ? INFER_DEVICE_CPU : INFER_DEVICE_AUTO;
        options.allreduce = INFER_ALLREDUCE_NCCL;
        options.max_sequences = 5;
        options.saved_states = 2;
        /* The batch's size follows the memory, up to that of the context. */
        uint64_t sizes[RANKS] = {1, MEBIBYTE / 4, 1000};
        for (int round = 0; round < 2; round++) {
            infer_fit fit = fit_in(&llm, &options, sizes);
            assert_int_equal(fit.on_gpu, i % 2 == 0);
            for (int rank = 0; rank < RANKS; rank++)
                sizes[rank] += fit.ranks[rank].short_bytes;
        }
        assert_true(fit_in(&llm, &options, sizes).fits);
        sizes[1]--;
        infer_fit fit = fit_in(&llm, &options, sizes);
        assert_false(fit.fits);
        assert_int_equal(fit.ranks[1].needed_bytes, sizes[1] + 1);
        assert_contains(fit.shortage, "rank 1 is 1 B short");
        test_engine_close(&llm);
    }
}

TEST(ranks_on_one_memory_are_short_together) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 3, &options);
    infer_fit_options how = {sizeof how, (uint64_t[]){1000, 1000, UINT32_MAX}, (int[]){7, 7, 8},
                             .advise = true};
    infer_fit fit = {.size = sizeof fit};
    infer_error error;
    assert_ok(!infer_plan_capacity(llm.plan, &options, &how, &fit, &error), &error);
    assert_contains(fit.shortage, "the memory that 2 ranks share is");
    assert_true(fit.ranks[0].short_bytes > fit.ranks[0].needed_bytes);
    assert_int_equal(fit.ranks[2].short_bytes + (uint64_t)fit.remedy_count, 0);
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rank_takes_what_was_planned),
        cmocka_unit_test(what_is_short_is_just_enough),
        cmocka_unit_test(ranks_on_one_memory_are_short_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
