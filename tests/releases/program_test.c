/* A program that was built on 0.1.0's header, run with today's shared library. The answers are
 * transformers', from the fixture's expected.json. */
#include "0.1.0/infer.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define MODEL SOURCE_ROOT "/tests/fixtures/models/llama-shards"
#define TEMPLATE SOURCE_ROOT "/tests/server/template.jinja"

static const int32_t PROMPT[] = {201, 127, 277, 315, 239, 93,  297, 135, 251, 166,
                                 316, 225, 140, 3,   98,  187, 17,  178, 319};
static const int32_t REPLY[] = {147, 220, 79, 220, 144, 289, 239, 289};
enum {
    PROMPT_TOKENS = sizeof PROMPT / sizeof *PROMPT,
    REPLY_TOKENS = sizeof REPLY / sizeof *REPLY
};

static infer_error error;
#define OK(call)                                                                                   \
    do {                                                                                           \
        if ((call) != INFER_OK)                                                                    \
            fail_msg("%s", error.message);                                                         \
    } while (0)

/* cmocka fills such a block with a pattern, puts guards around it, and checks them as it is freed.
 * So the library may neither read nor write past an old struct's end. */
#define NEW(type) ((type *)test_malloc(sizeof(type)))

static struct {
    infer_tokenizer *tokenizer;
    infer_model *model;
    infer_plan *plan;
    infer_engine *engine;
} llm;

static bool note_progress(void *user, uint64_t done, uint64_t total) {
    *(bool *)user = done == total;
    return true;
}

static int open_all(void **state) {
    (void)state;
    OK(infer_tokenizer_open(MODEL, &llm.tokenizer, &error));
    OK(infer_model_open(MODEL, NULL, &llm.model, &error));
    infer_plan_options *split = NEW(infer_plan_options);
    infer_plan_options_init(split, sizeof *split);
    split->tp = 2;
    split->text = "tp_plan: {down: gather}";
    split->tensor_split = (const double[]){2, 1};
    OK(infer_plan_create(llm.model, split, &llm.plan, &error));
    test_free(split);

    bool loaded = false;
    infer_engine_options *setup = NEW(infer_engine_options);
    infer_engine_options_init(setup, sizeof *setup);
    setup->tokenizer = llm.tokenizer;
    setup->device = INFER_DEVICE_CPU;
    setup->float32 = setup->gpu_pdl = true;
    setup->max_context = 64;
    setup->max_sequences = setup->threads = 2;
    setup->callbacks = (infer_callbacks){.progress = note_progress, .user = &loaded};
    OK(infer_engine_open(llm.plan, setup, &llm.engine, &error));
    test_free(setup);
    return loaded ? 0 : 1;
}

static int close_all(void **state) {
    (void)state;
    infer_engine_close(llm.engine);
    infer_plan_close(llm.plan);
    infer_model_close(llm.model);
    infer_tokenizer_close(llm.tokenizer);
    return 0;
}

static infer_request_options *greedy_options(void) {
    infer_request_options *options = NEW(infer_request_options);
    infer_request_options_init(options, sizeof *options, llm.model);
    options->tokens = PROMPT;
    options->token_count = PROMPT_TOKENS;
    options->max_tokens = REPLY_TOKENS;
    options->temperature = 0;
    return options;
}

static void count_rows(void *user, size_t position, const float *logits) {
    *(size_t *)user += position == *(size_t *)user && isfinite(logits[0]);
}

static void a_request_gets_the_right_tokens(void **state) {
    (void)state;
    size_t rows = 0;
    infer_request_options *options = greedy_options();
    options->logprobs = 2;
    options->read_logits = count_rows;
    options->read_logits_user = &rows;
    infer_request *request;
    OK(infer_request_submit(llm.engine, options, &request, &error));
    test_free(options);
    for (int i = 0; i < REPLY_TOKENS; i++) {
        const infer_output *output;
        OK(infer_request_next(request, -1, &output, &error));
        assert_int_equal(output->token, REPLY[i]);
        assert_int_equal(output->likeliest_count, 2);
        assert_int_equal(output->likeliest[0].token, REPLY[i]);
        assert_true(output->likeliest[1].logprob < output->logprob);
        assert_int_equal(output->finish,
                         i + 1 < REPLY_TOKENS ? INFER_FINISH_NONE : INFER_FINISH_LENGTH);
    }
    assert_int_equal(infer_request_prompt_tokens(request), PROMPT_TOKENS);
    assert_int_equal(rows, PROMPT_TOKENS);
    infer_request_close(request);
}

static void its_work_is_counted(void **state) {
    (void)state;
    infer_request_options *options = greedy_options();
    infer_engine_begin_trial(llm.engine, 1, true);
    OK(infer_generate(llm.engine, options, NULL, NULL, &error));
    test_free(options);
    infer_trial *trial = NEW(infer_trial);
    trial->size = sizeof *trial;
    infer_engine_end_trial(llm.engine, trial);
    assert_int_equal(trial->prefill.tokens, PROMPT_TOKENS);
    assert_int_equal(trial->decode.steps, REPLY_TOKENS - 1);
    test_free(trial);

    infer_engine_stats *stats = NEW(infer_engine_stats);
    stats->size = sizeof *stats;
    infer_engine_read_stats(llm.engine, stats);
    assert_int_equal(stats->decode_tokens, REPLY_TOKENS - 1);
    assert_int_equal(stats->waiting, 0);
    test_free(stats);
    OK(infer_engine_check(llm.engine, &error));
}

static void the_plan_and_the_engine_are_described(void **state) {
    (void)state;
    const infer_model_info *model = infer_model_describe(llm.model);
    const infer_plan_info *plan = infer_plan_describe(llm.plan);
    assert_string_equal(model->family, "llama");
    assert_int_equal(plan->ranks[1].q_heads.end, model->q_heads);
    int manual = 0;
    for (size_t i = 0; i < plan->module_count; i++)
        manual += strcmp(plan->modules[i].source, "manual") == 0 &&
                  strcmp(plan->modules[i].action, "gather") == 0;
    assert_int_equal(manual, model->layers);
    assert_string_equal(plan->collectives[plan->collective_count - 1].kind, "all_gather");

    const infer_engine_info *engine = infer_engine_describe(llm.engine);
    assert_int_equal(engine->max_context, 64);
    assert_string_equal(engine->transport, "shared memory");
    assert_true(engine->ranks[0].weight_bytes > engine->ranks[1].weight_bytes);

    infer_engine_options *setup = NEW(infer_engine_options);
    infer_engine_options_init(setup, sizeof *setup);
    setup->device = INFER_DEVICE_CPU;
    infer_fit *fit = NEW(infer_fit);
    fit->size = sizeof *fit;
    OK(infer_plan_fit(llm.plan, setup, 1ULL << 34, fit, &error));
    assert_int_equal(fit->rank_bytes[1], 1ULL << 34);
    assert_int_equal(fit->max_context, model->max_context);
    assert_int_equal(fit->shared_context, model->max_context);
    test_free(fit);
    test_free(setup);
}

static void a_conversation_is_encoded(void **state) {
    (void)state;
    static const char request[] = "[{\"role\": \"user\", \"content\": \"héllo\"}]";
    infer_chat *chat;
    char *rendered, *decoded;
    int32_t *tokens;
    size_t count, length;
    OK(infer_chat_open(MODEL, TEMPLATE, NULL, &chat, &error));
    OK(infer_chat_render(chat, "request", request, strlen(request), &rendered, &length, &error));
    OK(infer_chat_tokenize(chat, llm.tokenizer, "request", request, strlen(request), &tokens,
                           &count, &error));
    OK(infer_detokenize(llm.tokenizer, tokens, count, &decoded, &length, &error));
    assert_non_null(strstr(rendered, "héllo"));
    assert_string_equal(decoded, rendered);
    infer_free(decoded);
    infer_free(tokens);
    infer_free(rendered);
    infer_chat_close(chat);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_request_gets_the_right_tokens, open_all, close_all),
        cmocka_unit_test_setup_teardown(its_work_is_counted, open_all, close_all),
        cmocka_unit_test_setup_teardown(the_plan_and_the_engine_are_described, open_all, close_all),
        cmocka_unit_test_setup_teardown(a_conversation_is_encoded, open_all, close_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
