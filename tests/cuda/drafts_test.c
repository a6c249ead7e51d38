/* On simulated GPUs, a draft's row gets the bits of a plain decode step, in a few graphs. */
#include "base/numbers.h"
#include "cuda/kernels.h"
#include "engine/engine.h"
#include "given_drafts.h"
#include "runtime/workers.h"
#include "same_bits.h"
#include "sim.h"

enum { PROMPT = 7, REPLY = 20, EXPERT_ROWS = 4, SHORT_SPLITS = 4 /* a row of the tile table */ };

#define SIZES                                                                                      \
    "\"vocab_size\": 100, \"hidden_size\": 32, \"intermediate_size\": 32, \"head_dim\": 24,"       \
    "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"num_hidden_layers\": 2,"            \
    "\"max_position_embeddings\": 64"

/* Their attention takes the prompts' kernel. A Mamba head has two blocks, and a DeltaNet head does
 * not fit in registers. */
static const char WIDE_MAMBA[] =
    "{\"model_type\": \"nemotron_h\", " SIZES ", \"hybrid_override_pattern\": \"M*\","
    "\"mamba_num_heads\": 2, \"mamba_head_dim\": 40, \"n_groups\": 1, \"ssm_state_size\": 20}";
static const char WIDE_DELTANET[] =
    "{\"model_type\": \"qwen3_next\", " SIZES ", \"num_experts\": 0,"
    "\"full_attention_interval\": 2, \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 1,"
    "\"linear_key_head_dim\": 130, \"linear_value_head_dim\": 66}";

static infer_engine_options on_gpus(void) {
    infer_engine_options options = default_options(INFER_DEVICE_CUDA);
    options.max_sequences = 2;
    return options;
}

static void check(const char *model, int tp, infer_engine_options options, int requests,
                  int prompt) {
    test_engine llm = test_engine_open(model, tp, &options);
    assert_in_range(check_same_bits(llm, requests, prompt, REPLY), 1, REPLY - 3);
}

TEST(in_attention_of_each_kind) {
    infer_engine_options options = on_gpus();
    check(GEMMA, 1, options, 1, PROMPT);
    check(SPARSE_MLA, 1, options, 1, PROMPT);
    options.gpu_tiles = SHORT_SPLITS;
    check(DENSE, 1, options, 1, 4 * PAGE_TOKENS);
}

TEST(in_experts) {
    check(INT4_MOE, 1, on_gpus(), 1, PROMPT);
}

TEST(in_recurrent_state) {
    infer_engine_options options = on_gpus();
    check(HYBRID, 2, options, 1, PROMPT);
    check(DELTANET, 3, options, 2, PROMPT);
    options.max_sequences = 1;
    check(WIDE_MAMBA, 1, options, 1, PROMPT);
    check(WIDE_DELTANET, 1, options, 1, PROMPT);
}

static int exact_rows(const char *model, int tp, infer_engine_options options) {
    test_engine llm = test_engine_open(model, tp, &options);
    int rows = llm.engine->scheduler.exact_rows;
    test_engine_close(&llm);
    return rows;
}

TEST(steps_stay_within_the_rows_whose_bits_agree) {
    infer_engine_options options = on_gpus();
    assert_int_equal(exact_rows(MOE, 1, options), EXPERT_ROWS);
    options.allreduce = INFER_ALLREDUCE_NCCL;
    assert_int_equal(exact_rows(DENSE, 2, options), EXACT_ROWS);
    assert_int_equal(exact_rows(DENSE, 3, options), 1);
    options.gpu_plain = true;
    assert_int_equal(exact_rows(DENSE, 1, options), 1);
}

static int draft_zeros(void *user, history past, int32_t *drafts, int most) {
    (void)user;
    int count = MIN(most, past.count % EXACT_ROWS);
    memset(drafts, 0, (size_t)count * sizeof *drafts);
    return count;
}

/* Returns its steps. */
static uint64_t run_pair(const test_engine *llm) {
    static const int32_t first[] = {5};
    infer_request_options request = plain_request(first, 1, EXACT_ROWS + 1);
    infer_engine_begin_trial(llm->engine, 2, false);
    infer_request *pair[] = {test_engine_submit(llm, &request), test_engine_submit(llm, &request)};
    read_answer(pair[0]);
    read_answer(pair[1]);
    infer_trial trial = {.size = sizeof trial};
    infer_engine_end_trial(llm->engine, &trial);
    return trial.prefill.steps + trial.decode.steps;
}

TEST(one_graph_for_each_size_serves_however_the_rows_are_dealt) {
    enum { RANKS = 2, GRAPHS = 2 /* for 2 rows without drafts, and for 5 to 8 with */ };
    infer_engine_options options = on_gpus();
    options.saved_states = 0;
    test_engine llm = test_engine_open(DELTANET, RANKS, &options);
    give_drafts(llm.engine, draft_zeros, NULL);
    uint64_t handles = sim_get_trace().live;
    run_pair(&llm);
    sim_trace before = sim_get_trace();
    uint64_t steps = run_pair(&llm);
    sim_trace after = sim_get_trace();
    test_engine_close(&llm);
    assert_int_equal(after.live - handles, RANKS * GRAPHS);
    assert_int_equal(after.graph_launches - before.graph_launches, RANKS * steps);
    assert_int_equal(after.launches, before.launches);
    assert_int_equal(after.collectives, before.collectives);
}

static const infer_engine *staged;
static int steps_between, overlapping_ranks;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(runtime_start) __real_runtime_start, __wrap_runtime_start;

bool __wrap_runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    if (staged && self != staged->runtime && staged->steps_in_flight > 0) {
        const runtime *stages = staged->runtime;
        steps_between++;
        for (int rank = 0; rank < stages->worker_count; rank++)
            overlapping_ranks += stages->workers[rank].begun != stages->started;
    }
    return __real_runtime_start(self, step, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Else a stage could capture a graph on a GPU that waits for a collective of the draft model's. */
TEST(a_draft_model_waits_for_the_stages_whose_gpus_it_shares) {
    static const int32_t first[] = {5};
    infer_engine_options options = exact_options();
    test_engine draft = test_engine_open(DENSE, 2, &options);
    options = on_gpus();
    options.speculate = INFER_SPECULATE_AUTO;
    options.draft_model = draft.plan;
    options.draft_tokens = 1;
    test_engine llm = test_engine_open_planned(DENSE, STAGES(3, 1), &options);
    staged = llm.engine;
    infer_request_options request = plain_request(first, 1, PROMPT);
    infer_engine_begin_trial(llm.engine, 2, false);
    infer_request *pair[] = {test_engine_submit(&llm, &request),
                             test_engine_submit(&llm, &request)};
    read_answer(pair[0]);
    read_answer(pair[1]);
    test_engine_close(&llm);
    test_engine_close(&draft);
    staged = NULL;
    assert_true(steps_between > 0);
    assert_int_equal(overlapping_ranks, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_attention_of_each_kind),
        cmocka_unit_test(in_experts),
        cmocka_unit_test(in_recurrent_state),
        cmocka_unit_test(steps_stay_within_the_rows_whose_bits_agree),
        cmocka_unit_test(one_graph_for_each_size_serves_however_the_rows_are_dealt),
        cmocka_unit_test(a_draft_model_waits_for_the_stages_whose_gpus_it_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
