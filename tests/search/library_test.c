/* Hardware, estimates and the search, as a program uses them. */
#include "testing.h"

static infer_hardware *open_hardware(const char *name, const char *text) {
    infer_hardware_options options;
    infer_hardware_options_init(&options, sizeof options);
    options.name = name;
    options.text = text;
    infer_hardware *hardware;
    infer_error error;
    assert_ok(!infer_hardware_open(&options, &hardware, &error), &error);
    return hardware;
}

static infer_model *open_model(void) {
    infer_model *model;
    infer_error error;
    assert_ok(!infer_model_open(SOURCE_ROOT "/configs/shapes/Qwen3-0.6B", NULL, &model, &error),
              &error);
    return model;
}

TEST(each_candidate_plans_and_has_its_estimate) {
    infer_model *model = open_model();
    infer_hardware *hardware = open_hardware("RTX3060,L4", NULL);
    infer_search *search;
    infer_error error;
    assert_ok(!infer_search_run(model, hardware, NULL, &search, &error), &error);
    const infer_search_info *found = infer_search_describe(search);
    assert_true(found->count > 2 && found->reason && !found->nearest);
    for (size_t i = 0; i < found->count; i++) {
        const infer_candidate *each = found->candidates[i];
        infer_plan *plan;
        infer_estimate estimate = {.size = sizeof estimate};
        assert_ok(!infer_plan_create(model, each->plan, &plan, &error), &error);
        assert_ok(!infer_plan_estimate(plan, hardware, each->engine, NULL, &estimate, &error),
                  &error);
        assert_true(estimate.total_seconds == each->estimate->total_seconds);
        infer_plan_close(plan);
    }
    infer_search_close(search);
    infer_hardware_close(hardware);
    infer_model_close(model);
}

TEST(ranks_go_to_the_fewest_machines_and_evenly) {
    infer_hardware *hardware = open_hardware(NULL, "{gpus: 4xL4, count: 3, network: infiniband}");
    const int wanted[] = {0, 1, 2, 4, 5};
    int devices[INFER_MAX_RANKS];
    infer_error error;
    assert_ok(!infer_hardware_place(hardware, 5, NULL, devices, &error), &error);
    assert_memory_equal(devices, wanted, sizeof wanted);
    assert_int_equal(infer_hardware_place(hardware, 13, NULL, devices, &error),
                     INFER_ERROR_ARGUMENT);
    assert_int_equal(infer_hardware_place(hardware, 0, NULL, devices, &error),
                     INFER_ERROR_ARGUMENT);
    infer_hardware_close(hardware);
}

TEST(wrong_options_are_refused) {
    infer_model *model = open_model();
    infer_hardware *hardware = open_hardware("H100", NULL);
    const size_t size = sizeof(infer_search_options);
    const infer_search_options wrong[] = {
        {.size = 0},
        {size, .objective = INFER_OBJECTIVE_THROUGHPUT + 1},
        {size, .work.batch = -1},
        {size, .work.depth = INT32_MAX, .work.prompt_tokens = INT32_MAX},
        {size, .tp = -1},
        {size, .tp = 2},
        {size, .tp = INFER_MAX_RANKS, .pp = 2},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        infer_search *search;
        infer_error error;
        assert_int_equal(infer_search_run(model, hardware, &wrong[i], &search, &error),
                         INFER_ERROR_ARGUMENT);
        assert_null(search);
    }
    infer_hardware_close(hardware);
    infer_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_candidate_plans_and_has_its_estimate),
        cmocka_unit_test(ranks_go_to_the_fewest_machines_and_evenly),
        cmocka_unit_test(wrong_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
