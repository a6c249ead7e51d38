/* How many kernels and cuBLAS matmuls a layer takes, from the simulator's trace. */
#include <stdio.h>

#include "base/numbers.h"
#include "sim.h"
#include "test_engine.h"

enum { MOST_SEQUENCES = 16, LONG_PROMPT = 300, NEW_TOKENS = 8 };

static const int32_t PROMPT[LONG_PROMPT] = {5, 250, 17, 99, 3};

typedef struct {
    uint64_t launches, graphs;
} counts;

static test_engine open_layers(const char *type, int layers) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": %d, \"vocab_size\": 300,"
             "\"hidden_size\": 72, \"intermediate_size\": 100, \"head_dim\": 64,"
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
             "\"max_position_embeddings\": 512}",
             type, layers);
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = MOST_SEQUENCES;
    return test_engine_open(config, 1, &options);
}

static counts count_requests(const char *type, int layers, int requests, int prompt, int tokens) {
    test_engine llm = open_layers(type, layers);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decode_layer_takes_five_at_any_context),
        cmocka_unit_test(a_batch_of_sixteen_takes_no_more),
        cmocka_unit_test(a_prompt_takes_six_or_nine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
