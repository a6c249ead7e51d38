/* Fails each allocation of two machines in turn. Both must end, with the usual answer or a failure,
 * and leave nothing behind. A machine that cannot even start is only found to be silent. */
#include "shortage.h"
#include "test_engine.h"
#include "thread_transport.h"

typedef struct {
    const infer_plan *plan;
    int32_t token;
} scenario;

static bool keep_token(void *user, const infer_output *output) {
    ((scenario *)user)->token = output->token;
    return true;
}

static bool lead_or_follow(infer_machines *machines, void *context, infer_error *error) {
    scenario *self = context;
    infer_engine_options options = exact_options();
    options.machines = machines;
    options.threads = 1;
    if (infer_machines_describe(machines)->index > 0)
        return infer_engine_follow(self->plan, &options, error) == INFER_OK;
    infer_engine *engine = NULL;
    infer_request_options request = plain_request((int32_t[]){1, 2, 3}, 3, 1);
    bool ok = infer_engine_open(self->plan, &options, &engine, error) == INFER_OK &&
              infer_generate(engine, &request, keep_token, self, error) == INFER_OK;
    infer_engine_close(engine);
    return ok;
}

static infer_error run(scenario *self) {
    infer_machines_options options;
    infer_machines_options_init(&options, sizeof options);
    options.count = 2;
    options.timeout_seconds = 1;
    infer_error errors[MOST_TEST_MACHINES];
    self->token = -1;
    run_on_threads(thread_transport(2, false), options, lead_or_follow, self, errors);
    return errors[errors[0].status != INFER_ERROR_MEMORY && errors[1].status != INFER_OK];
}

TEST(two_machines) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 2, &options);
    scenario self = {.plan = llm.plan};
    infer_error error = run(&self);
    assert_ok(error.status == INFER_OK, &error);
    int32_t usual = self.token;
    bool was_short = true;
    for (long granted = 0; was_short; granted++) {
        long held = shortage_held();
        shortage_begin(granted, false);
        error = run(&self);
        was_short = shortage_end();
        bool right = error.status == INFER_OK ? self.token == usual
                                              : was_short && error.status == INFER_ERROR_MEMORY;
        if (!right || shortage_held() != held)
            fail_msg("allocation %ld: %ld leaked after \"%s\"", granted, shortage_held() - held,
                     error.message);
    }
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_machines)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
