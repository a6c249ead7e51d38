#include "schedule.h"

/* These share no factor with POOL_PAGES and TEST_SEQUENCES. */
enum { PAGE_SHUFFLE = 37, SLOT_SHUFFLE = 5 };

int schedule_length(const step_schedule *schedule, int sequence, int step) {
    int length = 0;
    for (int earlier = 0; earlier < step; earlier++)
        length += schedule->rows[earlier][sequence];
    return length;
}

size_t schedule_first_result(const step_schedule *schedule, int sequence) {
    size_t first = 0;
    for (int earlier = 0; earlier < sequence; earlier++)
        first += (size_t)schedule_length(schedule, earlier, SCHEDULE_STEPS);
    return first;
}

batch schedule_batch(test_device *dev, const step_schedule *schedule, int step) {
    int32_t *tokens = test_device_host(dev, TEST_ROWS, sizeof(int32_t));
    int32_t *positions = test_device_host(dev, TEST_ROWS, sizeof(int32_t));
    int32_t *row_sequences = test_device_host(dev, TEST_ROWS, sizeof(int32_t));
    int32_t *starts = test_device_host(dev, SCHEDULE_SEQUENCES + 1, sizeof(int32_t));
    int32_t *pages = test_device_host(dev, POOL_PAGES, sizeof(int32_t));
    int32_t *slots = test_device_host(dev, SCHEDULE_SEQUENCES, sizeof(int32_t));
    batch made = {
        .page_stride = TEST_PAGE_STRIDE,
        .tokens = tokens,
        .positions = positions,
        .row_sequences = row_sequences,
        .sequence_starts = starts,
        .state_slots = slots,
        .output_rows = starts,
    };
    for (int sequence = 0; sequence < SCHEDULE_SEQUENCES; sequence++) {
        int first = schedule_length(schedule, sequence, step);
        int end = first + schedule->rows[step][sequence];
        if (first == end)
            continue;
        for (int position = first; position < end; position++, made.rows++) {
            tokens[made.rows] = sequence;
            positions[made.rows] = position;
            row_sequences[made.rows] = made.sequences;
        }
        /* Entries past the last position point far outside the pool. */
        for (int page = 0; page < TEST_PAGE_STRIDE; page++)
            pages[made.sequences * TEST_PAGE_STRIDE + page] =
                page * PAGE_TOKENS < end
                    ? (sequence * TEST_PAGE_STRIDE + page + 1) * PAGE_SHUFFLE % POOL_PAGES
                    : INT32_MAX;
        slots[made.sequences] = (sequence * SLOT_SHUFFLE + TEST_SEQUENCES - 1) % TEST_SEQUENCES;
        starts[++made.sequences] = made.rows;
    }
    test_device_set_pages(dev, &made, pages);
    return made;
}

activation schedule_input(test_device *dev, const batch *step, infer_range channels, bool ragged,
                          input_value *value, const void *test, int input) {
    tensor made = tensor_new(dev, step->rows, channels.end - channels.first, ragged);
    for (int row = 0; row < step->rows; row++)
        for (int i = 0; i < made.on_device.width; i++)
            *tensor_at(&made, row, i) =
                value(test, input, step->tokens[row], step->positions[row], channels.first + i);
    tensor_write(dev, &made);
    return made.on_device;
}

float *schedule_results(test_device *dev, const step_schedule *schedule, int width) {
    return test_device_host(dev, schedule_first_result(schedule, SCHEDULE_SEQUENCES) * width,
                            sizeof(float));
}

void schedule_collect(test_device *dev, const step_schedule *schedule, const batch *step,
                      const tensor *out, float *results) {
    int width = out->on_device.width;
    tensor_read(dev, out);
    for (int row = 0; row < step->rows; row++) {
        size_t result = schedule_first_result(schedule, step->tokens[row]) + step->positions[row];
        memcpy(results + result * width, tensor_at(out, row, 0), width * sizeof(float));
    }
}
