/* Experts as grouped products. A pick is one choice of one row. Picks are sorted by expert and cut
 * into groups, which each read one expert's weights once. A wave of groups goes through each stage
 * together, so a step that decodes shares all its experts' panels among the threads at once. */
#include "backend/cpu/device.h"
#include "cpu/packing.h"

enum { WAVE_PICKS = PRODUCT_ROWS * 3 / 2 };

typedef struct {
    int expert;
    int first, count; /* among the wave's picks */
} pick_group;

typedef struct {
    const cpu_device *self;
    const experts_args *args;
    int choices;
    const int *picks; /* each is row x choices + choice */
    int pick_count, group_count, tallest;
    pick_group groups[WAVE_PICKS];
    int group_of[WAVE_PICKS];
    activation inner, results; /* a row for each pick */
} wave;

experts_workspace cpu_experts_workspace(const step_limits *limits, workspace *from) {
    size_t picks = (size_t)limits->rows * (size_t)limits->choices;
    size_t wave_bytes = MIN(picks, WAVE_PICKS) * sizeof(float);
    size_t columns = (size_t)limits->expert_columns;
    size_t width = (size_t)limits->expert_width;
    experts_workspace made;
    made.picks = workspace_take(from, picks * sizeof(int));
    made.inputs = workspace_take(from, wave_bytes * ROUND_UP(MAX(columns, width), CHUNK_COLUMNS));
    made.outputs = workspace_take(from, wave_bytes * MAX(columns, 2 * width));
    return made;
}

/* The expert's number on this rank, or -1 if the rank holds none of it. */
static int expert_of(const experts_args *args, int row, int choice) {
    int expert = (int)row_of(args->routes, row)[choice] - args->first_expert;
    return expert >= 0 && expert < args->experts && args->down.first.columns > 0 ? expert : -1;
}

static float *result_of(const experts_args *args, int row, int choice) {
    return row_of(args->out, row) + (size_t)choice * (size_t)args->in.width;
}

static void clear_absent(const cpu_device *self, const void *context, int row) {
    (void)self;
    const experts_args *args = context;
    for (int choice = 0; choice < args->routes.width / 2; choice++)
        if (expert_of(args, row, choice) < 0)
            memset(result_of(args, row, choice), 0, (size_t)args->in.width * sizeof(float));
}

/* A counting sort. Returns how many picks are of this rank's experts. */
static int sort_picks(const experts_args *args, int rows, int *picks, int counts[MAX_EXPERTS]) {
    int choices = args->routes.width / 2;
    for (int pick = 0; pick < rows * choices; pick++) {
        int expert = expert_of(args, pick / choices, pick % choices);
        if (expert >= 0)
            counts[expert]++;
    }
    int next[MAX_EXPERTS];
    int total = 0;
    for (int expert = 0; expert < args->experts; expert++) {
        next[expert] = total;
        total += counts[expert];
    }
    for (int pick = 0; pick < rows * choices; pick++) {
        int expert = expert_of(args, pick / choices, pick % choices);
        if (expert >= 0)
            picks[next[expert]++] = pick;
    }
    return total;
}

static float *input_of(const wave *work, pick_group group, int columns) {
    return work->self->experts.inputs +
           (size_t)group.first * ROUND_UP((size_t)columns, CHUNK_COLUMNS);
}

static void pack_pick(const wave *work, int index, const float *from, int columns) {
    pick_group group = work->groups[work->group_of[index]];
    pack_input_row(input_of(work, group, columns), group.count, index - group.first, from, columns);
}

static void gather_pick(const cpu_device *self, const void *context, int index) {
    (void)self;
    const wave *work = context;
    activation in = work->args->in;
    pack_pick(work, index, row_of(in, work->picks[index] / work->choices), in.width);
}

static void activate_pick(const cpu_device *self, const void *context, int index) {
    const wave *work = context;
    int width = work->args->down.first.columns;
    float *inner = row_of(work->inner, index);
    pointwise_fn fn = work->args->fn;
    self->kernels->pointwise(fn, inner, inner, pointwise_is_gated(fn) ? inner + width : inner,
                             width);
    pack_pick(work, index, inner, width);
}

static void scatter_pick(const cpu_device *self, const void *context, int index) {
    (void)self;
    const wave *work = context;
    int pick = work->picks[index];
    memcpy(result_of(work->args, pick / work->choices, pick % work->choices),
           row_of(work->results, index), (size_t)work->results.width * sizeof(float));
}

static product product_of(const wave *work, pick_group group, const matrix_stack *weights,
                          activation out, infer_range columns) {
    matrix weight = weights->first;
    weight.data = (char *)weight.data + (size_t)group.expert * weights->stride;
    return (product){
        .input =
            input_of(work, group, weight.columns) + chunked_index(group.count, 0, columns.first),
        .rows = group.count,
        .first_column = columns.first,
        .columns = columns.end - columns.first,
        .weight = weight,
        .out = {row_of(out, group.first), out.width, out.stride},
    };
}

static void multiply_groups(const wave *work, const matrix_stack *weights, activation out) {
    int columns = weights->first.columns;
    int depth = cpu_block_columns(work->tallest, columns);
    for (int column = 0; column < columns; column += depth) {
        infer_range some = {column, MIN(column + depth, columns)};
        product products[WAVE_PICKS];
        for (int i = 0; i < work->group_count; i++)
            products[i] = product_of(work, work->groups[i], weights, out, some);
        cpu_multiply(work->self, products, work->group_count);
    }
}

/* Leaves it empty, at the picks that follow. */
static void run_wave(wave *work) {
    const cpu_device *self = work->self;
    cpu_each_row(self, gather_pick, work, work->pick_count, work->args->in.width);
    multiply_groups(work, &work->args->up, work->inner);
    cpu_each_row(self, activate_pick, work, work->pick_count, work->inner.width);
    multiply_groups(work, &work->args->down, work->results);
    cpu_each_row(self, scatter_pick, work, work->pick_count, work->results.width);
    work->picks += work->pick_count;
    work->pick_count = 0;
    work->group_count = 0;
    work->tallest = 0;
}

static void add_group(wave *work, int expert, int count) {
    if (work->pick_count + count > WAVE_PICKS)
        run_wave(work);
    work->groups[work->group_count] = (pick_group){expert, work->pick_count, count};
    for (int i = 0; i < count; i++)
        work->group_of[work->pick_count++] = work->group_count;
    work->group_count++;
    work->tallest = MAX(work->tallest, count);
}

void cpu_experts(const cpu_device *self, const experts_args *args, int rows) {
    wave work = {
        .self = self,
        .args = args,
        .choices = args->routes.width / 2,
        .picks = self->experts.picks,
        .inner = {self->experts.outputs, args->up.first.rows, args->up.first.rows},
        .results = {self->experts.outputs, args->in.width, args->in.width},
    };
    int counts[MAX_EXPERTS] = {0};
    if (sort_picks(args, rows, self->experts.picks, counts) < rows * work.choices)
        cpu_each_row(self, clear_absent, args, rows, args->out.width);
    for (int expert = 0; expert < args->experts; expert++) {
        int height = counts[expert] > 0 ? cpu_block_rows(counts[expert]) : 0;
        for (int left = counts[expert]; left > 0; left -= height)
            add_group(&work, expert, MIN(height, left));
    }
    if (work.pick_count > 0)
        run_wave(&work);
}
