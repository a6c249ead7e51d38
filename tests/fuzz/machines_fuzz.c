/* Input: what another machine sends. It is read as a greeting, a fingerprint and a batch. */
#include <stdlib.h>
#include <string.h>

#include "engine/machines/check_batch.h"
#include "engine/machines/fingerprint.h"
#include "harness.h"
#include "machines/host.h"

enum { VOCABULARY = 64, PAGES = 8 };

static axis vocabulary = {.channels = VOCABULARY};
static op head;
static sharding plan = {.program = {.axes = &vocabulary, .ops = &head, .op_count = 1}};
static const runtime_spec spec = {
    .plan = &plan,
    .limits = {.rows = 32,
               .sequences = 4,
               .outputs = 8,
               .page_stride = 4,
               .tables = 2,
               .page_words = 32,
               .mask_words = VOCABULARY / MASK_BITS,
               .counted_tokens = 64},
    .tables = {2, {{.kind = STATE_PAGED}, {.kind = STATE_WINDOWED, .window = 5}}},
    .pages = PAGES,
    .saved_states = 2};
static host_facts ours;

void prepare(void) {
    ours = host_describe();
}

/* As a rank would. */
static void read_batch(const batch *step) {
    for (int row = 0; row < step->rows; row++) {
        for (int table = 0; table < step->tables; table++) {
            const int32_t *pages =
                batch_pages(step, (page_layout){.table = table}, step->row_sequences[row]);
            require((unsigned)pages[step->positions[row] / PAGE_TOKENS] < PAGES,
                    "a row's page is in the pool");
        }
    }
    for (int output = 0; output < step->outputs; output++)
        (void)mask_allows(batch_mask(step, output), VOCABULARY - 1);
}

void fuzz(span input) {
    infer_error error;
    host_facts theirs;
    (void)host_read(&theirs, input.data, input.length, &ours, &error);
    require(strlen(theirs.name) < sizeof theirs.name, "a host's name ends");

    fingerprint whole = {input.data, input.length, "a"}, half = {input.data, input.length / 2, "b"};
    require(fingerprint_compare(whole, whole, &error), "a fingerprint equals itself");
    (void)fingerprint_compare(whole, half, &error);

    flat_batch *step = malloc(input.length); /* aligned, as a message is */
    if (step && batch_is_valid(memcpy(step, input.data, input.length), input.length, &spec, 2)) {
        batch view = flat_batch_view(step);
        read_batch(&view);
    }
    free(step);
}
