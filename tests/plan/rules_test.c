/* Which action each module gets, and from where. */
#include "planning.h"

TEST(every_word_has_its_meaning) {
    static const char *const words[][2] = {
        {"colwise", "colwise"},
        {"Local_Colwise", "colwise"},
        {"packed_colwise", "colwise"},
        {"ROWWISE", "rowwise"},
        {"local_rowwise", "rowwise"},
        {"packed_rowwise", "rowwise"},
        {"local_packed_rowwise", "rowwise"},
        {"rowwise_rep", "rowwise"},
        {"rowwise_split_input", "rowwise"},
        {"embedding_rowwise", "rowwise"},
        {"gather", "gather"},
        {"colwise_rep", "gather"},
        {"colwise_gather_output", "gather"},
        {"replicate", "replicate"},
        {"replicated_with_grad_allreduce", "replicate"},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        char text[BUFSIZ];
        snprintf(text, sizeof text, "up_proj: %s", words[i][0]);
        plan_text(LLAMA, 2, text);
        assert_string_equal(module_named("up_proj")->action, words[i][1]);
        assert_string_equal(module_named("up_proj")->source, "manual");
    }
}

TEST(implied_actions_leave_the_module_to_later_rules) {
    plan_text(LLAMA, 2,
              "{mlp: local, layers: moe_tp_experts, up: all_reduce, norm: sequence_parallel,"
              " up_proj: colwise}");
    assert_action("up_proj", "colwise manual");
    assert_action("down_proj", "rowwise factory");
    assert_quiet();
}

TEST(an_action_that_does_not_fit_is_passed_over) {
    plan_text(LLAMA, 2,
              "q_proj: mamba\nk_proj: expert\nv_proj: mla\no_proj: delta\ngate: ep_router\n"
              "self_attn: replicate");
    assert_action("q_proj", "replicate manual");
    assert_action("gate_proj", "colwise factory");
    assert_logged("plan:1: \"mamba\" does not fit model.layers.1.self_attn.q_proj");
    assert_logged("plan:2: \"expert\" does not fit");
    assert_logged("plan:3: \"mla\" does not fit");
    assert_logged("plan:4: \"delta\" does not fit");
    assert_logged("plan:5: \"ep_router\" does not fit");
}

TEST(keys_reach_what_they_should) {
    static const char twelve[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 12}";
    static const struct {
        const char *config, *key, *module;
        bool reaches;
    } cases[] = {
        {LLAMA, "gate", "gate_proj", true},
        {LLAMA, "gat", "gate_proj", false},
        {LLAMA, "proj", "gate_proj", false},
        {LLAMA, "*proj", "gate_proj", true},
        {LLAMA, "gate_proj.weight", "gate_proj", true},
        {LLAMA, "model.*.MLP.g*", "gate_proj", true},
        {LLAMA, "**m**gate**", "gate_proj", true},
        {LLAMA, "*ga", "gate_proj", false},
        {LLAMA, "mlp*layers", "gate_proj", false},
        {PHI3, "v_proj", "qkv_proj", false},
        {PHI3, "gate", "gate_up_proj", true},
        {twelve, "layers.1", "layers.1.mlp.up_proj", true},
        {twelve, "layers.1", "layers.11.mlp.up_proj", false},
        {twelve, "layers.1*", "layers.11.mlp.up_proj", true},
        {LLAMA, "*", "lm_head", true},
        {LLAMA, "*", "embed_tokens", false},
        {LLAMA, "embed", "embed_tokens", true},
        {NEMOTRON, "embeddings", "embeddings", true},
        {QWEN3_MOE, "*", "mlp.gate", false},
        {QWEN3_MOE, "gate", "mlp.gate", false},
        {QWEN3_MOE, "mlp", "mlp.gate", false},
        {QWEN3_MOE, "layers.*.mlp.gate", "mlp.gate", true},
        {QWEN3_MOE, "mlp.gate.weight", "mlp.gate", true},
        {MIXTRAL, "block_sparse_moe.gate", "moe.gate", true},
        {MIXTRAL, "mlp.gate", "moe.gate", true},
        {QWEN3_MOE, "*", "*.up_proj", false},
        {QWEN3_MOE, "up_proj", "*.up_proj", false},
        {QWEN3_MOE, "experts", "*.up_proj", true},
        {QWEN3_MOE, "experts.*.up_proj", "*.up_proj", true},
        {QWEN3_MOE, "experts.17.up_proj", "*.up_proj", true},
        {QWEN3_MOE, "experts.gate_up_proj", "*.up_proj", true},
        {MIXTRAL, "experts.*.w2", "w2", true},
        {MIXTRAL, "layers.*.mlp.experts.down_proj", "w2", true},
        {NEMOTRON, "shared_experts", "*.up_proj", false},
        {NEMOTRON, "experts", "shared_experts.up_proj", false},
        {NEMOTRON, "up_proj", "shared_experts.up_proj", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[BUFSIZ];
        snprintf(text, sizeof text, "'%s': gather", cases[i].key);
        plan_text(cases[i].config, 2, text);
        if ((strcmp(action_for(cases[i].module), "gather manual") == 0) != cases[i].reaches)
            fail_msg("%s, for %s", cases[i].key, cases[i].module);
    }
}

TEST(the_first_rule_wins_and_a_hidden_one_is_reported) {
    plan_text(LLAMA, 2, "down: rowwise\n'*': gather\nup: colwise\ngate: gather");
    assert_action("down_proj", "rowwise manual");
    assert_action("up_proj", "gather manual");
    assert_logged("plan:3: \"up\" is unused: \"*: gather\" (line 2) comes first");
    assert_null(strstr(last.log.data, "plan:4"));
    plan_text(LLAMA, 1, "layers: colwise\nlm_head: colwise\n'*': gather");
    assert_quiet();
}

TEST(a_rule_that_matches_nothing_names_the_nearest_module) {
    plan_text(LLAMA, 2, "up: colwise\ndwon_proj: rowwise\nlmhead: gather\nmodel.norm: colwise");
    assert_logged("plan:2: \"dwon_proj\" matches no module; the nearest is "
                  "model.layers.0.mlp.down_proj");
    assert_logged("plan:3: \"lmhead\" matches no module; the nearest is lm_head");
    assert_logged("plan:4: \"model.norm\" is unused: norms and biases follow");
    plan_text(LLAMA, 2, "dwon: rowwise");
    assert_logged("the nearest is model.layers.0.mlp.down_proj");
    plan_text(MIXTRAL, 2, "w1: colwise\ngate: colwise");
    assert_logged("experts.*.w1, whose key must have the part \"experts\"");
    assert_logged("moe.gate, whose key must end in its last two parts");
    plan_text(TWO_LAYERS("qwen3", ""), 2, "q_norm: replicated_with_grad_allreduce");
    assert_quiet();
}

TEST(a_dearer_plan_gets_one_line) {
    plan_text(LLAMA, 2, "up: gather");
    assert_string_equal(last.log.data, "this plan needs 8 collectives a step and 32768 bytes of KV "
                                       "cache a token; the default needs 6 and 32768\n");
    plan_text(LLAMA, 2, "self_attn: replicate");
    assert_logged("4 collectives a step and 65536 bytes");
}

TEST(sources_come_in_a_fixed_order) {
    static const char config[] =
        TWO_LAYERS("llama", ", \"base_model_tp_plan\": {\"layers.*.mlp.up_proj\": \"colwise_rep\", "
                            "\"layers.*.mlp.down_proj\": \"colwise_rep\",\n\"q_proj\": \"helix\"}");
    plan_text(config, 2, "sharding_source: [heuristic, factory, custom]\ndown: replicate");
    assert_action("down_proj", "replicate manual");
    assert_action("up_proj", "gather factory");
    assert_action("q_proj", "colwise heuristic");
    assert_logged("config.json:2: unknown action \"helix\"");

    plan_text(LLAMA, 2, "sharding_source: MANUAL\ndown: rowwise");
    assert_action("up_proj", "replicate default");
    assert_logged("no rule reaches 14 of the modules");
    /* Two layers of Llama-2-7B but for their down_proj, and both ends. */
    assert_logged("their 1.07 GiB whole; the largest is model.embed_tokens");
    plan_text(LLAMA, 2, "sharding_source: MANUAL\nembed_tokens: rowwise");
    assert_logged("the largest is lm_head");
    plan_text(LLAMA, 2, "sharding_source: [factory]\ndown: gather");
    assert_action("down_proj", "rowwise factory");
    assert_action("lm_head", "replicate default");
    plan_text(LLAMA, 2, "sharding_source: []");
    assert_int_equal(last.info->collective_count, 0);
}

TEST(the_heuristic_finds_each_familys_own_plan) {
    static const char *const configs[] = {LLAMA, PHI3, MIXTRAL, QWEN3_MOE, NEMOTRON, QWEN3_5};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        plan_text(configs[i], 4, NULL);
        infer_rank_info usual = last.info->ranks[0];
        plan_text(configs[i], 4, "sharding_source: heuristic");
        assert_memory_equal(&usual, &last.info->ranks[0], sizeof usual);
    }
}

TEST(sharding_dims_chooses_the_heuristics) {
    plan_text(NEMOTRON, 2, "sharding_source: [manual, heuristic]\nsharding_dims: [ep]\nq: gather");
    assert_action("q_proj", "gather manual");
    assert_action("k_proj", "replicate default");
    assert_action("in_proj", "replicate default");
    assert_action("*.up_proj", "expert heuristic");
    plan_text(NEMOTRON, 2, "sharding_source: heuristic\nsharding_dims: [ssm, bmm]");
    assert_action("in_proj", "mamba heuristic");
    assert_action("out_proj", "rowwise heuristic");
    assert_action("*.up_proj", "expert heuristic");
    plan_text(QWEN3_MOE, 16, "sharding_dims: tp");
    assert_action("*.up_proj", "colwise heuristic");
}

TEST(a_plan_may_have_to_cover_every_projection) {
    assert_refused(LLAMA, OPTIONS(.tp = 2, .text = "support_partial_config: no\nself_attn: gather"),
                   "plan has no rule for model.layers.0.mlp.gate_proj");
    plan_text(LLAMA, 2, "support_partial_config: false\nlayers: gather");
    plan_text(LLAMA, 2, "support_partial_config: True\nself_attn: gather");
}

TEST(simple_shard_only_gathers_what_has_no_manual_rule) {
    plan_text(LLAMA, 2, "simple_shard_only: true\nup: colwise");
    assert_action("up_proj", "colwise manual");
    assert_action("down_proj", "gather heuristic");
    assert_action("q_proj", "gather heuristic");
}

TEST(a_layers_experts_take_one_layout) {
    plan_text(MIXTRAL, 2, "experts.*.w2: grouped_gemm\nexperts.*.w1: colwise\nmlp.gate: ep_router");
    assert_action("w1", "expert manual");
    assert_action("w3", "expert manual");
    assert_action("moe.gate", "replicate manual");
    assert_logged("plan:2: \"experts.*.w1: colwise\" conflicts with "
                  "\"experts.*.w2: grouped_gemm\" (line 1)");
    plan_text(MIXTRAL, 2, "experts.gate_up_proj: packed_colwise\nexperts.down_proj: rowwise");
    assert_quiet();
}

TEST(mamba_claims_the_whole_mixer) {
    plan_text(NEMOTRON, 2, "sharding_source: manual\nin_proj: colwise");
    assert_action("in_proj", "mamba manual");
    assert_action("out_proj", "rowwise manual");
    plan_text(HYBRID("M", ""), 2, "support_partial_config: false\nin_proj: mamba");
    assert_action("out_proj", "rowwise manual");
    plan_text(NEMOTRON, 2, "in_proj: mamba\nout_proj: gather");
    assert_action("out_proj", "gather manual");
    assert_logged("plan:2: \"out_proj: gather\" conflicts with \"in_proj: mamba\" (line 1)");
}

TEST(delta_on_any_input_claims_the_whole_mixer) {
    plan_text(QWEN3_5, 2, "sharding_source: manual\nin_proj_z: delta\nin_proj_a: replicate");
    assert_action("in_proj_qkv", "delta manual");
    assert_action("in_proj_b", "delta manual");
    assert_action("in_proj_a", "replicate manual");
    assert_action("out_proj", "rowwise manual");
    plan_text(QWEN3_5, 2, "linear_attn: colwise_gather_output\nshared_expert: gather");
    assert_action("in_proj_qkv", "gather manual");
    assert_action("out_proj", "gather manual");
    assert_action("shared_expert_gate", "replicate default");
}

TEST(deterministic_plans_sum_no_matmul_across_ranks) {
    make_plan(NEMOTRON, OPTIONS(.tp = 4, .deterministic = true, .text = "q_proj: rowwise"));
    assert_action("q_proj", "gather manual");
    assert_action("out_proj", "gather factory");
    assert_action("*.down_proj", "gather heuristic");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_word_has_its_meaning),
        cmocka_unit_test(implied_actions_leave_the_module_to_later_rules),
        cmocka_unit_test(an_action_that_does_not_fit_is_passed_over),
        cmocka_unit_test(keys_reach_what_they_should),
        cmocka_unit_test(the_first_rule_wins_and_a_hidden_one_is_reported),
        cmocka_unit_test(a_rule_that_matches_nothing_names_the_nearest_module),
        cmocka_unit_test(a_dearer_plan_gets_one_line),
        cmocka_unit_test(sources_come_in_a_fixed_order),
        cmocka_unit_test(the_heuristic_finds_each_familys_own_plan),
        cmocka_unit_test(sharding_dims_chooses_the_heuristics),
        cmocka_unit_test(a_plan_may_have_to_cover_every_projection),
        cmocka_unit_test(simple_shard_only_gathers_what_has_no_manual_rule),
        cmocka_unit_test(a_layers_experts_take_one_layout),
        cmocka_unit_test(mamba_claims_the_whole_mixer),
        cmocka_unit_test(delta_on_any_input_claims_the_whole_mixer),
        cmocka_unit_test(deterministic_plans_sum_no_matmul_across_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
