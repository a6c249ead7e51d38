/* The batches that an engine hands to its runtime, which the linker lets this test intercept. */
#include <stdlib.h>

#include "runtime/runtime.h"
#include "test_engine.h"

enum { REQUESTS = 3, PROMPT = 20, REPLY = 6 };

static bool moves_batches;
static flat_batch *moved;
static batch_header last_header;
static int most_logit_sequences; /* in any step */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(runtime_start) __real_runtime_start, __wrap_runtime_start;

bool __wrap_runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    last_header = step->header;
    batch view = flat_batch_view(step);
    if (view.logit_rows > 0)
        most_logit_sequences = MAX(most_logit_sequences,
                                   view.row_sequences[view.output_rows[view.logit_rows - 1]] + 1);
    if (!moves_batches)
        return __real_runtime_start(self, step, error);
    size_t bytes = flat_batch_bytes(step->header);
    free(moved);
    moved = malloc(bytes);
    if (!moved)
        return FAIL_MEMORY(error);
    memcpy(moved, step, bytes);
    memset((flat_batch *)step, 0x7f, bytes); /* nothing may lead back to the original */
    bool ok = __real_runtime_start(self, moved, error);
    memcpy((flat_batch *)step, moved, bytes);
    return ok;
}
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct {
    float logits[PROMPT][TEST_VOCABULARY];
    answer answers[REQUESTS];
} results;

static void keep_logits(void *user, size_t position, const float *logits) {
    memcpy(((results *)user)->logits[position], logits, sizeof(float) * TEST_VOCABULARY);
}

/* The last request reads its prompt's logits, and the model bans some tokens. */
static void run_together(const char *model, results *got) {
    static const char bans[] = "{\"suppress_tokens\": [1, 33, 170, 299]}";
    scratch_write("generation_config.json", bans, strlen(bans));
    infer_engine_options options = exact_options();
    options.max_sequences = REQUESTS;
    options.step_tokens = 16;
    test_engine llm = test_engine_open(model, 2, &options);
    infer_engine_begin_trial(llm.engine, REQUESTS, false);
    infer_request *requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        int32_t prompt[PROMPT] = {i, 5, 250, 17};
        infer_request_options request = plain_request(prompt, PROMPT, REPLY);
        if (i == REQUESTS - 1) {
            request.logprobs = 0;
            request.read_logits = keep_logits;
            request.read_logits_user = got;
        }
        requests[i] = test_engine_submit(&llm, &request);
    }
    for (int i = 0; i < REQUESTS; i++)
        got->answers[i] = read_answer(requests[i]);
    test_engine_close(&llm);
}

TEST(a_copy_of_its_bytes_is_the_same_batch) {
    static results wanted, got;
    for (int model = 0; model < 2; model++) {
        run_together(model ? HYBRID : DENSE, &wanted);
        moves_batches = true;
        run_together(model ? HYBRID : DENSE, &got);
        moves_batches = false;
        assert_memory_equal(got.logits, wanted.logits, sizeof got.logits);
        for (int i = 0; i < REQUESTS; i++)
            assert_same_tokens(&got.answers[i], &wanted.answers[i]);
    }
    free(moved);
}

TEST(only_the_rows_that_need_them_send_logits_and_equal_masks_are_shared) {
    static results got;
    run_together(DENSE, &got);
    assert_int_equal(last_header.outputs, REQUESTS);
    assert_int_equal(last_header.logit_rows, 0);
    assert_int_equal(most_logit_sequences, 1);
    assert_int_equal(last_header.list_words, mask_words(TEST_VOCABULARY));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_of_its_bytes_is_the_same_batch),
        cmocka_unit_test(only_the_rows_that_need_them_send_logits_and_equal_masks_are_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
