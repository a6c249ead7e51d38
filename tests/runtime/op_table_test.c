/* The op table is whole, and agrees with the programs that families build. */
#include <glob.h>

#include "base/numbers.h"
#include "engine/api.h"
#include "testing.h"

TEST(every_op_has_every_part) {
    for (int kind = 0; kind < OP_KINDS; kind++) {
        const op_traits *row = &OP_TABLE[kind];
        if (!row->name)
            fail_msg("op %d has no row", kind);
        if (!row->rule || !row->state || !row->workspace || !row->cost ||
            (row->runner == NO_CALL) != !row->bind ||
            (row->runner == NO_CALL || row->runner == ON_HOST) != (row->slot == SLOT_NONE) ||
            (row->slot != SLOT_NONE && row->slot < SLOT_POINTWISE && !SLOT_NAMES[row->slot]) ||
            (!row->inputs[0].name && !row->weights[0].name))
            fail_msg("the row of %s lacks a part", row->name);
        for (int earlier = 0; earlier < kind; earlier++)
            assert_string_not_equal(OP_TABLE[earlier].name, row->name);
    }
}

static void check_operands(const char *op_name, const operand_traits *named, const int *ids,
                           int count) {
    for (int i = 0; i < count; i++) {
        if (ids[i] != NONE && !named[i].name)
            fail_msg("%s has an operand %d, which its row does not name", op_name, i);
        if (ids[i] == NONE && named[i].name && !named[i].optional)
            fail_msg("%s lacks its operand %s", op_name, named[i].name);
    }
}

static void check_program(const program *p, bool *seen) {
    for (const op *o = p->ops; o < p->ops + p->op_count; o++) {
        const op_traits *row = &OP_TABLE[o->kind];
        check_operands(row->name, row->inputs, o->inputs, MAX_INPUTS);
        check_operands(row->name, row->weights, o->weights, MAX_WEIGHTS);
        seen[o->kind] = true;
    }
}

TEST(the_fixtures_use_every_op_with_the_operands_that_its_row_names) {
    bool seen[OP_KINDS] = {0};
    glob_t folders;
    assert_int_equal(glob(SOURCE_ROOT "/tests/fixtures/models/*", 0, NULL, &folders), 0);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        infer_error error;
        infer_model *model = NULL;
        assert_ok(!infer_model_open(folders.gl_pathv[i], NULL, &model, &error), &error);
        check_program(&model->model.program, seen);
        infer_model_close(model);
    }
    globfree(&folders);
    for (int kind = 0; kind < OP_KINDS; kind++)
        if (seen[kind] != (OP_TABLE[kind].rule != RULE_PLACED))
            fail_msg("%s is in %s fixture", OP_TABLE[kind].name, seen[kind] ? "a" : "no");
}

TEST(ranks_part_at_cuts_and_heads_keep_their_size) {
    enum { HEAD = 8, RANKS = 3 };
    axis axes[] = {{"query heads", AXIS_HEADS, 14 * HEAD, HEAD, 4 * HEAD, 0, NONE},
                   {"KV heads", AXIS_HEADS, 2 * HEAD, HEAD, HEAD, 0, 0}};
    op keys_op = op_blank(OP_LINEAR);
    keys_op.axis = 1;
    sharding plan = {
        .tp = RANKS,
        .pp = 1,
        .ranks = RANKS,
        .stages = &(pipeline_stage){.ops = {0, 1}},
        .program = {.axes = axes, .ops = &keys_op, .axis_count = COUNT_OF(axes), .op_count = 1}};
    arena memory = {0};
    infer_error error;
    assert_ok(plan_deal(&plan, &memory, NULL, &error), &error);
    const infer_range queries[RANKS] = {
        {0, 8 * HEAD}, {8 * HEAD, 12 * HEAD}, {12 * HEAD, 14 * HEAD}};
    const infer_range keys[RANKS] = {{0, 2 * HEAD}, {HEAD, 2 * HEAD}, {HEAD, 2 * HEAD}};
    axis_id own = plan.program.ops[0].axis;
    assert_memory_equal(plan_ranges(&plan, plan.program.axes[own].leader), queries, sizeof queries);
    assert_memory_equal(plan_ranges(&plan, own), keys, sizeof keys);
    arena_free(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_has_every_part),
        cmocka_unit_test(the_fixtures_use_every_op_with_the_operands_that_its_row_names),
        cmocka_unit_test(ranks_part_at_cuts_and_heads_keep_their_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
