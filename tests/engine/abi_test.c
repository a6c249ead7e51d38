/* A program that was built against 0.1.0 finds every field where it was. */
#include "test_engine.h"

TEST(structs_inside_arrays_or_other_structs_keep_their_size) {
    assert_int_equal(sizeof(infer_error), 1028);
    assert_int_equal(sizeof(infer_callbacks), 24);
    assert_int_equal(sizeof(infer_range), 8);
    assert_int_equal(sizeof(infer_rank_info), 48);
    assert_int_equal(sizeof(infer_part_info), 48);
    assert_int_equal(sizeof(infer_module_info), 64);
    assert_int_equal(sizeof(infer_collective_info), 24);
    assert_int_equal(sizeof(infer_device_info), 56);
    assert_int_equal(sizeof(infer_choice), 8);
    assert_int_equal(sizeof(infer_op_work), 32);
    assert_int_equal(sizeof(infer_phase_work), 1056);
}

TEST(the_others_grow_only_at_their_end) {
    assert_int_equal(offsetof(infer_model_info, max_context), 48);
    assert_int_equal(offsetof(infer_plan_options, callbacks), 48);
    assert_int_equal(offsetof(infer_plan_info, oneshot), 52);
    assert_int_equal(offsetof(infer_engine_options, gpu_tiles), 128);
    assert_int_equal(offsetof(infer_engine_info, device_seconds), 56);
    assert_int_equal(offsetof(infer_engine_stats, free_pages), 48);
    assert_int_equal(offsetof(infer_fit, shared_context), 532);
    assert_int_equal(offsetof(infer_request_options, read_logits_user), 112);
    assert_int_equal(offsetof(infer_output, likeliest), 48);
    assert_int_equal(offsetof(infer_trial, decode), 1064);
}

/* Its padding is within the size that it gives, and would be taken for a field. */
TEST(a_sized_struct_grows_past_its_old_padding) {
    assert_true(offsetof(infer_plan_options, quantize) >= 72);
    assert_true(offsetof(infer_engine_options, saved_states) >= 136);
    assert_true(offsetof(infer_engine_stats, draft_tokens) >= 56);
    assert_true(offsetof(infer_fit, saved_states) >= 536);
    assert_true(offsetof(infer_request_options, logit_bias) >= 120);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(structs_inside_arrays_or_other_structs_keep_their_size),
        cmocka_unit_test(the_others_grow_only_at_their_end),
        cmocka_unit_test(a_sized_struct_grows_past_its_old_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
