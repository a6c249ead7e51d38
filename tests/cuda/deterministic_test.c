/* --deterministic on simulated GPUs: no way of running a request changes a bit of its reply. */
#include <stdio.h>

#include "base/numbers.h"
#include "cuda/tiles.h"
#include "given_drafts.h"
#include "sim.h"
#include "test_engine.h"

/* The first reply crosses into a third tile of keys. The second prompt starts as the first does. */
enum { REQUESTS = 5, LONGEST = 126, REPLY = 6, CONTEXT = 144 };
static const int PROMPT_LENGTHS[REQUESTS] = {LONGEST, 46, 1, 14, 29};

/* Its window is no multiple of a page, and its ranks' heads start inside groups. */
static const char WINDOWED[] =
    "{\"model_type\": \"mistral\", \"vocab_size\": 300, \"hidden_size\": 200,"
    "\"intermediate_size\": 75, \"head_dim\": 64, \"num_attention_heads\": 6,"
    "\"num_key_value_heads\": 2, \"num_hidden_layers\": 1, \"sliding_window\": 41,"
    "\"max_position_embeddings\": 256}";

static const char *const MODELS[] = {WINDOWED, MOE, HYBRID, SPARSE_MLA};

typedef struct {
    int tp, step_tokens, tiles;
    int pages; /* so few that a request is preempted; or 0 */
    const double *shares;
    infer_allreduce allreduce;
    bool plain, alone, drafts;
    unsigned order;
} way;

static infer_engine_options options_for(way how) {
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_context = CONTEXT;
    options.max_sequences = how.alone ? 1 : REQUESTS + 3; /* room for padding */
    options.step_tokens = how.step_tokens;
    options.gpu_tiles = how.tiles;
    options.gpu_plain = how.plain;
    options.allreduce = how.allreduce;
    return options;
}

static test_engine open_model(const char *model, way how, infer_engine_options options) {
    sim_set_order(how.order);
    scratch_write("config.json", model, strlen(model));
    infer_plan_options planning;
    infer_plan_options_init(&planning, sizeof planning);
    planning.tp = how.tp;
    planning.tensor_split = how.shares;
    planning.deterministic = true;
    test_engine llm;
    infer_error error;
    assert_ok(!infer_model_open(scratch_folder(), NULL, &llm.model, &error), &error);
    assert_ok(!infer_plan_create(llm.model, &planning, &llm.plan, &error), &error);
    assert_ok(!infer_engine_open(llm.plan, &options, &llm.engine, &error), &error);
    if (how.pages > 0) {
        const infer_engine_info *info = infer_engine_describe(llm.engine);
        options.kv_memory = info->ranks[0].kv_bytes / (uint64_t)info->kv_pages * how.pages;
        infer_engine_close(llm.engine);
        assert_ok(!infer_engine_open(llm.plan, &options, &llm.engine, &error), &error);
    }
    return llm;
}

static infer_request_options nth_request(int index, int32_t tokens[LONGEST]) {
    for (int i = 0; i < LONGEST; i++)
        tokens[i] = (i * i + (index < 2 ? 5 : 31 * index)) % TEST_VOCABULARY;
    infer_request_options options = plain_request(tokens, (size_t)PROMPT_LENGTHS[index], REPLY);
    options.temperature = index == 0 ? 0 : 0.9F;
    options.top_k = index == 1 ? 8 : 0;
    options.top_p = index == 2 ? 0.9F : 1;
    options.frequency_penalty = index == 3 ? 0.5F : 0;
    options.logprobs = 0;
    options.seed = index;
    return options;
}

/* ---- The float32 values after each block, which show what rounding to BF16 would hide ---- */

/* A sum over the rows, so that it does not depend on how they fall into steps. */
static void add_hashes(void *user, const char *name, const float *values, int rows, int width) {
    (void)name;
    const unsigned char *bytes = (const unsigned char *)values;
    for (int row = 0; row < rows; row++) {
        uint64_t hash = 0;
        for (size_t i = 0; i < (size_t)width * sizeof *values; i++)
            hash = (hash ^ *bytes++) * 0x100000001B3;
        *(uint64_t *)user += hash;
    }
}

static uint64_t hash_of_blocks(const char *model, way how) {
    uint64_t hash = 0;
    infer_engine_options options = options_for(how);
    options.observe = add_hashes;
    options.observe_user = &hash;
    test_engine llm = open_model(model, how, options);
    int32_t tokens[LONGEST];
    infer_request_options request = nth_request(0, tokens);
    request.max_tokens = 1;
    test_engine_run(&llm, &request);
    test_engine_close(&llm);
    assert_int_not_equal(hash, 0);
    return hash;
}

TEST(ranks_steps_and_tiles_change_no_bit_of_any_block) {
    for (size_t kind = 0; kind < COUNT_OF(MODELS); kind++) {
        const char *model = MODELS[kind];
        uint64_t wanted = hash_of_blocks(model, (way){.tp = 1});
        assert_int_equal(hash_of_blocks(model, (way){.tp = 1, .step_tokens = 1}), wanted);
        assert_int_equal(hash_of_blocks(model, (way){.tp = 5, .step_tokens = 61, .order = 3}),
                         wanted);
        for (int tiles = 1; tiles < (int)COUNT_OF(TILE_TABLE); tiles++)
            assert_int_equal(hash_of_blocks(model, (way){.tp = 1, .tiles = tiles}), wanted);
    }
}

/* ---- Sampled replies, with their log-probabilities ---- */

typedef struct {
    answer of[REQUESTS];
} replies;

/* Two right drafts, and a wrong one. */
static int draft_from_replies(void *user, history past, int32_t *drafts, int most) {
    int index = 0;
    while ((size_t)PROMPT_LENGTHS[index] != (size_t)past.prompt_count)
        index++;
    const int32_t *next =
        ((const replies *)user)->of[index].tokens + past.count - past.prompt_count;
    for (int i = 0; i < MIN(most, 3); i++)
        drafts[i] = (next[i] + (i == 2)) % TEST_VOCABULARY;
    return MIN(most, 3);
}

static replies reply_to_all(const test_engine *llm) {
    infer_request *requests[REQUESTS];
    int32_t tokens[REQUESTS][LONGEST];
    infer_engine_begin_trial(llm->engine, REQUESTS, false);
    for (int i = 0; i < REQUESTS; i++) {
        infer_request_options request = nth_request(i, tokens[i]);
        requests[i] = test_engine_submit(llm, &request);
    }
    replies got;
    for (int i = 0; i < REQUESTS; i++)
        got.of[i] = read_answer(requests[i]);
    infer_engine_end_trial(llm->engine, &(infer_trial){.size = sizeof(infer_trial)});
    return got;
}

/* The second prompt finds its first pages in the cache, but no recurrent state for them. */
static replies reply_to_each(const char *model) {
    way alone = {.tp = 1, .alone = true};
    test_engine llm = open_model(model, alone, options_for(alone));
    replies got;
    for (int i = 0; i < REQUESTS; i++) {
        int32_t tokens[LONGEST];
        infer_request_options request = nth_request(i, tokens);
        got.of[i] = test_engine_run(&llm, &request);
        assert_int_equal(got.of[i].count, REPLY);
    }
    assert_int_equal(got.of[1].cached_tokens, model == HYBRID ? 0 : 2 * PAGE_TOKENS);
    test_engine_close(&llm);
    return got;
}

static bool computed_a_row_twice(const test_engine *llm, const replies *got) {
    size_t needed = 0;
    for (int i = 0; i < REQUESTS; i++)
        needed += (size_t)PROMPT_LENGTHS[i] - got->of[i].cached_tokens + REPLY - 1;
    infer_engine_stats stats = test_engine_stats(llm);
    return stats.prefill_tokens + stats.decode_tokens > needed;
}

static void check_replies(const char *model, way how, replies *wanted) {
    test_engine llm = open_model(model, how, options_for(how));
    if (how.drafts)
        give_drafts(llm.engine, draft_from_replies, wanted);
    uint64_t graphs = sim_get_trace().graph_launches;
    replies got = reply_to_all(&llm);
    assert_true(how.plain || how.drafts || sim_get_trace().graph_launches > graphs);
    assert_true(how.pages == 0 || computed_a_row_twice(&llm, &got));
    test_engine_close(&llm);
    for (int i = 0; i < REQUESTS; i++) {
        assert_same_tokens(&got.of[i], &wanted->of[i]);
        assert_memory_equal(got.of[i].logprobs, wanted->of[i].logprobs, sizeof got.of[i].logprobs);
    }
}

TEST(a_reply_is_the_same_in_any_batch_on_any_ranks) {
    const way ways[] = {
        {.tp = 1, .order = SIM_REVERSE},
        {.tp = 2, .step_tokens = 50, .allreduce = INFER_ALLREDUCE_ONESHOT, .order = SIM_FIRST_SEED},
        {.tp = 3,
         .shares = (const double[]){5, 1, 3},
         .allreduce = INFER_ALLREDUCE_NCCL,
         .drafts = true},
        {.tp = 1, .plain = true, .pages = 11},
    };
    for (size_t kind = 0; kind < COUNT_OF(MODELS); kind++) {
        replies wanted = reply_to_each(MODELS[kind]);
        for (size_t i = 0; i < COUNT_OF(ways); i++)
            check_replies(MODELS[kind], ways[i], &wanted);
    }
}

/* ---- The cost ---- */

static uint64_t kernels_for(const char *type, int layers, int prompt) {
    char model[512];
    snprintf(model, sizeof model,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": %d, \"vocab_size\": 300,"
             "\"hidden_size\": 64, \"intermediate_size\": 96, \"head_dim\": 64,"
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"num_local_experts\": 4,"
             "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32}",
             type, layers);
    way alone = {.tp = 1, .alone = true};
    test_engine llm = open_model(model, alone, options_for(alone));
    static const int32_t tokens[LONGEST];
    infer_request_options request = plain_request(tokens, 1, 1);
    test_engine_run(&llm, &request); /* loading may have left kernels in the queue */
    uint64_t before = sim_get_trace().kernels;
    request.token_count = (size_t)prompt;
    test_engine_run(&llm, &request);
    test_engine_close(&llm);
    return sim_get_trace().kernels - before;
}

TEST(a_layer_takes_the_same_launches_for_any_rows) {
    for (int prompt = 1; prompt <= LONGEST; prompt *= 64) {
        assert_int_equal(kernels_for("qwen3", 2, prompt) - kernels_for("qwen3", 1, prompt), 11);
        assert_int_equal(kernels_for("qwen3_moe", 2, prompt) - kernels_for("qwen3_moe", 1, prompt),
                         14);
    }
}

/* The simulator's cuBLAS sums in one order at any size, which the real one does not. */
static int check_for_no_cublas_call(void **state) {
    (void)state;
    return sim_get_trace().gemms != 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(ranks_steps_and_tiles_change_no_bit_of_any_block,
                                  check_for_no_cublas_call),
        cmocka_unit_test_teardown(a_reply_is_the_same_in_any_batch_on_any_ranks,
                                  check_for_no_cublas_call),
        cmocka_unit_test(a_layer_takes_the_same_launches_for_any_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
