/* The dealing keeps the fullest rank as light as it can, over all the layers. */
#include "planning.h"

#define LLAMA_WITH(layers, hidden, heads, kv_heads, width, keys)                                   \
    "{\"model_type\": \"llama\", \"vocab_size\": 128256, \"num_hidden_layers\": " #layers          \
    ", \"hidden_size\": " #hidden ", \"num_attention_heads\": " #heads                             \
    ", \"num_key_value_heads\": " #kv_heads ", \"intermediate_size\": " #width keys "}"
#define LLAMA_70B LLAMA_WITH(80, 8192, 64, 8, 28672, ", \"max_position_embeddings\": 131072")
#define LLAMA_8B LLAMA_WITH(32, 4096, 32, 8, 14336, "")

typedef uint64_t measure(int rank);

static uint64_t weights(int rank) {
    return last.info->ranks[rank].weight_bytes;
}

static uint64_t cache(int rank) {
    return last.info->ranks[rank].kv_bytes_per_token;
}

static uint64_t lasting_cache(int rank) {
    return last.info->lasting_kv_bytes[rank];
}

static uint64_t recurrent_state(int rank) {
    return last.info->ranks[rank].state_bytes_per_sequence;
}

/* Each rank of the stage is within `ratio` of every other, for its share. */
static void assert_even(measure *of, int stage, const double *shares, double ratio) {
    int tp = last.info->tp;
    for (int a = stage * tp; a < (stage + 1) * tp; a++)
        for (int b = stage * tp; b < (stage + 1) * tp; b++)
            assert_true(of(a) > 0 && (double)of(a) / (shares ? shares[a] : 1) <=
                                         ratio * (double)of(b) / (shares ? shares[b] : 1));
}

static int64_t tokens_on_80_gb(void) {
    infer_fit fit = {.size = sizeof fit};
    assert_ok(!infer_plan_fit(last.plan, NULL, 80000000000, &fit, &last.error), &last.error);
    return fit.kv_tokens;
}

TEST(the_70b_on_six_cards_holds_more_than_a_split_by_hand) {
    enum { HEAD_BYTES = 2 * 128 * 2, LAYERS = 80 };
    make_plan(LLAMA_70B, OPTIONS(.tp = 6, .tensor_split = (double[]){11, 11, 10, 11, 11, 10}));
    int64_t by_hand = tokens_on_80_gb();
    plan_text(LLAMA_70B, 6, NULL);
    assert_true(by_hand > 0 && tokens_on_80_gb() >= by_hand);
    /* That split gives each rank two KV heads in every layer. This has ten among the six. */
    for (int rank = 0; rank < 6; rank++)
        assert_true(cache(rank) <= (uint64_t)DIVIDE_UP(10 * LAYERS, 6) * HEAD_BYTES);
    assert_even(weights, 0, NULL, 1.005);
}

TEST(whole_kv_heads_take_turns) {
    static const double unequal[] = {24, 24, 12};
    plan_text(LLAMA_70B, 5, NULL);
    assert_int_equal(cache(0) * 5, 80 * 8 * 512);
    assert_even(cache, 0, NULL, 1);
    make_plan(LLAMA_8B, OPTIONS(.tp = 3, .tensor_split = unequal));
    assert_int_equal(cache(0) + cache(1) + cache(2), 32 * 8 * 512);
    assert_even(cache, 0, unequal, 1.02);
    assert_even(weights, 0, unequal, 1.01);
}

/* Whatever the cuts, the middle rank reads two of the four KV heads. */
TEST(a_rank_gets_extra_heads_only_for_a_gain) {
    plan_text(LLAMA_WITH(12, 2048, 32, 4, 6144, ""), 3, NULL);
    for (size_t i = 0; i < last.info->module_count; i++) {
        const infer_part_info *part = last.info->modules[i].parts;
        for (int rank = 0; strstr(last.info->modules[i].name, "q_proj") && rank < 3; rank++)
            assert_true(part->ranges[rank].end - part->ranges[rank].first <= 11);
    }
}

TEST(layers_that_alternate_do_not_keep_the_leftovers_on_one_rank) {
    plan_text("{\"model_type\": \"gpt_oss\", \"num_hidden_layers\": 24, \"num_attention_heads\": 7,"
              "\"num_key_value_heads\": 7}",
              2, NULL);
    assert_true(lasting_cache(0) < cache(0));
    assert_even(lasting_cache, 0, NULL, 1);
    plan_text(LLAMA_WITH(4, 448, 7, 7, 512, ""), 2,
              "layers.1.self_attn: replicate\nlayers.3.self_attn: replicate");
    assert_even(cache, 0, NULL, 1);
}

TEST(mixtrals_ranks_are_within_3_percent_with_whole_experts) {
    for (int tp = 2; tp <= 7; tp++) {
        plan_text("{\"model_type\": \"mixtral\"}", tp, "experts: expert");
        assert_even(weights, 0, NULL, 1.03);
    }
}

TEST(leftover_quantized_blocks_take_turns) {
    enum { BLOCK = 128 };
    make_plan(LLAMA_WITH(30, 1536, 12, 12, 512,
                         ", \"quantization_config\": {\"quant_method\": \"fp8\", "
                         "\"weight_block_size\": [128, 128]}"),
              OPTIONS(.tp = 3));
    assert_even(weights, 0, NULL, 1.005);
    for (size_t i = 0; i < last.info->module_count; i++)
        for (int rank = 0; strstr(last.info->modules[i].name, "down_proj") && rank < 3; rank++)
            assert_int_equal(last.info->modules[i].parts->ranges[rank].first % BLOCK, 0);
}

TEST(recurrent_state_is_evened_out_too) {
    plan_text(HYBRID("MMMMMM", ""), 3, NULL);
    assert_even(recurrent_state, 0, NULL, 1);
    assert_int_equal(collective_count("all_gather"), 1);
}

TEST(each_stage_evens_out_its_own_layers) {
    make_plan(LLAMA_70B, OPTIONS(.tp = 3, .pp = 2));
    for (int stage = 0; stage < 2; stage++) {
        assert_even(cache, stage, NULL, 1.01);
        assert_even(weights, stage, NULL, 1.005);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_70b_on_six_cards_holds_more_than_a_split_by_hand),
        cmocka_unit_test(whole_kv_heads_take_turns),
        cmocka_unit_test(a_rank_gets_extra_heads_only_for_a_gain),
        cmocka_unit_test(layers_that_alternate_do_not_keep_the_leftovers_on_one_rank),
        cmocka_unit_test(mixtrals_ranks_are_within_3_percent_with_whole_experts),
        cmocka_unit_test(leftover_quantized_blocks_take_turns),
        cmocka_unit_test(recurrent_state_is_evened_out_too),
        cmocka_unit_test(each_stage_evens_out_its_own_layers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
