/* Plan files: their forms, their mistakes and their limits. */
#include "planning.h"

#define RULES "{tp_plan: {down: gather}}"
#define AUTO_DEPLOY(keys) "transforms: {detect_sharding: {" keys "}}"

static const char *write_file(const char *name, const char *text) {
    return scratch_write(name, text, strlen(text));
}

TEST(every_form_gives_the_same_plan) {
    static const char *const forms[] = {
        "tp_plan:\n  down: gather\n",
        "down: gather",
        "layers.*.mlp.down_proj: colwise_rep",
        "head_dim: 128\ndown: gather",
        AUTO_DEPLOY("manual_config: " RULES),
        AUTO_DEPLOY("custom_sharding_config: " RULES),
        AUTO_DEPLOY("custom_sharding_config: '', manual_config: " RULES),
        AUTO_DEPLOY("manual_config: {}, custom_sharding_config: " RULES),
        "args: {" AUTO_DEPLOY("manual_config: " RULES) "}",
        "world_size: 1\nmode: graph\ntransforms:\n  compile_model: {backend: x}\n"
        "  detect_sharding: {stage: sharding, manual_config: " RULES "}",
        "{\"tp_plan\": {\"down\": \"gather\"}}",
        "{\n\t\"tp_plan\": {\n\t\t\"down\":\t\"gather\"}}",
        "\xef\xbb\xbf# Mine\r\n---\r\nTP_Plan:\r\n\r\n    Down: GATHER  # why\r\n...\r\n",
        "tp_plan: {down: gather}\n---\n",
        "{head_dim: '128', simple_shard_only: 'False', sharding_dims: ' TP', down: ' gather '}",
        "tp_plan: {<<: {down: rowwise}, down: gather}",
        "tp_plan: {lm_head: &mine gather, down: *mine}",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        plan_text(LLAMA, 1, forms[i]);
        assert_action("down_proj", "gather manual");
        assert_quiet();
    }
}

TEST(each_version_of_auto_deploy_is_read) {
    static const char *const cases[][3] = {
        {"transforms: {detect_column_row_shard: {stage: sharding, simple_shard_only: true},"
         "detect_ep_shard: {stage: sharding}, detect_dp_bmm_shard: {stage: sharding}}",
         "o_proj", "gather heuristic"},
        {AUTO_DEPLOY("sharding_source: [heuristic], sharding_dims: [dp]"), "w2",
         "expert heuristic"},
        {AUTO_DEPLOY("use_sharding_from_factory: false, support_partial_config: false"), "o_proj",
         "rowwise heuristic"},
        {AUTO_DEPLOY("use_sharding_from_factory: true, enable_attention_dp: false"), "o_proj",
         "rowwise factory"},
        {"transforms: {apply_sharding_hints: {enabled: true, simple_shard_only: true},"
         "detect_sharding: {enabled: false, simple_shard_only: false}}",
         "o_proj", "gather heuristic"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        plan_text(MIXTRAL, 2, cases[i][0]);
        assert_action(cases[i][1], cases[i][2]);
        assert_null(strstr(last.log.data, "plan:"));
    }
}

TEST(auto_deploys_other_grids_apply_where_they_fit) {
    static const char *const texts[] = {
        AUTO_DEPLOY("process_grid: {ep: 2, tp: 2}"),
        "transforms: {apply_sharding_hints: {dist_mapping: {tp: 4, moe_ep: 2, moe_tp: 2}}}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        plan_text(MIXTRAL, 4, texts[i]);
        assert_int_equal(last.info->moe_ep, 2);
        plan_text(MIXTRAL, 3, texts[i]);
        assert_logged("plan:1: skipping the expert grid, which does not fit --tp 3");
    }
}

TEST(a_plan_is_a_path_or_a_string) {
    make_plan(LLAMA, OPTIONS(.tp = 2, .path = write_file("plan.yml", "\n\ndown: gather")));
    assert_int_equal(module_named("down_proj")->line, 3);
    assert_string_equal(module_named("down_proj")->rule, "down");
    const char *path = write_file("plan.JSON", "\xef\xbb\xbf{\r\n\t\"down\": \"gather\"}\r\n");
    make_plan(LLAMA, OPTIONS(.tp = 2, .path = path));
    assert_int_equal(module_named("down_proj")->line, 2);

    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = "a", .text = RULES), "not both");
    path = write_file("comma.json", "{\"down\": \"gather\",\n}");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = path), "remove the comma");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = "absent.yaml"), "absent.yaml");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = write_file("a.json", RULES)), "a.json:1");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = write_file("a.yaml", "\nup: x")), "a.yaml:2: ");
}

TEST(notepads_utf16_is_read) {
    static const char text[] = "\xff\xfeu\0p\0:\0 \0g\0a\0t\0h\0e\0r\0";
    make_plan(LLAMA, OPTIONS(.tp = 2, .path = scratch_write("wide.yaml", text, sizeof text - 1)));
    assert_action("up_proj", "gather manual");
}

TEST(a_file_may_name_another_beside_it) {
    static const char outer[] = AUTO_DEPLOY("custom_sharding_config: inner.yaml");
    write_file("inner.yaml", RULES);
    make_plan(LLAMA, OPTIONS(.tp = 2, .path = write_file("outer.yaml", outer)));
    assert_action("down_proj", "gather manual");

    write_file("inner.yaml", "\ndown: gater");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = write_file("outer.yaml", outer)),
                   "inner.yaml:2: unknown action");
    assert_contains(last.error.message, "outer.yaml:1)");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = write_file("inner.yaml", outer)), "a third");
}

TEST(a_file_may_name_the_model) {
    static const char *const texts[] = {"model: owner/name", "args: {model: owner/name}", RULES};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        infer_plan_options options = {.size = sizeof options, .text = texts[i]};
        char *name;
        assert_int_equal(infer_plan_model_name(&options, &name, &last.error), INFER_OK);
        assert_string_equal(name ? name : "none", i < 2 ? "owner/name" : "none");
        infer_free(name);
    }
}

TEST(mistakes_are_refused_with_their_line) {
    static const char *const cases[][2] = {
        {"", "plan has no tp_plan"},
        {"# Nothing yet\n", "plan has no tp_plan"},
        {"attn_backend: 2", "plan has no tp_plan"},
        {"- gate: colwise", "plan:1: expected a map"},
        {"tp_plan:\n  down: rowize", "plan:2: unknown action \"rowize\"; did you mean \"rowwise\""},
        {"down: rowize", "plan:1: unknown action \"rowize\""},
        {"head_dim: 128\ndown: rowize", "plan:2: unknown action \"rowize\""},
        {"tp_plan:\n  down:\n", "plan:2: \"down\" needs an action"},
        {"tp_plan:\n  down:rowwise", "plan:1: tp_plan must map names to actions"},
        {"tp_plan:\n  - down: rowwise", "plan:1: tp_plan must map names to actions"},
        {"tp_plan:\ndown: rowwise", "plan:2: the rule \"down\" is outside tp_plan"},
        {"tp_plan:\n\tdown: rowwise", "plan:2: not valid YAML"},
        {"tp_plan:\n\tdown: rowwise", "spaces, not tabs"},
        {"tp_plan:\n  *: gather", "put quotes around a key that starts with *"},
        {"tp_plan:\n  *_proj: gather", "plan:2: this alias has no anchor"},
        {"up: gather\nup: gather", "plan:2: the key \"up\" is repeated from line 1"},
        {"tp_plan: {}\nTP_PLAN: {}", "plan:2: the key \"TP_PLAN\" is repeated"},
        {"tp_plan: {up: gather}\nmanual_config: " RULES, "plan:2: this is a second plan"},
        {"up: gather\n---\ndown: gather", "plan:3: a second YAML document"},
        {"tp-plan: {up: gather}", "plan:1: unknown section \"tp-plan\"; did you mean \"tp_plan\""},
        {"model: m\nrules: {up: gather}", "plan:2: unknown section \"rules\""},
        {"model: m\ntransform: {detect_sharding: {manual_config: " RULES "}}", "\"transforms\"?"},
        {"model: m\ntransforms:\n  detect_shardng: {}", "plan:3: unknown transform"},
        {AUTO_DEPLOY("manual_confg: " RULES), "did you mean \"manual_config\""},
        {"'': gather", "plan:1: a key must be text"},
        {"[a, b]: gather", "plan:1: a key must be a name"},
        {"up: \xff", "save the file as UTF-8"},
        {"sharding_source:\n - manual\n - factry", "plan:3: unknown sharding_source \"factry\""},
        {"sharding_dims: [tpp]", "did you mean \"tp\""},
        {"simple_shard_only: maybe", "plan:1: simple_shard_only must be true or false"},
        {"head_dim: -1", "plan:1: head_dim must be a whole number"},
        {"dist_mapping: 4", "plan:1: dist_mapping must be a map"},
        {"dist_mapping:\n  moe_ep: 0", "plan:2: moe_ep must be a whole number from 1 to 64"},
        {"tp_plan:\n\u00a0 up: gather", "the file has no-break spaces"},
        {"```yaml\nup: gather\n```", "remove the ``` lines"},
        {"sharding_dims: tp, ep",
         "plan:1: sharding_dims must be a list of words, such as [tp, ep]"},
        {"up: ''", "plan:1: \"up\" needs an action"},
        {"model: [a]", "plan:1: model must be"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(LLAMA, OPTIONS(.tp = 2, .text = cases[i][0]), cases[i][1]);
        assert_int_equal(last.error.status, INFER_ERROR_FILE);
    }
}

TEST(what_is_skipped_is_reported_with_its_line) {
    static const char *const cases[][2] = {
        {"tp_plan: {}\ncolour: 3", "plan:2: skipping the unknown key \"colour\""},
        {"tp_plan: {}\nhead_dims: 3", "plan:2: skipping \"head_dims\"; did you mean \"head_dim\""},
        {"up: colwise\nallreduce_stratgy: NCCL", "did you mean \"allreduce_strategy\""},
        {AUTO_DEPLOY("sharding_sources: [manual]"), "did you mean \"sharding_source\""},
        {AUTO_DEPLOY("my_config: " RULES), "plan:1: skipping \"my_config\"; rules belong under"},
        {AUTO_DEPLOY("up: gather"), "plan:1: skipping \"up\"; rules belong under"},
        {AUTO_DEPLOY("enabled: false, manual_config: " RULES), "plan:1: skipping the rules under"},
        {AUTO_DEPLOY("enable_attention_dp: true"), "plan:1: skipping \"enable_attention_dp\""},
        {"transforms: {apply_sharding_hints: {shard_layers: [moe]}}", "skipping \"shard_layers\""},
        {"dist_mapping: {pp: 2}", "plan:1: skipping \"pp\""},
        {"allreduce_strategy: MNNVL", "plan:1: allreduce_strategy MNNVL is not available"},
        {"head_dim: 64", "head_dim is 64; cuts fall on the model's own heads, of 128"},
        {"sharding_source: factory\nup: gather", "plan: its rules are unused"},
        {"dist_mapping: {moe_ep: 2}", "the model has no experts"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        plan_text(LLAMA, 2, cases[i][0]);
        assert_logged(cases[i][1]);
    }
    plan_text(LLAMA, 2, "allreduce_strategy: auto\nhead_dim: 128");
    assert_quiet();
    plan_text(LLAMA, 2, "allreduce_strategy: TWOSHOT");
    assert_quiet();
    plan_text(LLAMA, 2, "allreduce_strategy: OneShot");
    assert_quiet();
}

/* ---- Limits ---- */

static void repeat(buffer *text, const char *piece, int count) {
    for (int i = 0; i < count; i++)
        buffer_append_text(text, piece);
}

static void assert_past_limit(buffer *text, const char *part) {
    assert_refused(LLAMA, OPTIONS(.tp = 2, .text = text->data), part);
    const char *path = scratch_write("large.yaml", text->data, text->length);
    assert_refused(LLAMA, OPTIONS(.tp = 2, .path = path), "limit");
    buffer_free(text);
}

TEST(size_and_nesting_are_limited) {
    buffer text = {0};
    repeat(&text, "# 8 more", MEBIBYTE / 8 + 1);
    assert_past_limit(&text, "limit of 1 MiB");
    repeat(&text, "[", MEBIBYTE);
    assert_past_limit(&text, "limit of 64 levels");
    repeat(&text, "{args: ", 100000);
    assert_past_limit(&text, "limit of 64 levels");
}

TEST(aliases_cannot_stand_for_a_huge_tree) {
    buffer text = {0};
    buffer_append_text(&text, "a0: &a0 [x, x]\n");
    for (int i = 1; i < 60; i++)
        buffer_format(&text, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    assert_past_limit(&text, "limit of 200000 entries");

    buffer_append_text(&text, "a: &a ");
    repeat(&text, "x", 400000);
    buffer_append_text(&text, "\nb:\n");
    repeat(&text, "- *a : 1\n", 50000);
    assert_past_limit(&text, "limit of 200000 entries");

    for (int i = 0; i < 60000; i++)
        buffer_format(&text, "%%TAG !%d! a\n", i);
    assert_past_limit(&text, "limit of 64 %TAG");
}

TEST(a_plan_may_have_8192_rules_however_starry) {
    buffer text = {0};
    for (int i = 0; i < 8192; i++) {
        buffer_append_text(&text, "'");
        repeat(&text, "*l*e", 25);
        buffer_format(&text, "%d': gather\n", i);
    }
    plan_text(LLAMA, INFER_MAX_RANKS, text.data);
    assert_logged("later rules may be unused too");
    assert_true(last.log.length < 8192);
    buffer_append_text(&text, "up: gather\n");
    assert_past_limit(&text, "plan:8193: the plan has more than the limit of 8192 rules");
}

TEST(a_configs_bad_rules_get_only_so_many_warnings) {
    buffer config = {0};
    buffer_append_text(&config, "{\"model_type\": \"llama\", \"base_model_tp_plan\": {");
    for (int i = 0; i < 1000; i++)
        buffer_format(&config, "\"%d\": \"helix\",\n", i);
    buffer_append_text(&config, "\"up\": \"gather\"}}");
    plan_text(config.data, 2, NULL);
    buffer_free(&config);
    assert_action("up_proj", "gather factory");
    assert_logged("config.json:32: ");
    assert_null(strstr(last.log.data, "config.json:33: "));
}

/* ---- Those in configs/ ---- */

static void load_example(const char *name, const char *config) {
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, SOURCE_ROOT "/configs/%s.yaml", name);
    make_plan(config, OPTIONS(.tp = 4, .path = path));
    assert_null(strstr(last.log.data, ".yaml"));
}

TEST(the_standard_plan_suits_every_dense_family) {
    static const char *const configs[] = {LLAMA, PHI3, TWO_LAYERS("mistral", ""),
                                          TWO_LAYERS("qwen2", ""), TWO_LAYERS("qwen3", "")};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        load_example("tp_sharding", configs[i]);
        assert_quiet();
        assert_int_equal(last.info->collective_count, 1 + 2 * 2 + 1);
        for (size_t m = 0; m < last.info->module_count; m++)
            assert_string_equal(last.info->modules[m].source, "manual");
    }
}

TEST(the_examples_do_what_they_say) {
    load_example("gather_only", LLAMA);
    assert_int_equal(collective_count("all_reduce"), 1);
    load_example("replicated_attention", PHI3);
    assert_int_equal(collective_count("all_reduce"), 1 + 2);
    load_example("moe_by_width", MIXTRAL);
    assert_action("w2", "rowwise manual");
    load_example("expert_parallel", QWEN3_MOE);
    assert_action("*.up_proj", "expert manual");
    load_example("moe_grid", MIXTRAL);
    assert_int_equal(last.info->moe_ep, 2);
    load_example("nemotron_hybrid", NEMOTRON);
    assert_int_equal(last.info->collective_count, 1 + 4 + 1);
    load_example("deltanet_hybrid", QWEN3_5);
    assert_int_equal(last.info->collective_count, 1 + 2 * 2 + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_the_same_plan),
        cmocka_unit_test(each_version_of_auto_deploy_is_read),
        cmocka_unit_test(auto_deploys_other_grids_apply_where_they_fit),
        cmocka_unit_test(a_plan_is_a_path_or_a_string),
        cmocka_unit_test(notepads_utf16_is_read),
        cmocka_unit_test(a_file_may_name_another_beside_it),
        cmocka_unit_test(a_file_may_name_the_model),
        cmocka_unit_test(mistakes_are_refused_with_their_line),
        cmocka_unit_test(what_is_skipped_is_reported_with_its_line),
        cmocka_unit_test(size_and_nesting_are_limited),
        cmocka_unit_test(aliases_cannot_stand_for_a_huge_tree),
        cmocka_unit_test(a_plan_may_have_8192_rules_however_starry),
        cmocka_unit_test(a_configs_bad_rules_get_only_so_many_warnings),
        cmocka_unit_test(the_standard_plan_suits_every_dense_family),
        cmocka_unit_test(the_examples_do_what_they_say),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
