/* What each rank holds, and the collectives between the ranks. */
#include <math.h>

#include "planning.h"

#define assert_range(range, from, to)                                                              \
    do {                                                                                           \
        assert_int_equal((range).first, from);                                                     \
        assert_int_equal((range).end, to);                                                         \
    } while (0)

static int size_of(infer_range range) {
    return range.end - range.first;
}

/* The ranges follow each other from 0 to `total`, and differ in size by at most `slack`. */
static void assert_dealt(const infer_range *ranges, int total, int slack) {
    int next = 0, least = total, most = 0;
    for (int rank = 0; rank < last.info->tp; next = ranges[rank++].end) {
        assert_int_equal(ranges[rank].first, next);
        least = MIN(least, size_of(ranges[rank]));
        most = MAX(most, size_of(ranges[rank]));
    }
    assert_int_equal(next, total);
    assert_true(least >= 0 && most - least <= slack);
}

static const char *with_heads(int q_heads, int kv_heads) {
    static char config[BUFSIZ];
    snprintf(config, sizeof config,
             TWO_LAYERS("llama", ", \"num_attention_heads\": %d, \"num_key_value_heads\": %d, "
                                 "\"head_dim\": 64, \"vocab_size\": 32003"),
             q_heads, kv_heads);
    return config;
}

TEST(heads_and_widths_are_dealt_at_every_size) {
    static const int shapes[][2] = {{1, 1}, {9, 3}, {28, 4}, {32, 32}, {64, 8}, {71, 1}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int heads = shapes[i][0], group = heads / shapes[i][1];
        for (int tp = 1; tp <= INFER_MAX_RANKS; tp++) {
            plan_text(with_heads(heads, shapes[i][1]), tp, NULL);
            const infer_range *queries = last.info->layer_q_heads,
                              *keys = last.info->layer_kv_heads;
            for (int rank = 0; rank < tp; rank++) {
                const infer_rank_info *r = &last.info->ranks[rank];
                if (size_of(queries[rank]) > 0)
                    assert_range(keys[rank], queries[rank].first / group,
                                 (queries[rank].end - 1) / group + 1);
                else
                    assert_int_equal(size_of(keys[rank]), 0);
                assert_true(size_of(r->q_heads) <= MAX(DIVIDE_UP(heads, tp), heads * 5 / 4 / tp));
                int cached =
                    tp == 1 ? 2 * shapes[i][1]
                            : size_of(module_named("0.self_attn.k_proj")->parts->ranges[rank]) +
                                  size_of(module_named("1.self_attn.k_proj")->parts->ranges[rank]);
                assert_int_equal(r->kv_bytes_per_token, cached * 2 * 64 * 2);
            }
            assert_dealt(queries, heads, shapes[i][1] > 1 && group > 1 ? heads : 1);
            assert_int_equal(collective_count("all_reduce"), tp > 1 ? 1 + 2 * 2 : 0);
            assert_int_equal(collective_count("all_gather"), tp > 1);
            if (tp > 1) {
                assert_dealt(module_named("up_proj")->parts->ranges, 11008, 16);
                assert_dealt(module_named("lm_head")->parts->ranges, 32003, 16 + 13);
            }
        }
    }
}

TEST(kv_heads_follow_their_queries) {
    plan_text(with_heads(32, 4), 8, NULL);
    for (int rank = 0; rank < 8; rank++)
        assert_range(last.info->ranks[rank].kv_heads, rank / 2, rank / 2 + 1);
    plan_text(with_heads(9, 3), 2, NULL);
    assert_range(last.info->layer_q_heads[0], 0, 5);
    assert_range(last.info->layer_kv_heads[0], 0, 2);
    assert_range(last.info->layer_kv_heads[1], 1, 3);
}

TEST(a_ranks_heads_are_the_most_in_any_layer) {
    plan_text(TWO_LAYERS("llama", ", \"num_attention_heads\": 3, \"hidden_size\": 48"), 2, NULL);
    assert_range(last.info->ranks[0].q_heads, 0, 2);
    assert_range(last.info->ranks[1].kv_heads, 1, 3);
    assert_int_equal(last.info->layer_q_heads[0].end, last.info->layer_q_heads[1].first);
}

TEST(no_rank_collects_every_remainder) {
    static const char *const matrices[] = {"0.self_attn.q_proj", "1.self_attn.q_proj",
                                           "0.mlp.up_proj", "1.mlp.up_proj", "lm_head"};
    plan_text(TWO_LAYERS("llama", ", \"num_attention_heads\": 4, \"hidden_size\": 64, "
                                  "\"intermediate_size\": 64, \"vocab_size\": 64"),
              3, NULL);
    for (int rank = 0; rank < 3; rank++) {
        int leftovers = 0;
        for (size_t i = 0; i < COUNT_OF(matrices); i++) {
            const infer_part_info *part = module_named(matrices[i])->parts;
            leftovers += size_of(part->ranges[rank]) == part->units / 2;
        }
        assert_in_range(leftovers, 1, 2);
    }
}

TEST(a_tensor_split_sets_each_ranks_share) {
    static const double shares[] = {24, 24, 12};
    make_plan(with_heads(40, 40), OPTIONS(.tp = 3, .tensor_split = shares));
    assert_range(last.info->ranks[2].q_heads, 32, 40);
    double ratio =
        (double)last.info->ranks[0].weight_bytes / (double)last.info->ranks[2].weight_bytes;
    assert_true(ratio > 1.98 && ratio < 2.02);
    assert_int_equal(last.info->ranks[0].kv_bytes_per_token,
                     2 * last.info->ranks[2].kv_bytes_per_token);
}

TEST(bad_options_are_refused) {
    static const double zero[] = {1, 0}, negative[] = {-1, 1};
    assert_refused(LLAMA, OPTIONS(.tp = 0), "--tp must be from 1 to 64");
    assert_refused(LLAMA, OPTIONS(.tp = 65), "--tp must be from 1 to 64");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .tensor_split = zero), "--tensor-split");
    assert_refused(LLAMA, OPTIONS(.tp = 2, .tensor_split = negative), "--tensor-split");
    assert_refused(MIXTRAL, OPTIONS(.tp = 4, .moe_ep = -1), "--moe-ep");
    assert_refused(MIXTRAL, OPTIONS(.tp = 4, .moe_ep = 3), "--moe-ep 3 must divide --tp 4");
    assert_refused(MIXTRAL, OPTIONS(.tp = 4, .moe_ep = 8), "--moe-ep 8 must divide --tp 4");
    assert_refused(MIXTRAL, OPTIONS(.tp = 4, .text = "\ndist_mapping: {moe_tp: 2, moe_ep: 4}"),
                   "plan:2: dist_mapping's moe_tp times moe_ep must equal --tp, which is 4");
}

TEST(a_fused_tensor_is_split_part_by_part) {
    plan_text(TWO_LAYERS("phi3", ", \"num_key_value_heads\": 8"), 4, NULL);
    const infer_module_info *qkv = module_named("qkv_proj");
    assert_int_equal(qkv->part_count, 3);
    assert_range(qkv->parts[0].ranges[1], 8, 16);
    assert_range(qkv->parts[1].ranges[1], 2, 4);
    assert_range(qkv->parts[2].ranges[1], 2, 4);
}

/* ---- Experts and Mamba ---- */

/* Those of the layers, without the embedding's and the output head's. */
static void assert_collectives(int all_reduces, int all_gathers) {
    assert_int_equal(collective_count("all_reduce") - 1, all_reduces);
    assert_int_equal(collective_count("all_gather") - 1, all_gathers);
}

TEST(routed_and_shared_experts_share_one_all_reduce) {
    static const char *const configs[] = {
        HYBRID("E", ""), HYBRID("E", ", \"moe_latent_size\": 512, \"mlp_bias\": true")};
    static const char *const plans[] = {NULL, "experts: expert", "experts: colwise",
                                        "experts: replicate", "dist_mapping: {moe_tp: 2}"};
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        for (size_t p = 0; p < COUNT_OF(plans); p++) {
            plan_text(configs[c], 6, plans[p]);
            assert_collectives(1, 0);
            assert_action("mixer.gate", "replicate default");
        }
    }
    assert_action("fc1_latent_proj", "replicate default");
    plan_text(configs[1], 2, "fc1_latent_proj: gather\nfc2_latent_proj: gather");
    assert_collectives(2, 2);
}

TEST(experts_are_split_by_width_until_the_slices_get_narrow) {
    plan_text(QWEN3_MOE, 6, NULL);
    assert_action("*.down_proj", "rowwise heuristic");
    assert_null(module_named("*.up_proj")->parts->expert_ranges);
    assert_dealt(module_named("*.up_proj")->parts->ranges, 768, 0);
    plan_text(QWEN3_MOE, 7, NULL);
    assert_null(module_named("*.up_proj")->parts->ranges);
    assert_dealt(module_named("*.up_proj")->parts->expert_ranges, 128, 1);
    make_plan(QWEN3_MOE, OPTIONS(.tp = 2, .tensor_split = (double[]){7, 1}));
    assert_range(module_named("*.up_proj")->parts->expert_ranges[1], 112, 128);
}

TEST(there_may_be_more_ranks_than_experts) {
    plan_text(MIXTRAL, 13, "experts: expert");
    assert_dealt(module_named("w1")->parts->expert_ranges, 8, 1);
    assert_collectives(2 * 2, 0);
}

/* In each layer a rank has its share of the experts, rounded up or down. */
static void assert_experts_follow_shares(const double *shares, int experts) {
    for (size_t i = 0; i < last.info->module_count; i++) {
        const infer_range *ranges = last.info->modules[i].parts->expert_ranges;
        for (int rank = 0; ranges && rank < last.info->tp; rank++)
            assert_true(fabs(size_of(ranges[rank]) - shares[rank] * experts) < 1);
    }
}

static void assert_weights_follow_shares(const double *shares) {
    double total = (double)infer_model_describe(last.model)->parameters * sizeof(uint16_t);
    for (int rank = 0; rank < last.info->tp; rank++)
        assert_float_equal((double)last.info->ranks[rank].weight_bytes / total / shares[rank], 1,
                           0.03);
}

TEST(the_ranks_take_turns_at_the_leftover_experts) {
    static const char mixtral_8x7b[] = "{\"model_type\": \"mixtral\"}";
    static const double thirds[INFER_MAX_RANKS] = {1. / 3, 1. / 3, 1. / 3};
    static const double unequal[INFER_MAX_RANKS] = {0.4, 0.4, 0.2};
    static const double sixths[INFER_MAX_RANKS] = {1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6};
    static const char *const plans[] = {"experts: expert", "experts: gather",
                                        "dist_mapping: {moe_tp: 1}"};
    for (size_t i = 0; i < 2 * COUNT_OF(plans); i++) {
        const double *shares = i % 2 ? unequal : thirds;
        make_plan(mixtral_8x7b, OPTIONS(.tp = 3, .text = plans[i / 2], .tensor_split = shares));
        assert_dealt(module_named("31.block_sparse_moe.experts.*.w1")->parts->expert_ranges, 8, 3);
        assert_experts_follow_shares(shares, 8);
        assert_weights_follow_shares(shares);
    }
    make_plan(mixtral_8x7b, OPTIONS(.tp = 6, .moe_ep = 3));
    assert_weights_follow_shares(sixths);

    /* Here a rank comes to be owed two leftover experts in one layer. It may take only one. */
    static const double ninths[INFER_MAX_RANKS] = {1. / 9, 3. / 9, 5. / 9};
    make_plan(mixtral_8x7b, OPTIONS(.tp = 3, .moe_ep = 3, .tensor_split = ninths));
    assert_experts_follow_shares(ninths, 8);
}

TEST(the_grid_deals_experts_to_groups_that_split_them) {
    const infer_plan_options ways[] = {
        {.tp = 8, .text = "dist_mapping: {moe_tp: 4, moe_ep: 2}"},
        {.tp = 8, .text = "dist_mapping: {moe_tp: 4}"},
        {.tp = 8, .text = "dist_mapping: {moe_ep: 8}", .moe_ep = 2},
        {.tp = 8, .moe_ep = 2},
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        make_plan(MIXTRAL, ways[i]);
        const infer_part_info *down = module_named("w2")->parts;
        for (int rank = 0; rank < 8; rank++) {
            assert_range(down->expert_ranges[rank], rank / 4 * 4, rank / 4 * 4 + 4);
            assert_range(down->ranges[rank], rank % 4 * 3584, rank % 4 * 3584 + 3584);
        }
    }
    make_plan(QWEN3_MOE, OPTIONS(.tp = 8, .moe_ep = 1));
    assert_dealt(module_named("*.up_proj")->parts->ranges, 768, 0);
    make_plan(MIXTRAL, OPTIONS(.tp = 2, .moe_ep = 2));
    assert_dealt(module_named("w1")->parts->expert_ranges, 8, 0);
}

TEST(whole_mamba_groups_need_no_collective_before_out_proj) {
    enum { HEADS_PART = 1, GROUPS_PART = 2 };
    static const int sizes[] = {2, 3, 4, 8};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        plan_text(HYBRID("M", ""), sizes[i], NULL);
        assert_collectives(1, 0);
        assert_dealt(module_named("in_proj")->parts[GROUPS_PART].ranges, 8, 1);
    }
    plan_text(HYBRID("M", ""), 16, NULL);
    assert_collectives(1, 1);
    assert_dealt(module_named("in_proj")->parts[HEADS_PART].ranges, 128, 0);
    for (int rank = 0; rank < 16; rank++)
        assert_range(module_named("in_proj")->parts[GROUPS_PART].ranges[rank], rank / 2,
                     rank / 2 + 1);
}

TEST(deltanet_and_its_experts_need_one_all_reduce_each_at_any_size) {
    enum { KEYS_PART = 1, VALUES_PART = 2, KEY_HEADS = 16, VALUE_HEADS = 32 };
    static const int sizes[] = {2, 3, 8, 11, VALUE_HEADS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        plan_text(QWEN3_5, sizes[i], NULL);
        assert_collectives(2 * 2, 0);
        const infer_part_info *parts = module_named("in_proj_qkv")->parts;
        assert_dealt(parts[VALUES_PART].ranges, VALUE_HEADS, sizes[i] == 3 ? 2 : 1);
        if (sizes[i] <= KEY_HEADS / 2)
            assert_dealt(parts[KEYS_PART].ranges, KEY_HEADS, 1);
    }
    for (int rank = 0; rank < VALUE_HEADS; rank++)
        assert_range(module_named("in_proj_qkv")->parts[KEYS_PART].ranges[rank], rank / 2,
                     rank / 2 + 1);
}

/* ---- Memory ---- */

#define SMALL                                                                                      \
    ", \"hidden_size\": 256, \"vocab_size\": 1536, \"intermediate_size\": 768, "                   \
    "\"num_attention_heads\": 6, \"num_key_value_heads\": 2, \"head_dim\": 64, "                   \
    "\"moe_intermediate_size\": 192, \"num_local_experts\": 8, "                                   \
    "\"moe_shared_expert_intermediate_size\": 384, \"mamba_num_heads\": 12, \"n_groups\": 2, "     \
    "\"ssm_state_size\": 64"
#define TIED TWO_LAYERS("llama", SMALL ", \"tie_word_embeddings\": true")

static uint64_t loaded_weight_bytes(const char *config, const char *plan) {
    plan_text(config, 2, plan);
    infer_engine *engine = load_plan(2, 1);
    uint64_t bytes = infer_engine_describe(engine)->ranks[0].weight_bytes;
    infer_engine_close(engine);
    return bytes;
}

/* The CPU adds a byte to every 256 of BF16. */
static int as_held(int bytes) {
    return bytes + bytes / 256;
}

TEST(a_tied_pair_shares_memory_when_the_placements_agree) {
    enum { TABLE_BYTES = 1536 * 256 * 2 };
    static const struct {
        const char *plan;
        int extra_bytes;
    } cases[] = {
        {"lm_head: colwise", 0},
        {"embed: gather", 0},
        {"embed: replicate\nlm_head: replicate", TABLE_BYTES / 2},
        {"lm_head: rowwise", TABLE_BYTES / 2},
        {"embed: replicate", TABLE_BYTES},
    };
    uint64_t loaded = loaded_weight_bytes(TIED, NULL), planned = last.info->ranks[0].weight_bytes;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(loaded_weight_bytes(TIED, cases[i].plan) - loaded,
                         as_held(cases[i].extra_bytes));
        assert_int_equal(last.info->ranks[0].weight_bytes - planned, cases[i].extra_bytes);
    }
    assert_int_equal(loaded_weight_bytes(TWO_LAYERS("llama", SMALL), NULL) - loaded,
                     as_held(TABLE_BYTES / 2));
}

static void assert_within_2_percent(uint64_t allocated, uint64_t planned) {
    assert_in_range(allocated, planned - planned / 50, planned + planned / 50);
}

TEST(the_plan_predicts_what_an_engine_allocates) {
    static const char *const configs[] = {TIED,
                                          TWO_LAYERS("qwen2", SMALL),
                                          TWO_LAYERS("phi3", SMALL),
                                          TWO_LAYERS("mixtral", SMALL),
                                          TWO_LAYERS("qwen3_moe", SMALL),
                                          HYBRID("ME*-", SMALL)};
    static const char *const plans[] = {NULL, "'*': gather", "'*': rowwise"};
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        for (int tp = 1; tp <= 3; tp++) {
            plan_text(configs[c], tp, plans[(c + (size_t)tp) % COUNT_OF(plans)]);
            infer_engine *engine = load_plan(tp, 1);
            const infer_engine_info *loaded = infer_engine_describe(engine);
            uint64_t tokens = (uint64_t)loaded->kv_pages * (uint64_t)loaded->page_tokens;
            for (int rank = 0; rank < tp; rank++) {
                const infer_rank_info *planned = &last.info->ranks[rank];
                const infer_device_info *held = &loaded->ranks[rank];
                assert_within_2_percent(held->weight_bytes, planned->weight_bytes);
                assert_within_2_percent(held->state_bytes, (uint64_t)(1 + loaded->saved_states) *
                                                               planned->state_bytes_per_sequence);
                /* This engine's cache is float32, and the plan's is 16-bit. */
                assert_within_2_percent(held->kv_bytes, 2 * tokens * planned->kv_bytes_per_token);
            }
            infer_engine_close(engine);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heads_and_widths_are_dealt_at_every_size),
        cmocka_unit_test(kv_heads_follow_their_queries),
        cmocka_unit_test(a_ranks_heads_are_the_most_in_any_layer),
        cmocka_unit_test(no_rank_collects_every_remainder),
        cmocka_unit_test(a_tensor_split_sets_each_ranks_share),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(a_fused_tensor_is_split_part_by_part),
        cmocka_unit_test(routed_and_shared_experts_share_one_all_reduce),
        cmocka_unit_test(experts_are_split_by_width_until_the_slices_get_narrow),
        cmocka_unit_test(there_may_be_more_ranks_than_experts),
        cmocka_unit_test(the_ranks_take_turns_at_the_leftover_experts),
        cmocka_unit_test(the_grid_deals_experts_to_groups_that_split_them),
        cmocka_unit_test(whole_mamba_groups_need_no_collective_before_out_proj),
        cmocka_unit_test(deltanet_and_its_experts_need_one_all_reduce_each_at_any_size),
        cmocka_unit_test(a_tied_pair_shares_memory_when_the_placements_agree),
        cmocka_unit_test(the_plan_predicts_what_an_engine_allocates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
