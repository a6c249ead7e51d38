/* Input: what another machine sends. It is read as every kind of message. */
#include <stdlib.h>
#include <string.h>

#include "engine/machines/check_messages.h"
#include "engine/machines/fingerprint.h"
#include "harness.h"
#include "machines/host.h"
#include "machines/notice.h"

enum { VOCABULARY = 64, PAGES = 8 };

static axis vocabulary = {.channels = VOCABULARY};
static op head;
static sharding plan = {.program = {.axes = &vocabulary, .ops = &head, .op_count = 1}, .pp = 1};
static backend api;
static const runtime_spec spec = {
    .backend = &api,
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
    api.discard = (__typeof__(api.discard))(void (*)(void))abort; /* it only has to be there */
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

static void read_greetings(span input) {
    infer_error error;
    host_facts theirs;
    (void)host_read(&theirs, input.data, input.length, &ours, &error);
    require(strlen(theirs.name) < sizeof theirs.name, "a host's name ends");

    char kernels[KERNEL_NAMES_BYTES] = "";
    memcpy(kernels, input.data, MIN(input.length, sizeof kernels));
    (void)kernel_list_has(kernels, "reference");

    if (notice_read(input.data, input.length, &error) == NOTICE_FAILED)
        require(error.status != INFER_OK && !strchr(error.message, '\n'), "a failure is one line");

    fingerprint whole = {input.data, input.length, "a"}, half = {input.data, input.length / 2, "b"};
    require(fingerprint_compare(whole, whole, &error), "a fingerprint equals itself");
    (void)fingerprint_compare(whole, half, &error);
}

static void read_order(message got) {
    const open_order *opening = got.data;
    if (open_order_is_valid(got))
        require(opening->tp * opening->pp <= INFER_MAX_RANKS &&
                    strlen((const char *)(opening + 1)) < got.bytes,
                "a plan's size and text are bounded");
    const load_order *loading = got.data;
    if (load_order_is_valid(got, &spec.limits))
        require((int)loading->pages > 0 && got.bytes >= sizeof *loading, "a budget is whole");
    const step_order *order = got.data;
    if (!step_order_is_valid(got, &spec, 0, 2))
        return;
    if (order->kind == ORDER_DISCARD)
        require((unsigned)range_size(order->pages) <= PAGES, "discarded pages are in the pool");
    if (order->kind == ORDER_START) {
        batch view = flat_batch_view((const flat_batch *)(order + 1));
        read_batch(&view);
    }
}

static void read_results(message got) {
    const result_counts counts = {
        .outputs = 2, .scored = 2, .logit_rows = 1, .vocabulary = VOCABULARY};
    step_results results;
    if (!finished_reply_read(got, counts, &results))
        return;
    for (int output = 0; output < counts.outputs; output++) {
        require(results.tokens[output] < VOCABULARY, "a sample is in the vocabulary");
        for (int i = 0; i < INFER_MAX_LOGPROBS; i++)
            require((unsigned)results.scored[output].likeliest[i].token < VOCABULARY,
                    "the likeliest tokens are in the vocabulary");
    }
    require((const char *)(results.logits + VOCABULARY) <= (char *)got.data + got.bytes,
            "the logits are all there");
}

static void read_reply(message got) {
    const devices_reply *devices = got.data;
    if (devices_reply_is_valid(got, (infer_range){0, 2}))
        require(strlen(devices->devices[1].name) < sizeof devices->devices->name,
                "a device's name ends");
    const observed_reply *observed = got.data;
    if (observed_reply_is_valid(got, &spec.limits))
        require(strlen(observed->name) < sizeof observed->name &&
                    (size_t)observed->rows * (size_t)observed->width <= got.bytes / sizeof(float),
                "a block's name ends, and its values are all there");
    (void)loaded_reply_is_valid(got);
    (void)counted_reply_is_valid(got);
    read_results(got);
}

/* A copy is aligned, as a message is. Zeros after it reach the structs that are longer than most
 * inputs. */
static void read_padded(span input, size_t bytes) {
    message got = {calloc(1, bytes), bytes};
    if (!got.data)
        return;
    memcpy(got.data, input.data, input.length);
    read_order(got);
    read_reply(got);
    free(got.data);
}

void fuzz(span input) {
    read_greetings(input);
    read_padded(input, input.length);
    read_padded(input, input.length + MAX(sizeof(devices_reply), sizeof(load_order)));
}
