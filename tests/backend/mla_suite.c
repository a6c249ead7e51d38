#include "mla_suite.h"

#include <math.h>

#include "base/numbers.h"
#include "schedule.h"

enum { Q_SEED = 10, KEY_SEED = 20, WEIGHT_SEED = 30, GAIN_SEED = 40, BIAS_SEED, FREQUENCY_SEED };
#define EPSILON 0.01F
#define ROPE_SCALE 1.25F

/* Prompts that end inside pages and tiles, drafts, and sequences that decode beside them. */
static const step_schedule MIXED = {{{19, 1, 0}, {1, 66, 3}, {1, 1, 2}, {4, 0, 1}, {1, 1, 1}}};
static const step_schedule SHORT = {{{5, 1, 0}, {1, 33, 2}, {1, 1, 1}}};
static const step_schedule LONG = {{{300, 0, 2}, {1, 130, 1}, {1, 1, 1}, {1, 0, 0}}};

typedef struct {
    int heads, latent, plain, pairs, value_size;
    int top_k; /* 0 for no choices */
    bool interleaved, ragged;
} mla_case;

/* ---- What both ops have ---- */

/* Of the size of its result, by which a device that rounds to BF16 a few times may be off. */
static double allowance(const op_suite *suite, dtype cache_type) {
    return suite->attention_rounding > 0 || cache_type == DTYPE_BF16 ? 0x1p-6 : 0x1p-16;
}

static dtype exact_cache_type(const op_suite *suite) {
    return suite->float32 ? DTYPE_F32 : DTYPE_BF16;
}

static const float *upload_noise(test_device *dev, uint32_t seed, int count) {
    float *values = test_device_host(dev, count, sizeof(float));
    for (int i = 0; i < count; i++)
        values[i] = noise(seed, 0, i);
    return test_device_upload(dev, values, count * sizeof(float));
}

/* Other ops' arrays lie between its pages. */
static row_cache garbage_cache(test_device *dev, dtype type, int width) {
    size_t page_bytes = (size_t)PAGE_TOKENS * cache_row_elements(width) * dtype_size(type) + 32;
    return (row_cache){test_device_upload_garbage(dev, POOL_PAGES * page_bytes), type,
                       .layout.page_bytes = page_bytes, .width = width};
}

static activation noise_of_rows(test_device *dev, const batch *step, uint32_t seed, int width,
                                bool ragged) {
    tensor made = tensor_new(dev, step->rows, width, ragged);
    for (int row = 0; row < step->rows; row++)
        for (int i = 0; i < width; i++)
            *tensor_at(&made, row, i) = noise(seed + step->tokens[row], step->positions[row], i);
    tensor_write(dev, &made);
    return made.on_device;
}

static double *noise_of_row(test_device *dev, uint32_t seed, int position, int width) {
    double *values = test_device_host(dev, width, sizeof(double));
    for (int i = 0; i < width; i++)
        values[i] = noise(seed, position, i);
    return values;
}

static void rotate(double *head, const rope_args *rope, int position) {
    for (int i = 0; i < rope->pairs; i++) {
        double angle = (float)position * noise(FREQUENCY_SEED, 0, i);
        double *x = &head[rope->interleaved ? 2 * i : i];
        double *y = x + (rope->interleaved ? 1 : rope->pairs), first = *x;
        *x = (first * cos(angle) - *y * sin(angle)) * ROPE_SCALE;
        *y = (*y * cos(angle) + first * sin(angle)) * ROPE_SCALE;
    }
}

static void norm(double *values, int count) {
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += values[i] * values[i];
    for (int i = 0; i < count; i++)
        values[i] *= noise(GAIN_SEED, 0, i) / sqrt(squares / count + EPSILON);
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* ---- MLA ---- */

static float up_weight(bool is_key, int head, int output, int channel) {
    return random_weight((random_block){2 * head + is_key, .scale = 0.25F}, output, channel);
}

/* The keys' matrices are held transposed. */
static matrix_stack load_heads(test_device *dev, const mla_case *test, bool is_key) {
    int rows = is_key ? test->latent : test->value_size;
    int columns = is_key ? test->plain : test->latent;
    matrix one = dev->backend->choose_format(rows, columns, plain_format(DTYPE_BF16), USE_DENSE);
    matrix_stack stack = {one, ROUND_UP(dev->backend->matrix_bytes(&one), DEVICE_ALIGNMENT)};
    stack.first.data = test_device_upload_garbage(dev, stack.stride * test->heads);
    uint16_t *elements = test_device_host(dev, (size_t)rows * columns, sizeof *elements);
    weight_view from = view_of(elements, columns * sizeof *elements, DTYPE_BF16);
    for (int head = 0; head < test->heads; head++) {
        for (int i = 0; i < rows * columns; i++)
            elements[i] =
                bf16_from_float(is_key ? up_weight(true, head, i % columns, i / columns)
                                       : up_weight(false, head, i / columns, i % columns));
        one.data = (char *)stack.first.data + head * stack.stride;
        infer_error error;
        assert_ok(dev->backend->load_rows(dev->device, &one, (infer_range){0, rows}, &from, &error),
                  &error);
    }
    return stack;
}

/* Ascending, with gaps that differ from row to row. */
static int seen_position(const mla_case *test, int position, int index) {
    if (test->top_k == 0 || position < test->top_k)
        return index;
    return (index * (position + 1) + position % test->top_k) / test->top_k;
}

static activation make_choices(test_device *dev, const mla_case *test, const batch *step) {
    tensor made = tensor_new(dev, step->rows, test->top_k, test->ragged);
    for (int row = 0; row < step->rows; row++)
        for (int i = 0; i < test->top_k && step->positions[row] >= test->top_k; i++)
            *tensor_at(&made, row, i) = (float)seen_position(test, step->positions[row], i);
    tensor_write(dev, &made);
    return made.on_device;
}

static float *run_mla(test_device *dev, const mla_case *test, const step_schedule *schedule,
                      mla_args args) {
    int width = test->heads * test->value_size;
    float *results = schedule_results(dev, schedule, width);
    for (int index = 0; index < SCHEDULE_STEPS; index++) {
        batch step = schedule_batch(dev, schedule, index);
        if (step.rows == 0)
            continue;
        tensor out = tensor_new(dev, step.rows, width, test->ragged);
        args.q = noise_of_rows(dev, &step, Q_SEED, test->heads * (test->plain + 2 * test->pairs),
                               test->ragged);
        args.compressed = noise_of_rows(dev, &step, KEY_SEED, args.cache.width, test->ragged);
        args.choices = make_choices(dev, test, &step);
        args.out = out.on_device;
        test_device_step(dev, &step, &(call){OP_MLA, .mla = args}, 1);
        schedule_collect(dev, schedule, &step, &out, results);
    }
    return results;
}

/* One head's key and then its value, as a model that caches no latent would make them. */
static double *expand(test_device *dev, const mla_case *test, const mla_args *args, int sequence,
                      int position, int head) {
    int rotated = 2 * test->pairs, key_size = test->plain + rotated;
    double *given = noise_of_row(dev, KEY_SEED + sequence, position, args->cache.width);
    double *made = test_device_host(dev, key_size + test->value_size, sizeof(double));
    norm(given, test->latent);
    rotate(given + test->latent, &args->rope, position);
    memcpy(made + test->plain, given + test->latent, rotated * sizeof(double));
    for (int channel = 0; channel < test->latent; channel++) {
        for (int i = 0; i < test->plain; i++)
            made[i] += up_weight(true, head, i, channel) * given[channel];
        for (int i = 0; i < test->value_size; i++)
            made[key_size + i] += up_weight(false, head, i, channel) * given[channel];
    }
    return made;
}

static void check_query(test_device *dev, const mla_case *test, const mla_args *args,
                        double *const *expanded, double *query, int position, const float *got,
                        double share) {
    int key_size = test->plain + 2 * test->pairs;
    int seen = test->top_k ? MIN(test->top_k, position + 1) : position + 1;
    double *sums = test_device_host(dev, test->value_size, sizeof(double)), total = 0, size = 0;
    rotate(query + test->plain, &args->rope, position);
    for (int i = 0; i < seen; i++) {
        const double *key = expanded[seen_position(test, position, i)], *value = key + key_size;
        double weight = exp(args->scale * dot(query, key, key_size));
        total += weight;
        size += weight * sqrt(dot(value, value, test->value_size) / test->value_size);
        for (int j = 0; j < test->value_size; j++)
            sums[j] += weight * value[j];
    }
    for (int j = 0; j < test->value_size; j++)
        check_close("MLA", position, j, got[j], sums[j] / total, 2 * share * size / total);
}

static void check_mla(const op_suite *suite, mla_case test, const step_schedule *schedule,
                      dtype cache_type) {
    int key_size = test.plain + 2 * test.pairs;
    step_limits limits = test_device_limits(0);
    limits.mla = (mla_limits){test.heads, test.plain, .width = test.latent + 2 * test.pairs};
    test_device dev = test_device_open_within(suite->backend, suite->options, limits);
    mla_args args = {.heads = test.heads, .epsilon = EPSILON};
    args.scale = 20 / sqrtf((float)(test.plain * (test.latent + 100)));
    args.keys = load_heads(&dev, &test, true);
    args.values = load_heads(&dev, &test, false);
    args.norm = upload_noise(&dev, GAIN_SEED, test.latent);
    args.rope = (rope_args){upload_noise(&dev, FREQUENCY_SEED, test.pairs), test.pairs, ROPE_SCALE,
                            test.interleaved};
    args.cache = garbage_cache(&dev, cache_type, limits.mla.width);
    const float *got = run_mla(&dev, &test, schedule, args);
    for (int i = 0; i < SCHEDULE_SEQUENCES * test.heads; i++) {
        int sequence = i / test.heads, head = i % test.heads;
        double *expanded[TEST_PAGE_STRIDE * PAGE_TOKENS];
        for (int at = 0; at < schedule_length(schedule, sequence, SCHEDULE_STEPS); at++) {
            size_t query = (schedule_first_result(schedule, sequence) + at) * test.heads + head;
            double *q = noise_of_row(&dev, Q_SEED + sequence, at, (head + 1) * key_size);
            expanded[at] = expand(&dev, &test, &args, sequence, at, head);
            check_query(&dev, &test, &args, expanded, q + (size_t)head * key_size, at,
                        got + query * test.value_size, allowance(suite, cache_type));
        }
    }
    test_device_close(&dev);
}

static void attends_to_latents_of_any_size(void **state) {
    const op_suite *suite = *state;
    check_mla(suite, (mla_case){3, 512, 8, 32, 6, .interleaved = true}, &SHORT, DTYPE_BF16);
    check_mla(suite, (mla_case){2, 37, 41, 3, 67, .ragged = true}, &MIXED, exact_cache_type(suite));
    check_mla(suite, (mla_case){1, MAX_LATENT_WIDTH - 2, 3, 1, 5, .ragged = true}, &SHORT,
              exact_cache_type(suite));
}

static void attends_to_latents_with_many_heads(void **state) {
    check_mla(*state, (mla_case){67, 10, 2, 1, 3, .top_k = 30}, &(step_schedule){{{3, 1}, {1, 1}}},
              exact_cache_type(*state));
}

static void attends_to_long_contexts_of_latents(void **state) {
    check_mla(*state, (mla_case){1, 20, 4, 2, 4, .ragged = true}, &LONG, exact_cache_type(*state));
}

static void attends_to_chosen_positions(void **state) {
    const op_suite *suite = *state;
    check_mla(suite, (mla_case){3, 20, 5, 2, 4, .top_k = 21, .ragged = true}, &MIXED,
              exact_cache_type(suite));
    if (!suite->small)
        check_mla(suite, (mla_case){1, 8, 4, 2, 4, .top_k = 131},
                  &(step_schedule){{{135}, {1}, {1}}}, DTYPE_BF16);
}

/* ---- The indexer ---- */

typedef struct {
    int heads, size, pairs, top_k;
    bool interleaved, ragged;
} indexer_case;

static test_device open_indexer(const op_suite *suite, const indexer_case *test, int pages,
                                indexer_args *args) {
    step_limits limits = test_device_limits(0);
    limits.page_stride = limits.page_words = MAX(limits.page_words, pages);
    limits.mla = (mla_limits){.width = 2 * test->pairs, test->heads, test->size};
    test_device dev = test_device_open_within(suite->backend, suite->options, limits);
    *args = (indexer_args){.epsilon = EPSILON};
    args->gain = upload_noise(&dev, GAIN_SEED, test->size);
    args->bias = upload_noise(&dev, BIAS_SEED, test->size);
    args->rope = (rope_args){upload_noise(&dev, FREQUENCY_SEED, test->pairs), test->pairs,
                             ROPE_SCALE, test->interleaved};
    return dev;
}

static tensor run_indexer(test_device *dev, const indexer_case *test, const batch *step,
                          indexer_args args) {
    tensor out = tensor_new(dev, step->rows, test->top_k, test->ragged);
    args.q = noise_of_rows(dev, step, Q_SEED, test->heads * test->size, test->ragged);
    args.k = noise_of_rows(dev, step, KEY_SEED, test->size, test->ragged);
    args.weights = noise_of_rows(dev, step, WEIGHT_SEED, test->heads, test->ragged);
    args.out = out.on_device;
    test_device_step(dev, step, &(call){OP_INDEXER, .indexer = args}, 1);
    tensor_read(dev, &out);
    return out;
}

static void make_index_key(double *key, const indexer_args *args, int sequence, int position) {
    int size = args->cache.width;
    double mean = 0;
    for (int i = 0; i < size; i++)
        mean += noise(KEY_SEED + sequence, position, i) / (double)size;
    for (int i = 0; i < size; i++)
        key[i] = noise(KEY_SEED + sequence, position, i) - mean;
    norm(key, size);
    for (int i = 0; i < size; i++)
        key[i] += noise(BIAS_SEED, 0, i);
    rotate(key, &args->rope, position);
}

/* No position that is left out may beat a chosen one by more than rounding. Scores of 0, which relu
 * makes common, are exact unless a product is nearly 0, so the earliest of them must be chosen. */
static void check_choice(test_device *dev, const indexer_case *test, const indexer_args *args,
                         const double *keys, int sequence, int position, const float *chosen,
                         double share) {
    double *q = noise_of_row(dev, Q_SEED + sequence, position, test->heads * test->size);
    for (int head = 0; head < test->heads; head++)
        rotate(q + (size_t)head * test->size, &args->rope, position);
    double worst_chosen = INFINITY, best_left = -INFINITY;
    bool left_a_zero = false;
    int count = 0;
    for (int at = 0; at <= position; at++, keys += test->size) {
        double score = 0, error = 0;
        for (int head = 0; head < test->heads; head++) {
            const double *query = q + (size_t)head * test->size;
            double weight = noise(WEIGHT_SEED + sequence, position, head);
            double product = dot(query, keys, test->size);
            double slack = share * sqrt(dot(query, query, test->size) *
                                        dot(keys, keys, test->size) / test->size);
            score += weight * fmax(product, 0);
            error += product > -slack ? fabs(weight) * slack : 0;
        }
        if (count < test->top_k && chosen[count] == (float)at) {
            assert_false(error == 0 && left_a_zero);
            worst_chosen = fmin(worst_chosen, score + error);
            count++;
        } else {
            left_a_zero |= error == 0;
            best_left = fmax(best_left, score - error);
        }
    }
    assert_int_equal(count, test->top_k);
    if (best_left > worst_chosen)
        fail_msg("position %d chose a score of %g over %g", position, worst_chosen, best_left);
}

static void check_indexer(const op_suite *suite, indexer_case test, const step_schedule *schedule) {
    indexer_args args;
    test_device dev = open_indexer(suite, &test, 0, &args);
    args.cache = garbage_cache(&dev, exact_cache_type(suite), test.size);
    size_t sequence_values = (size_t)TEST_PAGE_STRIDE * PAGE_TOKENS * test.size;
    double *keys = test_device_host(&dev, SCHEDULE_SEQUENCES * sequence_values, sizeof(double));
    for (int index = 0; index < SCHEDULE_STEPS; index++) {
        batch step = schedule_batch(&dev, schedule, index);
        if (step.rows == 0)
            continue;
        tensor out = run_indexer(&dev, &test, &step, args);
        for (int row = 0; row < step.rows; row++) {
            int sequence = step.tokens[row], position = step.positions[row];
            double *own = keys + sequence * sequence_values;
            make_index_key(own + (size_t)position * test.size, &args, sequence, position);
            if (position >= test.top_k)
                check_choice(&dev, &test, &args, own, sequence, position, tensor_at(&out, row, 0),
                             allowance(suite, args.cache.type));
        }
    }
    test_device_close(&dev);
}

static void chooses_the_best_positions(void **state) {
    check_indexer(*state, (indexer_case){35, 128, 32, 30, .interleaved = true}, &SHORT);
    check_indexer(*state, (indexer_case){1, 13, 3, 11, .ragged = true}, &MIXED);
}

/* The cache starts with `first` keys, in a context of a million positions: too many for a device to
 * hold the scores of a few dozen rows at once. */
static void check_far_rows(const op_suite *suite, int first, int rows, int top_k) {
    enum { SIZE = 8, PAGES = 1 << 16 };
    indexer_case test = {2, SIZE, 2, top_k, .ragged = true};
    indexer_args args;
    test_device dev = open_indexer(suite, &test, PAGES, &args);
    int pages = DIVIDE_UP(first + rows, PAGE_TOKENS);
    size_t values = (size_t)pages * PAGE_TOKENS * SIZE;
    double *keys = test_device_host(&dev, values, sizeof *keys);
    uint16_t *cached = test_device_host(&dev, values, sizeof *cached);
    for (int i = 0; i < first * SIZE; i++) {
        cached[i] = bf16_from_float(noise(KEY_SEED, i / SIZE, i % SIZE));
        keys[i] = bf16_to_float(cached[i]);
    }
    args.cache =
        (row_cache){test_device_upload(&dev, cached, values * sizeof *cached), DTYPE_BF16,
                    .layout.page_bytes = sizeof *cached * PAGE_TOKENS * SIZE, .width = SIZE};
    int32_t *counting = test_device_host(&dev, first + rows, sizeof *counting);
    for (int i = 0; i < first + rows; i++)
        counting[i] = i;
    batch step = test_device_prompt(&dev, rows);
    step.positions = counting + first;
    step.pages = counting;
    step.page_stride = step.page_words = pages;
    tensor out = run_indexer(&dev, &test, &step, args);
    for (int row = 0; row < rows; row++) {
        make_index_key(keys + (size_t)(first + row) * SIZE, &args, 0, first + row);
        check_choice(&dev, &test, &args, keys, 0, first + row, tensor_at(&out, row, 0),
                     allowance(suite, DTYPE_BF16));
    }
    test_device_close(&dev);
}

static void chooses_in_very_long_contexts(void **state) {
    const op_suite *suite = *state;
    if (suite->small)
        skip();
    check_far_rows(suite, 131101, 1, 2048);
    check_far_rows(suite, 70, 34, 50);
}

int mla_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(attends_to_latents_of_any_size, state),
        cmocka_unit_test_prestate(attends_to_latents_with_many_heads, state),
        cmocka_unit_test_prestate(attends_to_long_contexts_of_latents, state),
        cmocka_unit_test_prestate(attends_to_chosen_positions, state),
        cmocka_unit_test_prestate(chooses_the_best_positions, state),
        cmocka_unit_test_prestate(chooses_in_very_long_contexts, state),
    };
    return cmocka_run_group_tests_name(suite->name, tests, NULL, NULL);
}
