/* Fails each of the library's allocations in turn: once, and then for good. The call must give the
 * usual answer or say that memory ran out, and leave nothing behind. */
#include <stdio.h>
#include <string.h>

#include "operands.h"

#include "../engine/test_engine.h"
#include "base/buffer.h"
#include "base/map.h"
#include "base/numbers.h"
#include "grammar/matcher.h"
#include "shortage.h"

#define DENSE_FOLDER SOURCE_ROOT "/tests/fixtures/models/llama-shards"
#define TOKENIZERS SOURCE_ROOT "/tests/text/tokenizers/"
#define TEMPLATE SOURCE_ROOT "/tests/server/template.jinja"
#define CONFIGS SOURCE_ROOT "/configs/"

enum { NEW_TOKENS = 6, SEED = 7 };
enum { SAMPLE_STRIDE = 23 }; /* where thousands of allocations are alike */

static const char TEXT[] = "Cafe\xcc\x81 1234, <|im_end|> \xe4\xb8\x96\xe7\x95\x8c!";
static const char CONVERSATION[] =
    "[{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"\","
    " \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"a\": [1.5, null]}}}]}]";

static infer_tokenizer *byte_tokenizer;

/* What a scenario starts from, and what it gives. */
typedef struct {
    const char *folder, *plan_path;
    infer_hardware_options hardware;
    bool random_weights, drafts_itself;
    int stages; /* 0 for one */
    infer_model *model;
    infer_plan *plan;
    uint64_t answer; /* a hash of all results */
    infer_error error;
} scenario_data;

/* A scenario closes all that it opens. */
typedef bool scenario(scenario_data *self);

static void note(scenario_data *self, const void *result, size_t bytes) {
    uint64_t both[] = {self->answer, hash_bytes(result, bytes)};
    self->answer = hash_bytes(both, sizeof both);
}

static bool survives(scenario_data *self, scenario *run, long granted, bool lasting,
                     uint64_t usual) {
    long held = shortage_held();
    self->answer = 0;
    self->error = (infer_error){0};
    shortage_begin(granted, lasting);
    bool ok = run(self);
    bool was_short = shortage_end();
    const char *message = self->error.message;
    if (ok ? self->answer != usual : !was_short || self->error.status != INFER_ERROR_MEMORY)
        fail_msg("allocation %ld: %s", granted, ok ? "the answer changed" : message);
    if (shortage_held() != held)
        fail_msg("allocation %ld: %ld leaked after \"%s\"", granted, shortage_held() - held,
                 message);
    return was_short;
}

static void fail_some_allocations(scenario_data *self, scenario *run, long stride) {
    /* This run also fills the C library's caches, which would look like leaks. */
    self->answer = 0;
    assert_ok(run(self), &self->error);
    uint64_t usual = self->answer;
    long count = 0;
    for (; survives(self, run, count, false, usual); count += stride)
        survives(self, run, count, true, usual);
    assert_true(count > 0);
    print_message("%ld allocations failed in turn\n", count / stride);
}

static void fail_each_allocation(scenario_data *self, scenario *run) {
    fail_some_allocations(self, run, 1);
}

/* ---- Scenarios ---- */

static bool encode_and_decode(scenario_data *self) {
    infer_error *error = &self->error;
    infer_tokenizer *opened = NULL;
    int32_t *tokens = NULL;
    char *text = NULL;
    size_t count, length;
    bool ok = infer_tokenizer_open(self->folder, &opened, error) == INFER_OK &&
              infer_tokenize(opened, TEXT, strlen(TEXT), &tokens, &count, error) == INFER_OK &&
              infer_detokenize(opened, tokens, count, &text, &length, error) == INFER_OK;
    if (ok) {
        note(self, tokens, count * sizeof *tokens);
        note(self, text, length);
    }
    infer_free(text);
    infer_free(tokens);
    infer_tokenizer_close(opened);
    return ok;
}

static bool render_chat(scenario_data *self) {
    infer_chat *chat = NULL;
    int32_t *tokens = NULL;
    size_t count;
    bool ok = infer_chat_open(self->folder, TEMPLATE, NULL, &chat, &self->error) == INFER_OK &&
              infer_chat_tokenize(chat, byte_tokenizer, "request", CONVERSATION,
                                  strlen(CONVERSATION), &tokens, &count, &self->error) == INFER_OK;
    if (ok)
        note(self, tokens, count * sizeof *tokens);
    infer_free(tokens);
    infer_chat_close(chat);
    return ok;
}

static bool show_chat(scenario_data *self) {
    infer_error *error = &self->error;
    infer_chat *chat = NULL;
    char *text = NULL, *bytes = NULL;
    size_t length, byte_count;
    bool ok = infer_chat_open(self->folder, TEMPLATE, NULL, &chat, error) == INFER_OK &&
              infer_chat_render(chat, "request", CONVERSATION, strlen(CONVERSATION), &text, &length,
                                error) == INFER_OK &&
              infer_token_bytes(byte_tokenizer, 'a', &bytes, &byte_count, error) == INFER_OK;
    if (ok) {
        note(self, text, length);
        note(self, bytes, byte_count);
    }
    infer_free(bytes);
    infer_free(text);
    infer_chat_close(chat);
    return ok;
}

static bool parse_reply(scenario_data *self) {
    static const char request[] = "{\"tools\": [{\"name\": \"f\", \"strict\": true}]}";
    static const char *const texts[] = {
        "<think>a</think>b<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"", "c\"}}",
        "</tool_call><tool_call>{\"arguments\": \"{}\", \"name\": \"f\"}</tool_call>",
        "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": [", "?"};
    infer_markup_options options = {sizeof options, request, .request_length = strlen(request)};
    infer_error *error = &self->error;
    infer_chat *chat = NULL;
    infer_markup *rules = NULL;
    infer_reply *reply = NULL;
    bool ok = infer_chat_open(self->folder, TEMPLATE, NULL, &chat, error) == INFER_OK &&
              infer_markup_create(chat, byte_tokenizer, &options, &rules, error) == INFER_OK &&
              infer_reply_open(rules, &reply, error) == INFER_OK;
    for (size_t i = 0; ok && i < COUNT_OF(texts); i++) {
        infer_output output = {.text = texts[i], .text_length = strlen(texts[i])};
        ok = infer_reply_add(reply, &output, error) == INFER_OK;
        const infer_reply_info *info = infer_reply_describe(reply);
        for (size_t k = 0; ok && k < info->piece_count; k++)
            note(self, info->pieces[k].text, info->pieces[k].text_length);
    }
    infer_reply_close(reply);
    infer_markup_close(rules);
    infer_chat_close(chat);
    return ok;
}

static bool open_plan(scenario_data *self) {
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp = 2;
    options.pp = self->stages;
    options.path = self->plan_path;
    self->plan = NULL;
    return infer_model_open(self->folder, NULL, &self->model, &self->error) == INFER_OK &&
           infer_plan_create(self->model, &options, &self->plan, &self->error) == INFER_OK;
}

static void close_plan(scenario_data *self) {
    infer_plan_close(self->plan);
    infer_model_close(self->model);
}

static bool override_config(scenario_data *self) {
    infer_model_options options;
    infer_model_options_init(&options, sizeof options);
    options.overrides =
        "{\"rope_theta\": 5, \"rope_scaling\": {\"type\": \"linear\", \"factor\": 2},"
        "\"text_config\": {\"rope_parameters\": {\"factor\": 3}}}";
    bool ok = infer_model_open_with(self->folder, &options, &self->model, &self->error) == INFER_OK;
    infer_model_close(self->model);
    return ok;
}

static bool make_plan(scenario_data *self) {
    bool ok = open_plan(self);
    if (ok) {
        const infer_plan_info *info = infer_plan_describe(self->plan);
        note(self, info->ranks, (size_t)info->tp * sizeof *info->ranks);
        for (size_t i = 0; i < info->module_count; i++) {
            note(self, info->modules[i].name, strlen(info->modules[i].name));
            note(self, info->modules[i].action, strlen(info->modules[i].action));
        }
    }
    close_plan(self);
    return ok;
}

/* It does not fit, so other plans are tried. */
static bool judge_capacity(scenario_data *self) {
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.max_context = 1;
    infer_fit_options how = {sizeof how, (uint64_t[]){1, 1}, (int[]){0, 0}, .advise = true};
    infer_fit fit = {.size = sizeof fit};
    if (infer_plan_capacity(self->plan, &options, &how, &fit, &self->error) != INFER_OK)
        return false;
    note(self, fit.shortage, strlen(fit.shortage));
    note(self, &fit.smallest_tp, sizeof fit.smallest_tp);
    return true;
}

static bool receive(void *user, const infer_output *output) {
    note(user, &output->token, sizeof output->token);
    note(user, output->text, output->text_length);
    note(user, output->likeliest, (size_t)output->likeliest_count * sizeof *output->likeliest);
    return true;
}

/* The first request is greedy, and the second has all that sampling can do. */
static bool generate_twice(scenario_data *self, infer_engine *engine) {
    infer_request_options request;
    infer_request_options_init(&request, sizeof request, self->model);
    request.prompt = TEXT;
    request.max_tokens = NEW_TOKENS;
    request.stop = (const char *const[]){"never", "\xef\xbf\xbd nor this"};
    request.stop_count = 2;
    request.seed = SEED;
    if (infer_generate(engine, &request, receive, self, &self->error) != INFER_OK)
        return false;
    request.temperature = 1;
    request.frequency_penalty = 1;
    request.logprobs = 2;
    request.logit_bias = &(infer_logit_bias){1, -1};
    request.logit_bias_count = 1;
    return infer_generate(engine, &request, receive, self, &self->error) == INFER_OK;
}

static bool generate(scenario_data *self) {
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.tokenizer = byte_tokenizer;
    options.device = INFER_DEVICE_CPU;
    options.threads = 4;
    options.random_weights = self->random_weights;
    options.draft_model = self->drafts_itself ? self->plan : NULL;
    options.draft_tokens = self->drafts_itself ? 2 : 0;
    infer_engine *engine = NULL;
    bool ok = infer_engine_open(self->plan, &options, &engine, &self->error) == INFER_OK &&
              generate_twice(self, engine);
    infer_engine_close(engine);
    return ok;
}

/* ---- Tests ---- */

static int open_tokenizer(void **state __attribute__((unused))) {
    return infer_tokenizer_open(DENSE_FOLDER, &byte_tokenizer, &(infer_error){0});
}

static int close_tokenizer(void **state __attribute__((unused))) {
    infer_tokenizer_close(byte_tokenizer);
    return 0;
}

/* Each token is the first that is allowed. A failure on a draft must change no mask. */
static bool follow_constraint(scenario_data *self) {
    static const char schema[] =
        "{\"$defs\": {\"a\": {\"$id\": \"a\", \"pattern\": \"^(?!b)[a-c]\", \"maxLength\": 2}},"
        " \"oneOf\": [{\"required\": [\"k\"]}, {\"minProperties\": 3}], \"minProperties\": 2,"
        " \"additionalProperties\": {\"$ref\": \"a\"}, \"propertyNames\": {\"maxLength\": 1}}";
    enum { VOCABULARY = 280, MOST_TOKENS = 30 };
    infer_error *error = &self->error;
    infer_constraint_options options = {sizeof options, schema, strlen(schema), .name = "a"};
    infer_constraint *constraint = NULL;
    tokenizer *tokens = tokenizer_open(self->folder, error);
    token_vocabulary *vocabulary = tokens ? vocabulary_create(tokens, VOCABULARY, error) : NULL;
    bool ok = vocabulary && infer_constraint_create(&options, &constraint, error) == INFER_OK;
    matcher *m = ok ? matcher_open(constraint, vocabulary, true, error) : NULL;
    ok = m;
    for (int i = 0; ok && i < MOST_TOKENS && !matcher_is_done(m); i++) {
        uint32_t mask[DIVIDE_UP(VOCABULARY, TOKENS_IN_A_WORD)];
        memset(mask, UINT8_MAX, sizeof mask);
        matcher_narrow(m, (token_ids){0}, (token_ids){0}, mask);
        int32_t token = 0;
        while (!mask_allows(mask, token))
            token++;
        note(self, mask, sizeof mask);
        int32_t last = VOCABULARY - 1;
        while (!mask_allows(mask, last))
            last--;
        matcher_narrow(m, (token_ids){&last, 1}, (token_ids){0}, mask);
        matcher_find_forced(m, (token_ids){&token, 1});
        ok = matcher_advance(m, token, error);
    }
    matcher_close(m);
    infer_constraint_close(constraint);
    vocabulary_free(vocabulary);
    tokenizer_close(tokens);
    return ok;
}

TEST(constraints) {
    fail_each_allocation(&(scenario_data){.folder = DENSE_FOLDER}, follow_constraint);
}

TEST(tokenizers) {
    static const char *const folders[] = {DENSE_FOLDER, TOKENIZERS "byte-fallback",
                                          TOKENIZERS "nfc"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        fail_each_allocation(&(scenario_data){.folder = folders[i]}, encode_and_decode);
}

TEST(the_files_beside_a_tokenizer) {
    static const char *const files[][2] = {
        {"tokenizer.json", "{\"model\": {\"vocab\": {\"<unk>\": 0}, \"merges\": []}}"},
        {"config.json", "{\"tokenizer_class\": \"CodeLlamaTokenizer\"}"},
        {"special_tokens_map.json", "{\"extra_special_tokens\": [\"<a>\"]}"},
        {"added_tokens.json", "{\"<a>\": 1}"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        scratch_write(files[i][0], files[i][1], strlen(files[i][1]));
    fail_each_allocation(&(scenario_data){.folder = scratch_folder()}, encode_and_decode);
}

TEST(a_vocabulary_of_ranks) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static const char kimi[] = "{\"tokenizer_class\": \"TikTokenTokenizer\"}";
    buffer lines = {0}, tekken = {0};
    buffer_append_text(
        &tekken, "{\"config\": {\"pattern\": \".\", \"default_vocab_size\": 259,"
                 "\"default_num_special_tokens\": 3}, \"special_tokens\": ["
                 "{\"rank\": 0, \"token_str\": \"<unk>\"}, {\"rank\": 1, \"token_str\": \"<s>\"},"
                 "{\"rank\": 2, \"token_str\": \"</s>\"}], \"vocab\": [");
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        char base64[] = {digits[byte / 4], digits[(byte & 3) << 4], 0};
        buffer_format(&lines, "%s== %d\n", base64, byte);
        buffer_format(&tekken, "{\"rank\": %d, \"token_bytes\": \"%s==\"}%s", byte, base64,
                      byte < UINT8_MAX ? "," : "]}");
    }
    scenario_data self = {.folder = scratch_folder()};
    scratch_write("tekken.json", tekken.data, tekken.length);
    fail_some_allocations(&self, encode_and_decode, SAMPLE_STRIDE);
    remove(scratch_write("tekken.json", "", 0));
    scratch_write("tiktoken.model", lines.data, lines.length);
    scratch_write("tokenizer_config.json", kimi, strlen(kimi));
    fail_some_allocations(&self, encode_and_decode, SAMPLE_STRIDE);
    remove(scratch_write("tiktoken.model", "", 0));
    remove(scratch_write("tokenizer_config.json", "", 0));
    buffer_free(&lines);
    buffer_free(&tekken);
}

TEST(a_chat_template) {
    fail_each_allocation(&(scenario_data){.folder = DENSE_FOLDER}, render_chat);
    fail_each_allocation(&(scenario_data){.folder = DENSE_FOLDER}, show_chat);
    fail_each_allocation(&(scenario_data){.folder = DENSE_FOLDER}, parse_reply);
}

static void plan_and_generate(scenario_data self) {
    fail_each_allocation(&self, make_plan);
    assert_ok(open_plan(&self), &self.error);
    fail_each_allocation(&self, generate);
    close_plan(&self);
}

TEST(a_verdict) {
    scenario_data self = {.folder = DENSE_FOLDER};
    assert_ok(open_plan(&self), &self.error);
    fail_each_allocation(&self, judge_capacity);
    close_plan(&self);
}

TEST(a_dense_model_in_shards) {
    fail_each_allocation(&(scenario_data){.folder = DENSE_FOLDER}, override_config);
    plan_and_generate(
        (scenario_data){.folder = DENSE_FOLDER, .plan_path = CONFIGS "tp_sharding.yaml"});
}

TEST(a_draft_model) {
    remove(scratch_write("tokenizer.json", "", 0)); /* another test's */
    scratch_write("config.json", DENSE, strlen(DENSE));
    scenario_data self = {
        .folder = scratch_folder(), .random_weights = true, .drafts_itself = true};
    assert_ok(open_plan(&self), &self.error);
    fail_each_allocation(&self, generate);
    close_plan(&self);
}

static void with_random_weights(const char *config, const char *plan_path) {
    scratch_write("config.json", config, strlen(config));
    plan_and_generate((scenario_data){
        .folder = scratch_folder(), .plan_path = plan_path, .random_weights = true});
}

TEST(a_mixture_of_experts) {
    with_random_weights(MOE, CONFIGS "expert_parallel.yaml");
}

TEST(stages) {
    scratch_write("config.json", HYBRID, strlen(HYBRID));
    plan_and_generate(
        (scenario_data){.folder = scratch_folder(), .random_weights = true, .stages = 2});
}

static bool search_for_plan(scenario_data *self) {
    infer_hardware_options where = {sizeof where, .name = CONFIGS "hardware/workstation.yaml"};
    infer_search_options options = {sizeof options, .tp = 2, .pp = 1};
    infer_hardware *hardware = NULL;
    infer_search *search = NULL;
    bool ok = infer_hardware_open(&where, &hardware, &self->error) == INFER_OK &&
              infer_search_run(self->model, hardware, &options, &search, &self->error) == INFER_OK;
    if (ok)
        note(self, &infer_search_describe(search)->tried, sizeof(int));
    infer_search_close(search);
    infer_hardware_close(hardware);
    return ok;
}

TEST(a_search) {
    static const char config[] =
        "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 256}";
    scratch_write("config.json", config, strlen(config));
    scenario_data self = {0};
    assert_ok(!infer_model_open(scratch_folder(), NULL, &self.model, &self.error), &self.error);
    fail_each_allocation(&self, search_for_plan);
    infer_model_close(self.model);
}

/* What is free here changes from one run to the next. */
static bool judge_on_hardware(scenario_data *self) {
    infer_error *error = &self->error;
    infer_hardware *hardware = NULL;
    infer_fit fit = {.size = sizeof fit};
    infer_estimate estimate = {.size = sizeof estimate};
    bool ok = infer_hardware_open(&self->hardware, &hardware, error) == INFER_OK &&
              infer_hardware_capacity(hardware, self->plan, NULL, NULL, &fit, error) == INFER_OK &&
              infer_plan_estimate(self->plan, hardware, NULL, NULL, &estimate, error) == INFER_OK;
    if (ok) {
        note(self, &fit.fits, sizeof fit.fits);
        note(self, &infer_hardware_describe(hardware)->device_count, sizeof(int));
    }
    infer_hardware_close(hardware);
    return ok;
}

static bool judge_here(scenario_data *self) {
    infer_fit fit = {.size = sizeof fit};
    if (infer_plan_fit(self->plan, self->hardware.engine, 0, &fit, &self->error) != INFER_OK)
        return false;
    note(self, &fit.ranks->weight_bytes, sizeof fit.ranks->weight_bytes);
    return true;
}

TEST(hardware_of_each_kind) {
    infer_engine_options on_cpu = exact_options();
    scenario_data self = {.folder = DENSE_FOLDER, .stages = 2};
    assert_ok(open_plan(&self), &self.error);
    self.hardware = (infer_hardware_options){sizeof self.hardware, .name = "3xH100,A100:40GiB"};
    fail_each_allocation(&self, judge_on_hardware);
    self.hardware = (infer_hardware_options){sizeof self.hardware, .machines = 2, .engine = &on_cpu,
                                             .untimed = true};
    fail_some_allocations(&self, judge_on_hardware, SAMPLE_STRIDE);
    self.hardware.text = "{machines: [{cpu: here, count: 2}], network: ethernet-1g}";
    fail_some_allocations(&self, judge_on_hardware, SAMPLE_STRIDE);
    fail_each_allocation(&self, judge_here);
    close_plan(&self);
}

static bool peek_at_plan(scenario_data *self) {
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.text = "{model: a/b, tensor_parallel_size: 2, pipeline_parallel_size: 3}";
    int sizes[2];
    char *name = NULL;
    bool ok = infer_plan_file_sizes(&options, &sizes[0], &sizes[1], &self->error) == INFER_OK &&
              infer_plan_model_name(&options, &name, &self->error) == INFER_OK;
    if (ok) {
        note(self, sizes, sizeof sizes);
        note(self, name, strlen(name));
    }
    infer_free(name);
    return ok;
}

TEST(a_plan_without_its_model) {
    fail_each_allocation(&(scenario_data){0}, peek_at_plan);
}

TEST(a_hybrid) {
    with_random_weights(HYBRID, CONFIGS "nemotron_hybrid.yaml");
}

/* Every byte is the same, which is a sound number in each of these types. */
static void write_quantized_weights(void) {
    static const struct {
        const char *name, *type_and_shape;
        int bytes;
    } plain[] = {{"embed_tokens", "\"BF16\", \"shape\": [320, 8]", 5120},
                 {"norm", "\"BF16\", \"shape\": [8]", 16},
                 {"layers.0.input_layernorm", "\"BF16\", \"shape\": [8]", 16},
                 {"layers.0.post_attention_layernorm", "\"BF16\", \"shape\": [8]", 16}},
      parts[] = {{"qweight", "\"I32\", \"shape\": [1, 8]", 32},
                 {"scales", "\"F16\", \"shape\": [1, 8]", 16}};
    static const char *const modules[] = {"self_attn.q", "self_attn.k", "self_attn.v",
                                          "self_attn.o", "mlp.gate",    "mlp.up",
                                          "mlp.down"};
    buffer file = {0};
    buffer_append_text(&file, "........{\"__metadata__\": {}");
    int end = 0;
    for (size_t i = 0; i < COUNT_OF(plain) + COUNT_OF(parts) * COUNT_OF(modules); i++) {
        size_t past = i - COUNT_OF(plain);
        const __typeof__(*plain) *each = i < COUNT_OF(plain) ? &plain[i] : &parts[past % 2];
        if (i < COUNT_OF(plain))
            buffer_format(&file, ", \"%s.weight\"", each->name);
        else
            buffer_format(&file, ", \"layers.0.%s_proj.%s\"", modules[past / 2], each->name);
        buffer_format(&file, ": {\"dtype\": %s, \"data_offsets\": [%d, %d]}", each->type_and_shape,
                      end, end + each->bytes);
        end += each->bytes;
    }
    buffer_append_text(&file, "}");
    uint64_t header_bytes = file.length - sizeof header_bytes;
    for (int i = 0; i < end; i++)
        buffer_append_text(&file, "9");
    assert_false(file.out_of_memory);
    memcpy(file.data, &header_bytes, sizeof header_bytes);
    scratch_write("model.safetensors", file.data, file.length);
    buffer_free(&file);
}

TEST(a_quantized_model) {
    static const char config[] =
        "{\"model_type\": \"llama\", \"vocab_size\": 320, \"hidden_size\": 8, "
        "\"intermediate_size\": 8,"
        "\"num_attention_heads\": 2, \"num_hidden_layers\": 1, \"tie_word_embeddings\": true,"
        "\"max_position_embeddings\": 128, \"quantization_config\": {\"quant_method\": \"gptq\","
        "\"sym\": true, \"modules_in_block_to_quantize\": [[\"mlp\", \"self_attn\"]],"
        "\"dynamic\": {\".*down\": {\"group_size\": 8}, \"-:.*head\": {}}}}";
    write_quantized_weights();
    scratch_write("config.json", config, strlen(config));
    plan_and_generate((scenario_data){.folder = scratch_folder()});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constraints),
        cmocka_unit_test(tokenizers),
        cmocka_unit_test(a_vocabulary_of_ranks),
        cmocka_unit_test(the_files_beside_a_tokenizer),
        cmocka_unit_test(a_chat_template),
        cmocka_unit_test(a_verdict),
        cmocka_unit_test(a_dense_model_in_shards),
        cmocka_unit_test(a_draft_model),
        cmocka_unit_test(a_mixture_of_experts),
        cmocka_unit_test(a_hybrid),
        cmocka_unit_test(a_search),
        cmocka_unit_test(hardware_of_each_kind),
        cmocka_unit_test(a_plan_without_its_model),
        cmocka_unit_test(stages),
        cmocka_unit_test(a_quantized_model),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
