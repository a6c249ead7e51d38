/* Input: a hardware file, which is also read as a list of cards. */
#include <string.h>

#include "harness.h"
#include "search/hardware_file.h"

void prepare(void) {}

/* What was read can be written down, and then reads back. */
static void check(const hardware_spec *read, arena *memory) {
    static hardware_spec again;
    again = (hardware_spec){0};
    for (int i = 0; i < read->device_count; i++)
        if (read->devices[i].is_here)
            return;
    infer_error error;
    buffer summary = {0}, file = {0};
    hardware_summarize(read, &summary);
    require_utf8(summary.data, summary.length);
    hardware_write(read, &file);
    require(hardware_read_text(&again, memory, "written", file.data, file.length, &error),
            error.message);
    require(again.device_count == read->device_count, "it has the same devices");
    rank_place places[INFER_MAX_RANKS];
    require(hardware_place(read, 1, &(infer_engine_options){0}, places, &error), error.message);
    buffer_free(&summary);
    buffer_free(&file);
}

void fuzz(span input) {
    static hardware_spec spec;
    arena memory = {0};
    infer_error error;
    spec = (hardware_spec){0};
    if (accepted(hardware_read_text(&spec, &memory, "input", input.data, input.length, &error),
                 &error))
        check(&spec, &memory);
    spec = (hardware_spec){0};
    const char *list = arena_copy(&memory, input.data, input.length, &error);
    if (list && accepted(hardware_read_cards(&spec, &memory, list, &error), &error))
        check(&spec, &memory);
    arena_free(&memory);
}
