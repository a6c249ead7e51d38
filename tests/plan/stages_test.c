/* How the planner deals layers to stages, and what crosses between them. */
#include "planning.h"

#define SMALL_LLAMA(layers, keys)                                                                  \
    "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 4096, "               \
    "\"num_attention_heads\": 4, \"num_hidden_layers\": " #layers keys "}"
#define TINY_HEAD ", \"vocab_size\": 16"

static const char *partition(void) {
    static char text[INFER_MAX_RANKS * sizeof "1000 "];
    for (int i = 0, used = 0, next = 0; i < last.info->pp; i++) {
        infer_range layers = last.info->stages[i].layers;
        assert_int_equal(layers.first, next);
        next = layers.end;
        used += snprintf(text + used, sizeof text - (size_t)used, i ? " %d" : "%d",
                         layers.end - layers.first);
    }
    return text;
}

static uint64_t all_weight_bytes(void) {
    uint64_t bytes = 0;
    for (int rank = 0; rank < last.info->tp * last.info->pp; rank++)
        bytes += last.info->ranks[rank].weight_bytes;
    return bytes;
}

TEST(layers_go_by_cost_memory_and_shares) {
    make_plan(SMALL_LLAMA(12, TINY_HEAD), OPTIONS(.tp = 2, .pp = 3));
    assert_string_equal(partition(), "4 4 4");
    make_plan(SMALL_LLAMA(12, TINY_HEAD),
              OPTIONS(.tp = 2, .pp = 2, .tensor_split = (double[]){5, 1, 1, 1}));
    assert_string_equal(partition(), "9 3");
    assert_int_equal(last.info->ranks[0].q_heads.end, 4);
    assert_int_equal(last.info->ranks[2].q_heads.end, 2);
    /* The embedding and the head each weigh as much as four layers. */
    make_plan(SMALL_LLAMA(24, ", \"vocab_size\": 50000"), OPTIONS(.tp = 1, .pp = 4));
    assert_string_equal(partition(), "6 7 7 4");
    make_plan(HYBRID("EE------", ", \"vocab_size\": 16, \"n_routed_experts\": 128"),
              OPTIONS(.tp = 1, .pp = 2));
    assert_string_equal(partition(), "1 7");
}

TEST(stages_past_the_layers_only_pass_values_on) {
    make_plan(SMALL_LLAMA(2, TINY_HEAD), OPTIONS(.tp = 1, .pp = 4));
    assert_string_equal(partition(), "1 1 0 0");
    assert_logged("there are 4 stages for 2 layers");
    assert_int_equal(last.info->ranks[2].weight_bytes, 0);
    assert_int_equal(last.info->ranks[2].sent_bytes_per_token, 64 * sizeof(float));
    assert_refused(LLAMA, OPTIONS(.tp = 8, .pp = 9), "--pp must be from 1 to 8 at --tp 8, not 9");
    assert_refused(LLAMA, OPTIONS(.tp = 1, .pp = -1), "--pp must be from 1 to 64");
}

TEST(each_weight_is_on_one_stage_but_for_a_tied_head) {
    const char *tied = SMALL_LLAMA(4, TINY_HEAD ", \"tie_word_embeddings\": true");
    make_plan(SMALL_LLAMA(4, TINY_HEAD), OPTIONS(.tp = 2));
    uint64_t untied_bytes = all_weight_bytes();
    size_t collectives = last.info->collective_count;
    make_plan(tied, OPTIONS(.tp = 2, .pp = 2));
    assert_int_equal(all_weight_bytes(), untied_bytes);
    const infer_stage_info *stages = last.info->stages;
    assert_int_equal(stages[1].collectives.end, collectives);
    assert_int_equal(stages[1].modules.end, last.info->module_count);
    assert_int_equal(last.info->modules[stages[1].modules.first].layer, 2);
    const infer_range heads[] = {{0, 0}, {0, 0}, {0, 2}, {2, 4}};
    assert_memory_equal(module_named("3.self_attn.q_proj")->parts->ranges, heads, sizeof heads);
}

TEST(all_that_later_layers_read_crosses_a_cut) {
    make_plan(TWO_LAYERS("glm_moe_dsa", ", \"index_topk_pattern\": \"FS\""),
              OPTIONS(.tp = 2, .pp = 2));
    assert_int_equal(last.info->stages[0].sent_width, 6144 + 2048);
    assert_int_equal(last.info->stages[1].sent_width, 0);
    make_plan(TWO_LAYERS("gemma4_text", ", \"num_kv_shared_layers\": 1, \"layer_types\": "
                                        "[\"full_attention\", \"full_attention\"]"),
              OPTIONS(.tp = 2, .pp = 2));
    assert_int_equal(last.info->stages[0].sent_width, 2304 + 256 + 2 * 4 * 512);
}

TEST(a_plan_file_may_deal_the_layers) {
    const char *config = SMALL_LLAMA(12, TINY_HEAD);
    const char *text = "pipeline_parallel_size: 2\npp_partition: [11, \"1\"]";
    make_plan(config, OPTIONS(.tp = 2, .pp = 2, .text = text));
    assert_string_equal(partition(), "11 1");
    assert_quiet();
    make_plan(config, OPTIONS(.tp = 1, .pp = 3, .text = text));
    assert_string_equal(partition(), "4 4 4");
    assert_logged("plan:2: the plan is for --pp 2, and --pp is 3; skipping pp_partition");
    make_plan(config, OPTIONS(.tp = 1, .text = "pipeline-parallel-size: 4"));
    assert_logged("plan:1: the plan is for --pp 4, and --pp is 1");
    static const char *const skipped[][2] = {
        {"pp_partition: [6, 7]", "pp_partition has 13 layers, and the model has 12; skipping"},
        {"pp_partition: [12, 0]", "each entry of pp_partition must be a whole number from 1"},
        {"pp_partition: 6,6", "such as [17, 13]; skipping"}};
    for (size_t i = 0; i < COUNT_OF(skipped); i++) {
        make_plan(config, OPTIONS(.tp = 1, .pp = 2, .text = skipped[i][0]));
        assert_logged(skipped[i][1]);
        assert_string_equal(partition(), "6 6");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_go_by_cost_memory_and_shares),
        cmocka_unit_test(stages_past_the_layers_only_pass_values_on),
        cmocka_unit_test(each_weight_is_on_one_stage_but_for_a_tied_head),
        cmocka_unit_test(all_that_later_layers_read_crosses_a_cut),
        cmocka_unit_test(a_plan_file_may_deal_the_layers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
