/* What comes from another machine is checked before it is used. */
#include "engine/machines/check_batch.h"
#include "engine/machines/fingerprint.h"
#include "engine/machines/protocol.h"
#include "test_engine.h"
#include "thread_transport.h"

enum { ROWS = 3 };

static flat_batch *make_batch(arena *memory) {
    batch_header counts = {ROWS, 1, 1, .page_stride = 1, .tables = 1, .page_words = 1};
    infer_error error;
    flat_batch *step = arena_array(memory, 1, flat_batch_bytes(counts), &error);
    assert_ok(step, &error);
    batch_layout at = batch_lay_out(counts);
    step->header = counts;
    for (int row = 0; row < ROWS; row++)
        step->data[at.positions + row] = row;
    step->data[at.sequence_starts + 1] = ROWS;
    memcpy(&step->data[at.sampling], &GREEDY, sizeof GREEDY);
    return step;
}

/* The sampling's floats index nothing. */
static bool is_float(const flat_batch *step, const int32_t *word) {
    const sampling_params *params = flat_batch_view(step).sampling;
    return (const void *)word >= (const void *)&params->temperature &&
           (const void *)word <= (const void *)&params->frequency_penalty;
}

TEST(a_batch_with_any_word_out_of_range_is_refused) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 1, &options);
    setup s;
    infer_error error;
    assert_ok(setup_begin(&s, llm.plan, &options, &error) &&
                  setup_choose_devices(&s, llm.plan, &error) && setup_budget(&s, &error),
              &error);
    flat_batch *step = make_batch(&s.scratch);
    size_t bytes = flat_batch_bytes(step->header);
    assert_true(batch_is_valid(step, bytes, &s.spec, 0));
    assert_false(batch_is_valid(step, bytes - 1, &s.spec, 0));
    const int32_t wrong[] = {INT32_MIN, -1, INT32_MAX};
    for (int32_t *word = (int32_t *)step; (char *)word < (char *)step + bytes; word++) {
        int32_t right = *word;
        for (size_t i = 0; i < COUNT_OF(wrong) && !is_float(step, word); i++) {
            *word = wrong[i];
            if (batch_is_valid(step, bytes, &s.spec, 0))
                fail_msg("word %td may be %d", word - (int32_t *)step, wrong[i]);
            *word = right;
        }
    }
    setup_end(&s);
    test_engine_close(&llm);
}

#define PRINT(text, machine) ((fingerprint){text, sizeof(text) - 1, machine})

TEST(fingerprints_compare_by_name) {
    fingerprint ours = PRINT("a\0#1\0b\0on\0", "A");
    infer_error error;
    assert_ok(fingerprint_compare(ours, PRINT("b\0on\0a\0#1\0\0\0", "B"), &error), &error);
    assert_false(fingerprint_compare(ours, PRINT("a\0#2\0b\0on\0", "B"), &error));
    assert_contains(error.message, "B differs from A in a;");
    assert_false(fingerprint_compare(ours, PRINT("a\0#1\0b\0on\0c\0#3\0", "B"), &error));
    assert_contains(error.message, "in c, which only B has");
    assert_false(fingerprint_compare(ours, PRINT("a\0#1\0b\0on", "B"), &error));
    assert_contains(error.message, "in b, which only A has");
}

static bool send_a_stray_order(infer_machines *machines, void *context, infer_error *error) {
    (void)context;
    const infer_plan_options *plan;
    if (infer_machines_describe(machines)->index > 0)
        return infer_machines_wait(machines, &plan, error) == INFER_OK;
    step_order order = {.kind = ORDER_FINISH};
    message reply;
    return world_send(machines->world, 1, CHANNEL_ORDERS, &(message_part){&order, sizeof order}, 1,
                      error) &&
           world_receive(machines->world, 1, CHANNEL_REPLIES, (wait_options){0}, &reply, error);
}

static void assert_both_fail(int asked_for, const char *cause) {
    infer_machines_options options;
    infer_machines_options_init(&options, sizeof options);
    options.count = asked_for;
    infer_error errors[MOST_TEST_MACHINES];
    run_on_threads(thread_transport(2, false), options, send_a_stray_order, NULL, errors);
    assert_contains(errors[0].message, cause);
    assert_contains(errors[1].message, cause);
}

TEST(an_order_out_of_turn_ends_all) {
    assert_both_fail(2, "sent an order that is not valid");
}

TEST(a_world_of_another_size_is_refused) {
    assert_both_fail(3, "3 machines were asked for, but MPI's world has 2 processes");
}

/* Returns in how many polls the receiver heard from the sender. */
static int carry(mailbox ends[2], const char *bytes, size_t length) {
    infer_error error;
    message_part parts[] = {{bytes, length / 3}, {bytes + length / 3, length - length / 3}};
    assert_ok(mailbox_send(&ends[0], 1, CHANNEL_ORDERS, parts, COUNT_OF(parts), &error), &error);
    message got = {0};
    int heard = 0;
    for (bool arrived; !got.data || ends[0].unfinished > 0; ends[1].heard = 0) {
        assert_ok(mailbox_poll(&ends[1], &arrived, &error) &&
                      mailbox_poll(&ends[0], &arrived, &error) &&
                      (got.data || mailbox_take(&ends[1], 0, CHANNEL_ORDERS, &got, &error)),
                  &error);
        heard += ends[1].heard == 1;
    }
    assert_int_equal(got.bytes, message_padded(length));
    assert_int_equal(memcmp(got.data, bytes, length), 0);
    assert_false(mailbox_is_receiving(&ends[1], 0, CHANNEL_ORDERS));
    free(got.data);
    return heard;
}

TEST(a_long_message_shows_signs_of_life_as_it_comes) {
    static char bytes[9 * PIECE_BYTES + 3];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 251);
    const transport *api = thread_transport(2, true);
    mailbox ends[2];
    infer_error error;
    for (int i = 0, index, count; i < 2; i++)
        mailbox_init(&ends[i], api, api->start(&index, &count, &error));
    assert_true(carry(ends, bytes, sizeof bytes) >= 3);
    const size_t lengths[] = {0, PIECE_BYTES - 8, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        carry(ends, bytes, lengths[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_with_any_word_out_of_range_is_refused),
        cmocka_unit_test(fingerprints_compare_by_name),
        cmocka_unit_test(a_long_message_shows_signs_of_life_as_it_comes),
        cmocka_unit_test(an_order_out_of_turn_ends_all),
        cmocka_unit_test(a_world_of_another_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
