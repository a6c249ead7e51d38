#include "test_engine.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "given_drafts.h"

#define LAYER_KEYS                                                                                 \
    "\"vocab_size\": 300, \"hidden_size\": 48, \"intermediate_size\": 80, \"head_dim\": 64,"       \
    "\"num_attention_heads\": 4, \"num_key_value_heads\": 2, \"max_position_embeddings\": 256"
#define SHARED_KEYS LAYER_KEYS ", \"num_hidden_layers\": 2"
#define WINDOW_KEYS "\"model_type\": \"qwen3\", \"use_sliding_window\": true, "
#define EXPERT_KEYS                                                                                \
    "\"num_local_experts\": 5, \"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32"

const char DENSE[] = "{\"model_type\": \"qwen3\", " SHARED_KEYS "}";
const char MOE[] = "{\"model_type\": \"qwen3_moe\", " SHARED_KEYS ", " EXPERT_KEYS "}";
const char FP8_MOE[] =
    "{\"model_type\": \"qwen3_moe\", " SHARED_KEYS ", " EXPERT_KEYS
    ", \"quantization_config\": {\"quant_method\": \"fp8\", \"weight_block_size\": [32, 32]}}";
const char INT4_MOE[] =
    "{\"model_type\": \"qwen3_moe\", " SHARED_KEYS ", " EXPERT_KEYS
    ", \"quantization_config\": {\"quant_method\": \"gptq\", \"bits\": 4, \"group_size\": -1}}";
const char HYBRID[] =
    "{\"model_type\": \"nemotron_h\", " SHARED_KEYS ", " EXPERT_KEYS
    ", \"hybrid_override_pattern\": \"M*E\", \"moe_shared_expert_intermediate_size\": 32,"
    "\"mamba_num_heads\": 4, \"mamba_head_dim\": 16, \"n_groups\": 2, \"ssm_state_size\": 16}";
const char DELTANET[] =
    "{\"model_type\": \"qwen3_next\", " SHARED_KEYS ", \"num_experts\": 0,"
    "\"full_attention_interval\": 2, \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 3,"
    "\"linear_key_head_dim\": 16, \"linear_value_head_dim\": 12}";
const char HALF_WINDOWED[] =
    "{" WINDOW_KEYS SHARED_KEYS ", \"sliding_window\": 20, \"max_window_layers\": 1}";
const char MOSTLY_WINDOWED[] =
    "{" WINDOW_KEYS LAYER_KEYS
    ", \"num_hidden_layers\": 4, \"sliding_window\": 17, \"max_window_layers\": 1}";
const char ALL_WINDOWED[] =
    "{" WINDOW_KEYS SHARED_KEYS ", \"sliding_window\": 5, \"max_window_layers\": 0}";
const char CHUNKED[] = "{\"model_type\": \"llama4_text\", " SHARED_KEYS
                       ", \"no_rope_layers\": [1, 0], \"attention_chunk_size\": 24, "
                       "\"interleave_moe_layer_step\": 3, \"intermediate_size_mlp\": 80}";
const char GEMMA[] =
    "{\"model_type\": \"gemma4_text\", " LAYER_KEYS ", \"num_hidden_layers\": 5,"
    "\"layer_types\": [\"sliding_attention\", \"sliding_attention\", \"full_attention\","
    "\"sliding_attention\", \"full_attention\"], \"sliding_window\": 17, \"global_head_dim\": 96,"
    "\"attention_k_eq_v\": true, \"num_global_key_value_heads\": 1, \"num_kv_shared_layers\": 2,"
    "\"hidden_size_per_layer_input\": 0, \"tie_word_embeddings\": false}";
#define MLA_KEYS                                                                                   \
    "\"q_lora_rank\": 24, \"kv_lora_rank\": 32, \"qk_nope_head_dim\": 16,"                         \
    "\"qk_rope_head_dim\": 8, \"v_head_dim\": 12"
const char DENSE_MLA[] = "{\"model_type\": \"deepseek_v3\", " SHARED_KEYS ", " MLA_KEYS "}";
const char SPARSE_MLA[] =
    "{\"model_type\": \"glm_moe_dsa\", " SHARED_KEYS ", " MLA_KEYS ", \"index_topk\": 20,"
    "\"index_n_heads\": 8, \"index_head_dim\": 16, \"index_topk_pattern\": \"FS\"}";

infer_engine_options exact_options(void) {
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.device = INFER_DEVICE_CPU;
    options.float32 = true;
    options.random_weights = true;
    options.speculate = INFER_SPECULATE_OFF;
    return options;
}

static test_engine open_folder(const char *folder, infer_plan_options sharding,
                               const infer_engine_options *options) {
    test_engine self;
    infer_error error;
    sharding.size = sizeof sharding;
    assert_ok(!infer_model_open(folder, NULL, &self.model, &error), &error);
    assert_ok(!infer_plan_create(self.model, &sharding, &self.plan, &error), &error);
    assert_ok(!infer_engine_open(self.plan, options, &self.engine, &error), &error);
    return self;
}

test_engine test_engine_open_folder(const char *folder, int tp,
                                    const infer_engine_options *options) {
    return open_folder(folder, STAGES(1, tp), options);
}

test_engine test_engine_open_planned(const char *config, infer_plan_options plan,
                                     const infer_engine_options *options) {
    scratch_write("config.json", config, strlen(config));
    return open_folder(scratch_folder(), plan, options);
}

test_engine test_engine_open(const char *config, int tp, const infer_engine_options *options) {
    return test_engine_open_planned(config, STAGES(1, tp), options);
}

void test_engine_close(test_engine *self) {
    if (self->engine)
        give_drafts(self->engine, NULL, NULL);
    infer_engine_close(self->engine);
    infer_plan_close(self->plan);
    infer_model_close(self->model);
}

infer_engine_stats test_engine_stats(const test_engine *self) {
    infer_engine_stats stats = {.size = sizeof stats};
    infer_engine_read_stats(self->engine, &stats);
    return stats;
}

infer_request_options plain_request(const int32_t *tokens, size_t count, int max_tokens) {
    infer_request_options options;
    infer_request_options_init(&options, sizeof options, NULL);
    options.tokens = tokens;
    options.token_count = count;
    options.max_tokens = max_tokens;
    options.ignore_eos = true;
    return options;
}

infer_request *test_engine_submit(const test_engine *self, const infer_request_options *options) {
    infer_request *request;
    infer_error error;
    assert_ok(!infer_request_submit(self->engine, options, &request, &error), &error);
    return request;
}

answer read_answer(infer_request *request) {
    answer read = {0};
    while (read.finish == INFER_FINISH_NONE) {
        const infer_output *output;
        infer_error error;
        assert_ok(!infer_request_next(request, -1, &output, &error), &error);
        read.finish = output->finish;
        read.cached_tokens = output->cached_tokens;
        read.draft_tokens = output->draft_tokens;
        read.accepted_tokens = output->accepted_tokens;
        if (output->token >= 0) {
            assert_true(read.count < MOST_NEW_TOKENS);
            read.logprobs[read.count] = output->logprob;
            read.tokens[read.count++] = output->token;
        }
    }
    infer_request_close(request);
    return read;
}

answer test_engine_run(const test_engine *self, const infer_request_options *options) {
    return read_answer(test_engine_submit(self, options));
}

void assert_same_tokens(const answer *a, const answer *b) {
    assert_int_equal(a->count, b->count);
    assert_memory_equal(a->tokens, b->tokens, sizeof a->tokens);
    assert_int_equal(a->finish, b->finish);
}

/* How often this process's other threads have been given a core, or -1 while one wants one. */
static long count_wakings(void) {
    DIR *tasks = opendir("/proc/self/task");
    long total = 0;
    for (struct dirent *task; tasks && total >= 0 && (task = readdir(tasks));) {
        char line[sizeof task->d_name + 32], name[16];
        snprintf(name, sizeof name, "%d", gettid());
        snprintf(line, sizeof line, "/proc/self/task/%s/status", task->d_name);
        FILE *status =
            *task->d_name != '.' && strcmp(task->d_name, name) != 0 ? fopen(line, "r") : NULL;
        while (status && total >= 0 && fgets(line, sizeof line, status)) {
            if (strstr(line, "ctxt_switches:"))
                total += strtol(strchr(line, ':') + 1, NULL, 10);
            if (strstr(line, "(running)"))
                total = -1;
        }
        if (status)
            fclose(status);
    }
    if (tasks)
        closedir(tasks);
    return total;
}

bool other_threads_fall_asleep(void) {
    enum { MOST_LOOKS = 3000, NAP_MICROSECONDS = 20000 };
    for (int look = 0; look < MOST_LOOKS; look++) {
        long before = count_wakings();
        usleep(NAP_MICROSECONDS);
        if (before >= 0 && count_wakings() == before)
            return true;
    }
    return false;
}
