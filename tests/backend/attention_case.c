#include "attention_case.h"

#include <stdio.h>

#include "base/numbers.h"

typedef enum { QUERY, KEY, VALUE, ROLES } role;

enum {
    MAX_HEAD_SIZE = 512,
    MAX_POSITIONS = TEST_PAGE_STRIDE * PAGE_TOKENS,
    NORM_SEED = 99,
    SINK_SEED = 98,
};

static const float EPSILON = 1e-2F; /* large enough to matter */
static const float ROPE_SCALE = 1.125F;

static float input(const attention_case *test, role kind, int sequence, int position, int channel) {
    kind = kind == VALUE && test->v_is_k ? KEY : kind;
    if (test->poisoned && kind == QUERY && position == 2 && channel == 1)
        return NAN;
    if (test->poisoned && kind == KEY && position == 17 && channel == test->head_size)
        return NAN;
    float scale = kind != QUERY ? 1 : test->sharp ? 256 : 4;
    return round_to_bf16(scale * noise((uint32_t)(sequence * ROLES + kind), position, channel));
}

static float norm_weight(role kind, int channel) {
    return kind == VALUE ? 1 : 1 + noise(NORM_SEED, (int)kind, channel) / 2;
}

/* Far above every score in head 2, and far below in head 3. */
static float sink(int head) {
    return head == 2 ? 150 : head == 3 ? -150 : 2 + 2 * noise(SINK_SEED, 0, head);
}

static float frequency(const attention_case *test, int pair) {
    return (float)pow(10000, -(double)pair / test->pairs);
}

static infer_range heads_of(const attention_case *test, role kind) {
    if (kind == QUERY)
        return test->heads;
    return (infer_range){test->heads.first / test->group_size,
                         DIVIDE_UP(test->heads.end, test->group_size)};
}

static int width_of(const attention_case *test, role kind) {
    infer_range heads = heads_of(test, kind);
    return (heads.end - heads.first) * test->head_size;
}

static activation make_input(test_device *dev, const attention_case *test, role kind,
                             const batch *step) {
    tensor made = tensor_new(dev, step->rows, width_of(test, kind), test->ragged);
    int first_channel = heads_of(test, kind).first * test->head_size;
    for (int row = 0; row < step->rows; row++)
        for (int i = 0; i < made.on_device.width; i++)
            *tensor_at(&made, row, i) =
                input(test, kind, step->tokens[row], step->positions[row], first_channel + i);
    tensor_write(dev, &made);
    return made.on_device;
}

static const float *make_norm(test_device *dev, const attention_case *test, role kind) {
    float weight[MAX_HEAD_SIZE];
    for (int i = 0; i < test->head_size; i++)
        weight[i] = norm_weight(kind, i);
    return test->norm ? test_device_upload(dev, weight, test->head_size * sizeof(float)) : NULL;
}

static const float *make_sinks(test_device *dev, const attention_case *test) {
    int count = test->heads.end - test->heads.first;
    float *sinks = test_device_host(dev, count, sizeof *sinks);
    for (int i = 0; i < count; i++)
        sinks[i] = sink(test->heads.first + i);
    return test->sinks ? test_device_upload(dev, sinks, count * sizeof *sinks) : NULL;
}

size_t attention_page_bytes(const attention_case *test) {
    return dtype_size(test->cache) * PAGE_TOKENS * width_of(test, KEY);
}

static attention_args make_layer(test_device *dev, const attention_case *test) {
    float frequencies[MAX_HEAD_SIZE / 2] = {0};
    for (int pair = 0; pair < test->pairs; pair++)
        frequencies[pair] = frequency(test, pair);
    size_t bytes = POOL_PAGES * attention_page_bytes(test);
    return (attention_args){
        .head_size = test->head_size,
        .group_size = test->group_size,
        .group_offset = test->heads.first % test->group_size,
        .window = test->window,
        .q_norm = make_norm(dev, test, QUERY),
        .k_norm = make_norm(dev, test, KEY),
        .epsilon = EPSILON,
        .rope = {test_device_upload(dev, frequencies, test->pairs * sizeof(float)), test->pairs,
                 ROPE_SCALE, test->interleaved},
        .scores = test->scores,
        .chunked = test->chunked,
        .v_norm = test->v_norm,
        .sinks = make_sinks(dev, test),
        .cache = {test->keys ? test->keys : test_device_upload_garbage(dev, bytes),
                  test->values ? test->values : test_device_upload_garbage(dev, bytes),
                  test->cache,
                  {.page_bytes = attention_page_bytes(test)}},
    };
}

static const int32_t *shift_pages(test_device *dev, const int32_t *pages, int shift) {
    int32_t *shifted = test_device_host(dev, POOL_PAGES, sizeof *shifted);
    for (int i = 0; i < POOL_PAGES; i++)
        shifted[i] = pages[i] < POOL_PAGES ? pages[i] + shift : pages[i];
    return shifted;
}

static const draft_span *all_drafts(test_device *dev, const batch *step) {
    draft_span *spans = test_device_host(dev, step->sequences, sizeof *spans);
    for (int i = 0; i < step->sequences; i++)
        spans[i].drafts = step->sequence_starts[i + 1] - step->sequence_starts[i] - 1;
    return spans;
}

const float *attention_run(test_device *dev, const attention_case *test,
                           const step_schedule *schedule) {
    int width = width_of(test, QUERY);
    float *results = schedule_results(dev, schedule, width);
    attention_args args = make_layer(dev, test);
    for (int index = 0; index < SCHEDULE_STEPS; index++) {
        batch step = schedule_batch(dev, schedule, index);
        if (step.rows == 0)
            continue;
        step.pages = shift_pages(dev, step.pages, test->first_page);
        step.draft_spans = test->drafts && index > 0 ? all_drafts(dev, &step) : NULL;
        tensor out = tensor_new(dev, step.rows, width, test->ragged);
        args.q = make_input(dev, test, QUERY, &step);
        args.k = make_input(dev, test, KEY, &step);
        args.v = test->v_is_k ? args.k : make_input(dev, test, VALUE, &step);
        args.out = out.on_device;
        test_device_step(dev, &step, &(call){OP_ATTENTION, .attention = args}, 1);
        schedule_collect(dev, schedule, &step, &out, results);
    }
    return results;
}

/* A head as attention should hold it, and how far off each channel may be. */
typedef struct {
    double value[MAX_HEAD_SIZE], error[MAX_HEAD_SIZE];
} exact_head;

static void apply_norm(exact_head *head, int size, role kind) {
    double squares = 0;
    for (int i = 0; i < size; i++)
        squares += head->value[i] * head->value[i];
    for (int i = 0; i < size; i++) {
        head->value[i] *= norm_weight(kind, i) / sqrt(squares / size + EPSILON);
        head->error[i] = norm_error(size) * fabs(head->value[i]);
    }
}

static void apply_rope(exact_head *head, const attention_case *test, int position) {
    for (int pair = 0; pair < test->pairs; pair++) {
        int i = test->interleaved ? 2 * pair : pair;
        int j = i + (test->interleaved ? 1 : test->pairs);
        double angle = (float)position * frequency(test, pair);
        double x = head->value[i] * ROPE_SCALE;
        double y = head->value[j] * ROPE_SCALE;
        head->value[i] = x * cos(angle) - y * sin(angle);
        head->value[j] = y * cos(angle) + x * sin(angle);
        /* Two roundings in the sine, and one each in the scale, the product and the sum. */
        head->error[i] = head->error[j] =
            (head->error[i] + head->error[j]) * ROPE_SCALE + 5 * F32_ERROR * (fabs(x) + fabs(y));
    }
}

/* Beyond the usual division by the root of the head's size. */
static void apply_scaling(exact_head *query, const attention_case *test, int position) {
    score_scaling s = test->scores;
    if (s.scale == 0 && s.growth == 0)
        return;
    double factor = s.scale == 0 ? 1 : s.scale * sqrt(test->head_size);
    if (s.growth != 0)
        factor *= 1 + s.growth * log1p(floor((double)(position + s.offset) / s.period));
    for (int i = 0; i < test->head_size; i++) {
        query->value[i] *= factor;
        query->error[i] = query->error[i] * factor + 8 * F32_ERROR * fabs(query->value[i]);
    }
}

/* A key that is near a tie may round either way. Any other is then known exactly. */
static void apply_bf16(exact_head *head, int size) {
    for (int i = 0; i < size; i++) {
        double low = round_to_bf16((float)(head->value[i] - head->error[i]));
        double high = round_to_bf16((float)(head->value[i] + head->error[i]));
        head->value[i] = (low + high) / 2;
        head->error[i] = (high - low) / 2;
    }
}

static void prepare(exact_head *out, const attention_case *test, role kind, int sequence,
                    int position, int head) {
    int size = test->head_size;
    for (int i = 0; i < size; i++) {
        out->value[i] = input(test, kind, sequence, position, head * size + i);
        out->error[i] = 0;
    }
    if (kind == VALUE ? test->v_norm : test->norm)
        apply_norm(out, size, kind);
    if (kind != VALUE)
        apply_rope(out, test, position);
    if (kind == QUERY)
        apply_scaling(out, test, position);
    else if (test->cache == DTYPE_BF16)
        apply_bf16(out, size);
}

/* Fills in each position's probability, and the relative error of its weight before they are
 * normalised. The sink's come last; a score of -infinity is none. */
static void weigh(const exact_head *query, const exact_head *keys, int count, int size,
                  double rounding, double sink_score, double *weights_out, double *errors) {
    double highest = -INFINITY;
    for (int key = 0; key < count; key++) {
        double score = 0;
        double error = 0;
        for (int i = 0; i < size; i++) {
            double q = query->value[i];
            double k = keys[key].value[i];
            score += q * k;
            error += fabs(q * k) * (rounding + (size + 3) * F32_ERROR) +
                     fabs(q) * keys[key].error[i] + query->error[i] * fabs(k);
        }
        weights_out[key] = score / sqrt(size);
        errors[key] = error / sqrt(size);
        highest = fmax(highest, weights_out[key]);
    }
    if (sink_score > -INFINITY) {
        errors[count] = 2 * F32_ERROR * (fabs(sink_score) + fabs(highest));
        weights_out[count++] = sink_score;
    }
    double total = 0;
    for (int key = 0; key < count; key++) {
        errors[key] = expm1(errors[key] + exp_error(weights_out[key] - highest));
        weights_out[key] = exp(weights_out[key] - highest);
        total += weights_out[key];
    }
    for (int key = 0; key < count; key++)
        weights_out[key] /= total;
}

static void expect(exact_head *out, const exact_head *query, const exact_head *keys,
                   const exact_head *values, int count, int size, double rounding,
                   double sink_score) {
    double shares[MAX_POSITIONS + 1];
    double errors[MAX_POSITIONS + 1];
    shares[count] = errors[count] = 0;
    weigh(query, keys, count, size, rounding, sink_score, shares, errors);
    double least_total = 0;
    for (int key = 0; key <= count; key++)
        least_total += shares[key] / (1 + errors[key]);
    double summing = 2 * (rounding + (count + 4) * F32_ERROR); /* numerator and denominator */
    for (int i = 0; i < size; i++) {
        double wanted = 0;
        for (int key = 0; key < count; key++)
            wanted += shares[key] * values[key].value[i];
        double bound = 0x1p-120; /* weights may underflow */
        bound += shares[count] * errors[count] * fabs(wanted);
        for (int key = 0; key < count; key++) {
            double value = values[key].value[i];
            bound += shares[key] * (errors[key] * fabs(value - wanted) + summing * fabs(value) +
                                    (1 + errors[key]) * values[key].error[i]);
        }
        out->value[i] = wanted;
        out->error[i] = bound / least_total;
    }
}

void attention_check(test_device *dev, const attention_case *test, const step_schedule *schedule,
                     const float *got, double rounding) {
    int size = test->head_size;
    size_t width = (size_t)width_of(test, QUERY);
    exact_head *keys = test_device_host(dev, MAX_POSITIONS, sizeof *keys);
    exact_head *values = test_device_host(dev, MAX_POSITIONS, sizeof *values);
    for (int sequence = 0; sequence < SCHEDULE_SEQUENCES; sequence++) {
        int length = schedule_length(schedule, sequence, SCHEDULE_STEPS);
        for (int head = test->heads.first; head < test->heads.end; head++) {
            char what[128];
            snprintf(what, sizeof what, "attention (size %d, window %d, %s), sequence %d, head %d",
                     size, test->window, dtype_name(test->cache), sequence, head);
            const float *result = got + schedule_first_result(schedule, sequence) * width +
                                  (size_t)(head - test->heads.first) * size;
            for (int position = 0; position < length; position++, result += width) {
                exact_head query = {0};
                exact_head wanted;
                prepare(&query, test, QUERY, sequence, position, head);
                prepare(&keys[position], test, KEY, sequence, position, head / test->group_size);
                prepare(&values[position], test, VALUE, sequence, position,
                        head / test->group_size);
                int first = test->window > 0 ? MAX(position + 1 - test->window, 0) : 0;
                if (test->chunked)
                    first = position / test->window * test->window;
                expect(&wanted, &query, keys + first, values + first, position + 1 - first, size,
                       rounding, test->sinks ? sink(head) : -INFINITY);
                for (int i = 0; i < size; i++)
                    check_close(what, position, i, result[i], wanted.value[i], wanted.error[i]);
            }
        }
    }
}
