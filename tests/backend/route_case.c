#include "route_case.h"

#include "attention_case.h"
#include "base/numbers.h"

enum { NAN_ROW = 1, LEVEL_ROW = 2, LARGEST_LOGIT = 4 };

static const float SCALE = 2.5F;

/* Never the negative of another, whose sigmoids would add up to 1 only nearly. */
static float logit(const route_case *test, int row, int expert) {
    if (row == NAN_ROW)
        return NAN;
    float eighths = row == LEVEL_ROW ? 0 : roundf(8 * LARGEST_LOGIT * noise(1, row, expert));
    return test->offset + eighths / 8 + 0x1p-5F;
}

static float bias(const route_case *test, int expert) {
    return test->biased ? roundf(3 * noise(2, 0, expert)) / 8 - 0.5F : 0;
}

/* Sorts by counting. Fails if float32 could rightly put the first `wanted` in another order. */
static void order_ranks(const double *ranks, int count, int wanted, int *order) {
    for (int i = 0; i < count; i++) {
        int ahead = 0;
        for (int other = 0; other < count; other++)
            ahead += ranks[other] > ranks[i] || (ranks[other] == ranks[i] && other < i);
        order[ahead] = i;
    }
    for (int i = 1; i < count; i++) {
        double gap = ranks[order[i - 1]] - ranks[order[i]];
        bool matters = i <= wanted || ranks[order[i - 1]] == ranks[order[wanted - 1]];
        if (matters && gap > 0 && gap < 16 * F32_ERROR)
            fail_msg("this case has a near tie");
    }
}

static void close_groups(const route_case *test, double *ranks) {
    int size = test->experts / test->groups;
    int order[MAX_EXPERTS] = {0};
    double sums[MAX_EXPERTS];
    for (int group = 0; group < test->groups; group++) {
        const double *members = ranks + (size_t)group * size;
        order_ranks(members, size, 2, order);
        sums[group] = members[order[0]] + members[order[1]];
    }
    order_ranks(sums, test->groups, test->top_groups, order);
    for (int place = test->top_groups; place < test->groups; place++)
        for (int i = 0; i < size; i++)
            ranks[order[place] * size + i] = -INFINITY;
}

/* A power of two, which rounds nothing. */
static float expert_scale(int expert) {
    return ldexpf(1, expert % 3 - 1);
}

static void check_row(const route_case *test, int row, const float *got) {
    double scores[MAX_EXPERTS] = {0};
    double ranks[MAX_EXPERTS] = {0};
    double total = 0;
    for (int i = 0; i < test->experts; i++)
        total += exp((double)logit(test, row, i));
    for (int i = 0; i < test->experts; i++) {
        double power = exp((double)logit(test, row, i));
        scores[i] = power / (test->sigmoid ? 1 + power : total);
        ranks[i] = scores[i] + bias(test, i);
    }
    if (test->groups > 1)
        close_groups(test, ranks);
    int order[MAX_EXPERTS] = {0};
    order_ranks(ranks, test->experts, test->top_k, order);
    double kept_sum = 1e-20;
    for (int i = 0; i < test->top_k; i++)
        kept_sum += scores[order[i]];
    double error = 4 * exp_error(2 * LARGEST_LOGIT) +
                   ((test->sigmoid ? 0 : test->experts) + test->top_k + 8) * F32_ERROR;
    for (int i = 0; i < test->top_k; i++) {
        double weight = SCALE * scores[order[i]] / (test->normalize ? kept_sum : 1);
        weight *= test->biased ? expert_scale(order[i]) : 1;
        check_close("chosen expert", row, i, got[i], order[i], 0);
        check_close("expert's weight", row, i, got[test->top_k + i], weight, error * weight);
    }
}

static void check_nan_row(const route_case *test, const float *got) {
    for (int i = 0; i < test->top_k; i++) {
        assert_true(got[i] >= 0 && got[i] < (float)test->experts && got[i] == floorf(got[i]));
        for (int earlier = 0; earlier < i; earlier++)
            assert_true(got[earlier] != got[i]);
        assert_true(isnan(got[test->top_k + i]));
    }
}

void route_check(const op_suite *suite, route_case test) {
    step_limits limits = test_device_limits(0);
    limits.experts = test.experts;
    limits.experts_per_token = test.top_k;
    limits.expert_columns = 1;
    test_device dev = test_device_open_within(suite->backend, suite->options, limits);
    tensor logits = tensor_new(&dev, test.rows, test.experts, test.rows % 2);
    tensor out = tensor_new(&dev, test.rows, 2 * test.top_k, test.rows % 2);
    float biases[MAX_EXPERTS];
    float scales[MAX_EXPERTS];
    for (int i = 0; i < test.experts; i++) {
        biases[i] = bias(&test, i);
        scales[i] = expert_scale(i);
        for (int row = 0; row < test.rows; row++)
            *tensor_at(&logits, row, i) = logit(&test, row, i);
    }
    tensor_write(&dev, &logits);
    route_args args = {
        .logits = logits.on_device,
        .out = out.on_device,
        .bias = test.biased ? test_device_upload(&dev, biases, test.experts * sizeof(float)) : NULL,
        .sigmoid = test.sigmoid,
        .normalize = test.normalize,
        .groups = MAX(test.groups, 1),
        .top_groups = MAX(test.top_groups, 1),
        .scale = SCALE,
        .scales =
            test.biased ? test_device_upload(&dev, scales, test.experts * sizeof(float)) : NULL,
    };
    batch step = test_device_prompt(&dev, test.rows);
    test_device_step(&dev, &step, &(call){OP_ROUTE, .route = args}, 1);
    tensor_read(&dev, &out);
    for (int row = 0; row < test.rows; row++) {
        if (row == NAN_ROW)
            check_nan_row(&test, tensor_at(&out, row, 0));
        else
            check_row(&test, row, tensor_at(&out, row, 0));
    }
    test_device_close(&dev);
}
