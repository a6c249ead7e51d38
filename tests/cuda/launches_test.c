/* How many kernels and cuBLAS matmuls a layer takes, from the simulator's trace. */
#include <sched.h>
#include <stdio.h>

#include "base/numbers.h"
#include "sim.h"
#include "test_engine.h"

enum { MOST_SEQUENCES = 16, LONG_PROMPT = 300, NEW_TOKENS = 8, MOST_ROWS = 80 };

static const int32_t PROMPT[LONG_PROMPT] = {5, 250, 17, 99, 3};

typedef struct {
    uint64_t launches, graphs;
} counts;

static test_engine open_layers(const char *type, int layers, int tp, int sequences) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": %d, \"vocab_size\": 300,"
             "\"hidden_size\": 72, \"intermediate_size\": 100, \"head_dim\": 64,"
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
             "\"num_experts\": 16, \"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32,"
             "\"max_position_embeddings\": 512}",
             type, layers);
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = sequences;
    options.allreduce = INFER_ALLREDUCE_ONESHOT;
    return test_engine_open(config, tp, &options);
}

static counts count_requests(const char *type, int layers, int requests, int prompt, int tokens) {
    test_engine llm = open_layers(type, layers, 1, MOST_SEQUENCES);
    infer_request_options request = plain_request(PROMPT, 1, 1);
    test_engine_run(&llm, &request); /* loading may have left kernels in the queue */
    sim_trace before = sim_get_trace();
    infer_request *running[MOST_SEQUENCES];
    request = plain_request(PROMPT, (size_t)prompt, tokens);
    for (int i = 0; i < requests; i++)
        running[i] = test_engine_submit(&llm, &request);
    for (int i = 0; i < requests; i++)
        assert_int_equal(read_answer(running[i]).count, tokens);
    test_engine_close(&llm);
    sim_trace after = sim_get_trace();
    return (counts){after.kernels + after.gemms - before.kernels - before.gemms,
                    after.graph_launches - before.graph_launches};
}

/* What one more layer adds to a request. */
static uint64_t layer_launches(const char *type, int prompt, int tokens) {
    return count_requests(type, 3, 1, prompt, tokens).launches -
           count_requests(type, 2, 1, prompt, tokens).launches;
}

TEST(a_decode_layer_takes_five_at_any_context) {
    assert_int_equal(layer_launches("qwen3", 1, 1), 5);
    assert_int_equal(layer_launches("qwen2", 1, 1), 5);
    assert_int_equal(layer_launches("phi3", 1, 1), 5);
    assert_int_equal(
        layer_launches("qwen3", LONG_PROMPT, 2) - layer_launches("qwen3", LONG_PROMPT, 1), 5);
}

/* Prompts of one token, so that every step decodes, however the requests fall into steps. */
TEST(a_batch_of_sixteen_takes_no_more) {
    counts alone = count_requests("qwen3", 2, 1, 1, 1);
    counts together = count_requests("qwen3", 2, MOST_SEQUENCES, 1, NEW_TOKENS);
    assert_int_equal(alone.graphs, 1);
    assert_int_equal(together.launches, together.graphs * alone.launches);
}

/* RoPE is a kernel of its own. Beyond 16 rows, so are the two norms and the activation. */
TEST(a_prompt_takes_six_or_nine) {
    assert_int_equal(layer_launches("qwen3", 2, 1), 6);
    assert_int_equal(layer_launches("qwen3", 16, 1), 6);
    assert_int_equal(layer_launches("qwen3", 17, 1), 9);
}

/* For each rank, in a step of one row and then one of `rows`. The first is held up until all the
 * requests of the second have arrived. */
static uint64_t launches_of_two_steps(int layers, int tp, int rows) {
    test_engine llm = open_layers("qwen3_moe", layers, tp, rows + 1);
    infer_request_options request = plain_request(PROMPT, 1, 1);
    test_engine_run(&llm, &request);
    test_engine_run(&llm, &request);
    sim_trace before = sim_get_trace();
    sim_block_call("cudaGraphLaunch", 1);
    infer_request *running[MOST_ROWS + 1] = {test_engine_submit(&llm, &request)};
    while (sim_get_trace().faults == before.faults)
        sched_yield();
    for (int i = 1; i <= rows; i++)
        running[i] = test_engine_submit(&llm, &request);
    sim_clear_faults();
    for (int i = 0; i <= rows; i++)
        assert_int_equal(read_answer(running[i]).count, 1);
    test_engine_close(&llm);
    sim_trace after = sim_get_trace();
    return (after.kernels + after.gemms - before.kernels - before.gemms) / (uint64_t)tp;
}

TEST(a_decode_layer_with_experts_takes_six_to_ten) {
    static const struct {
        int tp, rows, launches;
    } cases[] = {
        {1, 1, 6},          {1, 4, 6}, {1, 8, 7}, {1, 16, 7}, {1, 64, 7},
        {1, MOST_ROWS, 10}, {2, 1, 8}, {2, 8, 9}, {2, 64, 9},
    };
    uint64_t one_row = 0;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int tp = cases[i].tp, rows = cases[i].rows;
        uint64_t both = launches_of_two_steps(2, tp, rows) - launches_of_two_steps(1, tp, rows);
        one_row = rows == 1 ? both / 2 : one_row;
        assert_int_equal(both - one_row, cases[i].launches);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decode_layer_takes_five_at_any_context),
        cmocka_unit_test(a_batch_of_sixteen_takes_no_more),
        cmocka_unit_test(a_prompt_takes_six_or_nine),
        cmocka_unit_test(a_decode_layer_with_experts_takes_six_to_ten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
