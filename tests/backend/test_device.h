/* One rank of any back end, with tensors on it. Every failure fails the running test. */
#pragma once

#include "backend/backend.h"
#include "base/arena.h"
#include "testing.h"

/* The relative error of one float32 operation, even one that truncates, and of rounding to BF16. */
#define F32_ERROR 0x1p-23
#define BF16_ERROR 0x1p-8

enum {
    TEST_ROWS = 320,
    TEST_SEQUENCES = 8,
    TEST_PAGE_STRIDE = 48,
    TEST_MASK_WORDS = 8448,
    TEST_COLUMNS = 2200
};

typedef struct {
    const backend *backend;
    device_group *group;
    device *device;
    arena memory; /* on the host */
} test_device;

/* Limits for tests without experts or scans. A head size of 0 means no attention. */
step_limits test_device_limits(int head_size);

/* `options.ranks` is taken as 1. */
test_device test_device_open(const backend *kind, group_options options, int head_size);
test_device test_device_open_within(const backend *kind, group_options options, step_limits limits);
void test_device_close(test_device *self);

/* Zeroed host memory that lasts until the device is closed. */
void *test_device_host(test_device *self, size_t count, size_t size);
/* A new allocation on the device, with these bytes in it. */
void *test_device_upload(test_device *self, const void *bytes, size_t size);
/* The same, with bytes that are NaN in every type. */
void *test_device_upload_garbage(test_device *self, size_t size);

/* In (-1, 1), with a full mantissa. It depends only on its arguments. */
float noise(uint32_t seed, int row, int column);
float round_to_bf16(float number);

/* An activation that ends where its own allocation does, and a copy of it on the host. All starts
 * as NaN. The floats before it and between its rows must stay that way. */
typedef struct {
    activation on_device;
    float *host; /* laid out like the device's */
    int rows, offset;
} tensor;

/* A `ragged` tensor has an odd offset and stride. */
tensor tensor_new(test_device *self, int rows, int width, bool ragged);
/* Filled with `scale` times noise, rounded to BF16, and written. */
tensor tensor_noise(test_device *self, int rows, int width, bool ragged, uint32_t seed,
                    float scale);
float *tensor_at(const tensor *values, int row, int column);
void tensor_write(test_device *self, const tensor *values);
void tensor_read(test_device *self, const tensor *values);

/* A matrix, and the values that it should hold, [rows][columns]. */
typedef struct {
    matrix on_device;
    float *values;
} weights;

weights weights_like(test_device *self, matrix shape);
/* Held as the back end holds a dense matrix that is stored as `stored`. */
weights weights_new(test_device *self, int rows, int columns, dtype stored);
/* Held in float32. */
weights weights_exact(test_device *self, int rows, int columns);
weight_view view_of(const void *data, size_t stride, dtype type);
/* Fills them with the noise from `first_row` on, in uneven pieces, from an unaligned source. */
void weights_load(test_device *self, const weights *to, dtype stored, int first_row);
void weights_randomize(test_device *self, const weights *to, random_block from);

/* One sequence's prompt of `rows` tokens, all 0, with no outputs. */
batch test_device_prompt(test_device *self, int rows);
/* Gives each of the batch's sequences one table, from [sequences][TEST_PAGE_STRIDE]. */
void test_device_set_pages(test_device *self, batch *step, const int32_t *pages);
/* A whole step. The calls are copied, so that they last as long as the device. */
void test_device_step(test_device *self, const batch *step, const call *calls, int count);

/* Fails unless the two are within `bound`, or both NaN. */
void check_close(const char *what, int row, int column, double got, double wanted, double bound);
