/* What `fused` and `transient` promise to a kernel holds, in memory, under all kinds of plans. */
#include <glob.h>

#include "base/numbers.h"
#include "engine/api.h"
#include "runtime/fusion.h"
#include "testing.h"

static struct { int joined, fused, transient; } seen;

/* More than any device does, but every run ends at the next linear op. */
static bool fuses_all(const device_group *group, op_kind first, op_kind second) {
    (void)group, (void)first;
    return second != OP_LINEAR;
}

static bool lies_in(const value_info *values, value x, value owner) {
    return x != NONE && values[x].owner == owner;
}

/* Owners that share memory have the same slot. */
static void assert_apart(const value_info *values, value a, value b) {
    if (a != NONE && values[a].owner != values[b].owner)
        assert_int_not_equal(values[values[a].owner].slot, values[values[b].owner].slot);
}

static void check_fused(const program *p, const value_info *values, value first, value x) {
    for (value earlier = first; earlier < x; earlier++) {
        assert_apart(values, earlier, x);
        for (int i = 0; i < MAX_INPUTS; i++)
            assert_apart(values, p->ops[earlier].inputs[i], x);
    }
}

static void check_transient(const program *p, const value_info *values, value made, value reader) {
    for (value x = fusion_last_joined(p, values, reader) + 1; x < p->op_count; x++)
        for (int i = 0; i < MAX_INPUTS; i++)
            assert_false(lies_in(values, p->ops[x].inputs[i], values[made].owner));
}

static void check_rank(const runtime_spec *spec, int rank, arena *memory) {
    const program *p = &spec->plan->program;
    infer_error error;
    size_t bytes;
    value_info *values = ARENA_NEW(memory, value_info, (size_t)p->op_count, &error);
    assert_ok(values, &error);
    fusion_join_linears(spec, plan_stage(spec->plan, rank)->ops, values);
    values_find_owners(spec->plan, rank, values);
    fusion_link_calls(spec, plan_stage(spec->plan, rank)->ops, values);
    assert_ok(values_lay_out(spec, values, memory, &bytes, &error), &error);
    for (value x = 0, previous = NONE, first = 0; x < p->op_count; x++) {
        seen.joined += values[x].joined;
        seen.fused += values[x].fused;
        seen.transient += values[x].transient;
        if (fusion_call_width(p, values, x) == 0 || p->ops[x].kind == OP_OBSERVE)
            continue;
        if (previous != NONE && values[previous].transient)
            check_transient(p, values, previous, x);
        first = values[x].fused ? first : x;
        check_fused(p, values, first, x);
        previous = x;
    }
}

static void check_plan(const infer_model *model, int tp, const char *text) {
    backend fusing = *cpu_backend();
    fusing.fuses = fuses_all;
    infer_plan_options options = {.size = sizeof options, .tp = tp, .text = text};
    infer_error error;
    infer_plan *plan = NULL;
    arena memory = {0};
    assert_ok(!infer_plan_create(model, &options, &plan, &error), &error);
    runtime_spec spec = {&plan->plan, sources_random(&plan->plan.program, &memory, &error), &fusing,
                         .limits = {.rows = 4, .outputs = 2}};
    assert_ok(spec.sources, &error);
    for (int rank = 0; rank < tp; rank++)
        check_rank(&spec, rank, &memory);
    arena_free(&memory);
    infer_plan_close(plan);
}

TEST(fused_calls_share_no_memory_and_transient_values_have_one_reader) {
    static const char *const plans[] = {NULL, "tp_plan: {'*': rowwise}", "tp_plan: {'*': gather}",
                                        "tp_plan: {up_proj: replicate, k_proj: rowwise}"};
    glob_t folders;
    assert_int_equal(glob(SOURCE_ROOT "/tests/fixtures/models/*", 0, NULL, &folders), 0);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        infer_error error;
        infer_model *model = NULL;
        assert_ok(!infer_model_open(folders.gl_pathv[i], NULL, &model, &error), &error);
        for (size_t plan = 0; plan < COUNT_OF(plans); plan++)
            for (int tp = 1; tp <= 7; tp += 2)
                check_plan(model, tp, plans[plan]);
        infer_model_close(model);
    }
    globfree(&folders);
    assert_true(seen.joined > 0 && seen.fused > 0 && seen.transient > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fused_calls_share_no_memory_and_transient_values_have_one_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
