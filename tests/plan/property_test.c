/* Any plan, at any TP size, in any stages, on any shape of any family, gives the logits of one
 * rank.
 *
 *     plan_property_test [FIRST_SEED COUNT] */
#include <math.h>
#include <stdlib.h>

#include "planning.h"

enum { MAX_TOKENS = 20, MAX_VOCABULARY = 200, MOST_STAGES = 4 };
/* Of the largest logit. Only the order of float32 sums differs. */
#define TOLERANCE 1e-4

static int first_seed = 0, seed_count = 96;

/* ---- Random cases ---- */

typedef struct {
    unsigned short dice[3];
    buffer config, plan;
    int vocabulary, tp, moe_ep;
    bool unequal;
    double shares[INFER_MAX_RANKS];
    int32_t tokens[MAX_TOKENS];
    int token_count;
} example;

static int roll(example *e, int least, int most) {
    return least + (int)(erand48(e->dice) * (most - least + 1));
}

static bool one_in(example *e, int odds) {
    return roll(e, 1, odds) == 1;
}

#define PICK(e, words) ((words)[roll(e, 0, COUNT_OF(words) - 1)])

static int set(example *e, const char *key, int number) {
    buffer_format(&e->config, ", \"%s\": %d", key, number);
    return number;
}

static void toss(example *e, const char *key) {
    buffer_format(&e->config, ", \"%s\": %s", key, one_in(e, 2) ? "true" : "false");
}

static void add_attention(example *e, const char *family) {
    int kv_heads = set(e, "num_key_value_heads", roll(e, 1, 4));
    set(e, "num_attention_heads", kv_heads * roll(e, 1, 4));
    int multiple = strcmp(family, "glm4_moe") == 0 ? 4 : 2; /* it rotates half of a head */
    set(e, "head_dim", multiple * roll(e, 1, 12));
    if (strcmp(family, "minimax_m2") != 0)
        set(e, "sliding_window", roll(e, 1, MAX_TOKENS));
    set(e, "max_window_layers", roll(e, 0, 1));
    toss(e, "use_sliding_window");
    toss(e, "attention_bias");
    set(e, "attention_chunk_size", roll(e, 1, MAX_TOKENS));
    set(e, "no_rope_layer_interval", roll(e, 1, 3));
}

static void add_experts(example *e) {
    int groups = set(e, "n_group", roll(e, 1, 3)), group_size = roll(e, 2, 4);
    set(e, "num_local_experts", groups * group_size);
    set(e, "topk_group", roll(e, 1, groups));
    set(e, "num_experts_per_tok", roll(e, 1, group_size));
    set(e, "moe_intermediate_size", one_in(e, 8) ? roll(e, 256, 400) : roll(e, 1, 80));
    set(e, "moe_shared_expert_intermediate_size", roll(e, 1, 80));
    set(e, "decoder_sparse_step", roll(e, 1, 2));
    toss(e, "norm_topk_prob");
    set(e, "interleave_moe_layer_step", roll(e, 1, 2));
    set(e, "intermediate_size_mlp", roll(e, 1, 150));
    set(e, "n_shared_experts", roll(e, 0, 2));
    set(e, "first_k_dense_replace", roll(e, 0, 1));
    if (one_in(e, 2))
        set(e, "moe_latent_size", roll(e, 8, 50));
}

static void add_mamba(example *e) {
    int groups = set(e, "n_groups", roll(e, 1, 4));
    set(e, "mamba_num_heads", groups * roll(e, 1, 4));
    set(e, "mamba_head_dim", roll(e, 4, 20));
    set(e, "ssm_state_size", roll(e, 1, 20));
    set(e, "conv_kernel", roll(e, 2, 5));
    toss(e, "use_bias");
    toss(e, "use_conv_bias");
    buffer_append_text(&e->config, ", \"hybrid_override_pattern\": \"");
    for (int layers = roll(e, 1, 4); layers > 0; layers--)
        buffer_format(&e->config, "%c", "MMEE*-"[roll(e, 0, 5)]);
    buffer_append_text(&e->config, "\"");
}

static void add_deltanet(example *e) {
    int key_heads = set(e, "linear_num_key_heads", roll(e, 1, 4));
    set(e, "linear_num_value_heads", key_heads * roll(e, 1, 4));
    set(e, "linear_key_head_dim", roll(e, 4, 20));
    set(e, "linear_value_head_dim", roll(e, 4, 40));
    set(e, "linear_conv_kernel_dim", roll(e, 2, 5));
    set(e, "full_attention_interval", roll(e, 1, 3));
    set(e, "partial_rotary_factor", 1);
    set(e, "num_experts", roll(e, 4, 9));
    set(e, "shared_expert_intermediate_size", roll(e, 1, 80));
}

/* Sparse attention sees all positions unless it is `exact`: rounding could tip a near-tie. */
static void add_mla(example *e, bool indexed, bool exact) {
    if (indexed || one_in(e, 2))
        set(e, "q_lora_rank", roll(e, 4, 40));
    else
        buffer_append_text(&e->config, ", \"q_lora_rank\": null");
    set(e, "kv_lora_rank", roll(e, 4, 50));
    set(e, "qk_nope_head_dim", roll(e, 1, 20));
    set(e, "v_head_dim", roll(e, 1, 20));
    set(e, "index_head_dim", set(e, "qk_rope_head_dim", 2 * roll(e, 1, 6)) + roll(e, 0, 9));
    set(e, "index_n_heads", roll(e, 1, 20));
    set(e, "index_topk", exact ? roll(e, 1, MAX_TOKENS / 2) : MAX_TOKENS);
    set(e, "index_topk_freq", roll(e, 1, 2));
    set(e, "index_skip_topk_offset", 1);
}

static void add_gemma(example *e) {
    set(e, "num_hidden_layers", 4);
    buffer_append_text(&e->config, ", \"layer_types\": [\"sliding_attention\", \"full_attention\", "
                                   "\"sliding_attention\", \"full_attention\"]");
    set(e, "global_head_dim", 2 * roll(e, 1, 12));
    set(e, "num_global_key_value_heads", 1);
    set(e, "num_kv_shared_layers", roll(e, 0, 2));
    set(e, "hidden_size_per_layer_input", one_in(e, 2) ? roll(e, 4, 40) : 0);
    set(e, "vocab_size_per_layer_input", e->vocabulary);
    toss(e, "attention_k_eq_v");
    toss(e, "use_double_wide_mlp");
    toss(e, "enable_moe_block");
    set(e, "top_k_experts", roll(e, 1, set(e, "num_experts", roll(e, 1, 6))));
    if (one_in(e, 2))
        set(e, "final_logit_softcapping", roll(e, 1, 30));
}

/* Each family reads the keys that it knows. */
static void make_config(example *e, bool deterministic) {
    static const char *const families[] = {"deepseek_v3",  "deepseek_v32",
                                           "glm4_moe",     "glm4_moe_lite",
                                           "glm_moe_dsa",  "kimi_k2",
                                           "llama",        "gpt_oss",
                                           "gpt_oss",      "llama4_text",
                                           "mistral",      "qwen2",
                                           "qwen3",        "phi3",
                                           "qwen3_moe",    "qwen3_moe",
                                           "mixtral",      "mixtral",
                                           "nemotron_h",   "qwen3_next",
                                           "qwen3_5_text", "qwen3_5_moe_text",
                                           "nemotron_h",   "nemotron_h",
                                           "gemma3_text",  "gemma4_text",
                                           "gemma4_text",  "minimax_m2",
                                           "minimax_m2",   "ministral3"};
    static const char *const types[] = {"bfloat16", "float16", "float32"};
    const char *family = PICK(e, families);
    buffer_format(&e->config, "{\"model_type\": \"%s\", \"dtype\": \"%s\"", family, PICK(e, types));
    e->vocabulary = set(e, "vocab_size", roll(e, 8, MAX_VOCABULARY));
    set(e, "hidden_size", roll(e, 8, 100));
    set(e, "intermediate_size", roll(e, 1, 150));
    toss(e, "tie_word_embeddings");
    if (strcmp(family, "llama") == 0 || strcmp(family, "nemotron_h") == 0)
        toss(e, "mlp_bias");
    add_attention(e, family);
    add_experts(e);
    if (strstr(family, "qwen3_5") || strcmp(family, "qwen3_next") == 0)
        add_deltanet(e);
    add_mla(e, strstr(family, "v32") || strstr(family, "dsa"), deterministic);
    if (strcmp(family, "nemotron_h") == 0)
        add_mamba(e);
    else if (strncmp(family, "gemma", strlen("gemma")) == 0)
        add_gemma(e);
    else
        set(e, "num_hidden_layers", roll(e, 1, 2));
    buffer_append_text(&e->config, "}");
}

static void add_rules(example *e) {
    static const char *const keys[] = {
        "layers.1",        "q_proj",       "k_proj",    "v_proj",         "qkv_proj",
        "o_proj",          "gate",         "up_proj",   "down_proj",      "mlp.gate",
        "in_proj_qkv",     "in_proj_z",    "in_proj_b", "in_proj_ba",     "mlp.shared_expert_gate",
        "shared_expert",   "mixer.gate",   "in_proj",   "out_proj",       "fc1_latent_proj",
        "fc2_latent_proj", "experts.*.w2", "experts",   "shared_experts", "q_a_proj",
        "q_b_proj",        "kv_a_proj",    "kv_b_proj", "wq_b",           "wk",
        "embed*",          "lm_head",      "layers.0",  "router",         "per_layer_*",
        "self_attn",       "mixer",        "*"};
    static const char *const actions[] = {"colwise", "rowwise", "gather", "replicate", "colwise",
                                          "rowwise", "expert",  "mamba",  "delta"};
    int rarity = roll(e, 1, 6);
    buffer_append_text(&e->plan, "tp_plan:\n");
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (one_in(e, rarity))
            buffer_format(&e->plan, "  \"%s\": %s\n", keys[i], PICK(e, actions));
}

static void add_options(example *e) {
    static const char *const sources[] = {"manual", "[manual, factory]", "[manual, heuristic]"};
    static const char *const dims[] = {"[]", "tp", "ep", "[ssm, bmm]", "[tp, ssm]"};
    if (one_in(e, 3))
        buffer_format(&e->plan, "sharding_source: %s\n", PICK(e, sources));
    if (one_in(e, 3))
        buffer_format(&e->plan, "sharding_dims: %s\n", PICK(e, dims));
    if (one_in(e, 8))
        buffer_append_text(&e->plan, "simple_shard_only: true\n");
    e->moe_ep = one_in(e, 2) ? roll(e, 1, e->tp) : 0;
    while (e->moe_ep && e->tp % e->moe_ep != 0)
        e->moe_ep--;
    e->unequal = one_in(e, 3);
    for (int rank = 0; rank < e->tp; rank++)
        e->shares[rank] = one_in(e, 5) ? 0.01 : roll(e, 1, 8);
}

static example make_example(int seed, bool deterministic) {
    uint32_t spread = (uint32_t)seed * 2654435761U;
    example e = {.dice = {(unsigned short)seed, (unsigned short)spread, spread >> 16}};
    make_config(&e, deterministic);
    e.tp = one_in(&e, 10) ? roll(&e, 9, INFER_MAX_RANKS) : roll(&e, 2, 8);
    add_rules(&e);
    add_options(&e);
    e.token_count = roll(&e, 1, MAX_TOKENS);
    for (int i = 0; i < e.token_count; i++)
        e.tokens[i] = roll(&e, 0, e.vocabulary - 1);
    return e;
}

/* ---- Running them ---- */

typedef struct {
    size_t width, rows;
    float values[MAX_TOKENS * MAX_VOCABULARY];
} logits;

static void keep_logits(void *user, size_t position, const float *row) {
    logits *all = user;
    memcpy(all->values + position * all->width, row, all->width * sizeof(float));
    all->rows++;
}

static bool keep_going(void *user, const infer_output *output) {
    (void)user, (void)output;
    return true;
}

static logits run(const example *e, infer_plan_options options, int threads, int step_tokens) {
    make_plan(e->config.data, options);
    infer_engine *engine = load_plan(threads, step_tokens);
    logits result = {.width = (size_t)e->vocabulary};
    infer_request_options request;
    infer_request_options_init(&request, sizeof request, last.model);
    request.tokens = e->tokens;
    request.token_count = (size_t)e->token_count;
    request.max_tokens = 0;
    request.read_logits = keep_logits;
    request.read_logits_user = &result;
    infer_status status = infer_generate(engine, &request, keep_going, NULL, &last.error);
    infer_engine_close(engine);
    assert_ok(status == INFER_OK, &last.error);
    assert_int_equal(result.rows, e->token_count);
    return result;
}

static bool agree(const logits *expected, const logits *found, bool exactly) {
    size_t count = expected->rows * expected->width;
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(expected->values[i]));
    bool close = largest > 0;
    for (size_t i = 0; i < count; i++)
        close &= fabsf(found->values[i] - expected->values[i]) <= TOLERANCE * largest;
    return close && (!exactly || !memcmp(expected->values, found->values, count * sizeof(float)));
}

static bool holds_for(int seed, bool deterministic) {
    example e = make_example(seed, deterministic);
    int step_tokens = roll(&e, 1, MAX_TOKENS), threads = e.tp + roll(&e, 0, 4);
    int pp = one_in(&e, 2) ? roll(&e, 1, MIN(MOST_STAGES, INFER_MAX_RANKS / e.tp)) : 1;
    for (int rank = e.tp; rank < e.tp * pp; rank++)
        e.shares[rank] = roll(&e, 1, 8);
    logits expected = run(&e, OPTIONS(.tp = 1, .deterministic = deterministic), 1,
                          deterministic ? step_tokens : MAX_TOKENS);
    logits found =
        run(&e,
            OPTIONS(.tp = e.tp, .pp = pp, .text = e.plan.data, .moe_ep = e.moe_ep,
                    .tensor_split = e.unequal ? e.shares : NULL, .deterministic = deterministic),
            threads, step_tokens);
    bool holds = agree(&expected, &found, deterministic);
    if (!holds)
        fprintf(stderr,
                "seed %d: --tp %d --pp %d --moe-ep %d --step-tokens %d --threads %d\n%s\n%s\n",
                seed, e.tp, pp, e.moe_ep, step_tokens, threads, e.config.data, e.plan.data);
    buffer_free(&e.config);
    buffer_free(&e.plan);
    return holds;
}

static int count_failures(bool deterministic) {
    int failures = 0;
    for (int seed = first_seed; seed < first_seed + seed_count; seed++)
        failures += !holds_for(seed, deterministic);
    return failures;
}

TEST(any_plan_gives_the_logits_of_one_rank) {
    assert_int_equal(count_failures(false), 0);
}

TEST(any_deterministic_plan_gives_the_bits_of_one_rank) {
    assert_int_equal(count_failures(true), 0);
}

int main(int argc, char **argv) {
    if (argc == 3) {
        first_seed = (int)strtol(argv[1], NULL, 10);
        seed_count = (int)strtol(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_plan_gives_the_logits_of_one_rank),
        cmocka_unit_test(any_deterministic_plan_gives_the_bits_of_one_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
