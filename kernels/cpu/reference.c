/* The kernels in plain C, for any CPU. */
#include "cpu/kernel_set.h"

#include <math.h>

#include "cpu/formats.h"
#include "cpu/packing.h"

static void add(float *out, const float *a, const float *b, int count) {
    for (int i = 0; i < count; i++)
        out[i] = a[i] + b[i];
}

static void pointwise(pointwise_fn fn, float *out, const float *x, const float *y, int count) {
    for (int i = 0; i < count; i++)
        out[i] = pointwise_value(fn, x[i], y[i]);
}

static void scale_by(float *out, const float *in, float factor, int count) {
    for (int i = 0; i < count; i++)
        out[i] = in[i] * factor;
}

static void add_scaled(float *sums, const float *in, float scale, int count) {
    for (int i = 0; i < count; i++)
        sums[i] += in[i] * scale;
}

static void norm(float *out, const float *in, const float *weight, int count, float epsilon) {
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += (double)in[i] * in[i];
    float scale = 1 / sqrtf((float)(squares / count) + epsilon);
    for (int i = 0; i < count; i++)
        out[i] = in[i] * scale * (weight ? weight[i] : 1);
}

static void rotate(float *head, const float *cos_sin, int pairs) {
    for (int i = 0; i < pairs; i++) {
        float x = head[i];
        float y = head[pairs + i];
        head[i] = x * cos_sin[i] - y * cos_sin[pairs + i];
        head[pairs + i] = y * cos_sin[i] + x * cos_sin[pairs + i];
    }
}

static int matmul_parts(const matmul *work) {
    return DIVIDE_UP(work->weight.rows, PANEL_ROWS);
}

static void multiply(const matmul *work, int part, float *scratch) {
    int first = part * PANEL_ROWS;
    int width = MIN(PANEL_ROWS, work->weight.rows - first);
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        int count = MIN(MATMUL_COLUMNS, work->columns - done);
        const float *bias = done + count == work->columns ? work->bias : NULL;
        infer_range columns = {work->first_column + done, work->first_column + done + count};
        CPU_FORMATS[work->weight.layout].widen(scratch, &work->weight,
                                               (infer_range){first, first + PANEL_ROWS}, columns);
        for (int row = 0; row < work->rows; row++) {
            float *out = row_of(work->out, row) + first;
            float sums[PANEL_ROWS] = {0};
            if (work->first_column + done > 0)
                memcpy(sums, out, (size_t)width * sizeof(float));
            for (int column = 0; column < count; column++) {
                float input = work->input[chunked_index(work->rows, row, done + column)];
                const float *weights = scratch + (size_t)column * PANEL_ROWS;
                for (int i = 0; i < PANEL_ROWS; i++)
                    sums[i] += input * weights[i];
            }
            for (int i = 0; i < width; i++)
                out[i] = bias ? sums[i] + bias[first + i] : sums[i];
        }
    }
}

static const matmul_kernels FLOAT_MATMUL = {pack_float_input, matmul_parts, multiply,
                                            .narrow_input = false};

static float score(const kv_view *view, const float *query, int position) {
    dtype type = view->cache.type;
    const char *keys = kv_key_panel(view, position);
    float sum = 0;
    for (int i = 0; i < view->head_size; i++)
        sum += query[i] * dtype_load(type, keys, panel_index(type, position % PAGE_TOKENS, i));
    return sum / sqrtf((float)view->head_size);
}

static void attend_one(const kv_view *view, attention_query query, int block, float *partial,
                       float *scores) {
    int size = view->head_size;
    int first = MAX(query.first, block);
    int end = MIN(query.end, block + KEY_BLOCK);
    float highest = -INFINITY;
    for (int position = first; position < end; position++) {
        scores[position - block] = score(view, query.query, position);
        highest = fmaxf(highest, scores[position - block]);
    }
    memset(partial, 0, partial_floats(size) * sizeof(float));
    for (int position = first; position < end; position++) {
        float weight = expf(scores[position - block] - highest);
        const char *values = kv_value_row(view, position);
        for (int i = 0; i < size; i++)
            partial[i] += weight * dtype_load(view->cache.type, values, (size_t)i);
        partial[size] += weight;
    }
    partial[size + 1] = highest;
}

static void attend(const kv_view *view, const attention_query *queries, int count, int block,
                   float *partials, float *scratch) {
    for (int i = 0; i < count; i++, partials += partial_floats(view->head_size))
        attend_one(view, queries[i], block, partials, scratch);
}

static float softmax_weights(float *scores, int count, float *highest) {
    *highest = -INFINITY;
    for (int i = 0; i < count; i++)
        *highest = fmaxf(*highest, scores[i]);
    float total = 0;
    for (int i = 0; i < count; i++) {
        scores[i] = expf(scores[i] - *highest);
        total += scores[i];
    }
    return total;
}

static float rectified_dot(const float *x, const float *weights, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += (x[i] < 0 ? 0 : x[i]) * weights[i];
    return sum;
}

static void convolve(float *out, const float *const *inputs, const filter *block) {
    for (int i = 0; i < block->channels; i++) {
        float sum = block->bias[i];
        for (int tap = 0; tap < block->taps; tap++)
            sum += inputs[tap][i] * block->weights[tap][i];
        out[i] = silu(sum);
    }
}

static void scan(const scan_head *head, const scan_row *rows, int count) {
    for (const scan_row *row = rows; row < rows + count; row++) {
        for (int channel = 0; channel < head->head_size; channel++) {
            float *state = head->state + (size_t)channel * (size_t)head->state_size;
            float sum = row->x[channel] * head->skip;
            for (int i = 0; i < head->state_size; i++) {
                state[i] = state[i] * row->decay + row->x[channel] * row->step * row->b[i];
                sum += state[i] * row->c[i];
            }
            row->out[channel] = sum * silu(row->z[channel]);
        }
    }
}

static float dot(const float *a, const float *b, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void delta(const delta_head *head, const delta_row *rows, int count) {
    int size = head->key_size;
    for (const delta_row *row = rows; row < rows + count; row++) {
        float k_scale = 1 / sqrtf(dot(row->k, row->k, size) + DELTA_NORM_EPSILON);
        float q_scale = 1 / sqrtf((dot(row->q, row->q, size) + DELTA_NORM_EPSILON) * (float)size);
        for (int channel = 0; channel < head->value_size; channel++) {
            float *state = head->state + (size_t)channel * (size_t)size;
            float recalled = dot(state, row->k, size) * k_scale * row->decay;
            float change = row->beta * (row->v[channel] - recalled) * k_scale;
            for (int i = 0; i < size; i++)
                state[i] = state[i] * row->decay + row->k[i] * change;
            row->out[channel] = dot(state, row->q, size) * q_scale;
        }
    }
}

const kernel_set reference_kernels = {
    .add = add,
    .pointwise = pointwise,
    .scale = scale_by,
    .add_scaled = add_scaled,
    .norm = norm,
    .rotate = rotate,
    .float_matmul = &FLOAT_MATMUL,
    .attend = attend,
    .softmax_weights = softmax_weights,
    .rectified_dot = rectified_dot,
    .convolve = convolve,
    .scan = scan,
    .delta = delta,
};
