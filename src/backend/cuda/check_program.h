/* A few steps of calls on seeded data, which the self-check builds alike for a GPU and for the CPU.
 * Every activation and state lies in one block, so a run takes one upload and one download. */
#pragma once

#include "backend/gpu_layout/layout.h"

enum { CHECK_STEPS = 4, CHECK_CALLS = 32, CHECK_RESULTS = 16 };

/* Some rows of one sequence. */
typedef struct {
    int rows, position;
    int first_call, calls;
    draft_span span;
    /* As in `batch`. With `sampling`, every row is an output. */
    const sampling_params *sampling;
    const int32_t *lists;
    int list_words;
} check_step;

/* Each value may be off by `bound` times the sum of its own size and the result's RMS. With a
 * bound of 0 its bits must be the same, so it may be an integer. */
typedef struct {
    size_t first, count; /* in the block */
    float bound;
} check_result;

typedef struct {
    const backend *api;
    const device_group *group;
    device *device;
    float *memory; /* on the device: the block, and then the matrices; CHECK_BYTES in all */
    float *start;  /* [CHECK_FLOATS], on the host: what the block holds before a run */
    const step_limits *limits; /* for the model's head size and kinds of op */
    weight_format format;      /* of the case's matrices, but for routers */
    bool is_reference;         /* it gets the weights that such a matrix stands for, in float32 */
} check_target;

typedef struct {
    check_target target;
    size_t floats, matrix_bytes; /* in use */
    uint32_t seed;
    check_step steps[CHECK_STEPS];
    call calls[CHECK_CALLS];
    check_result results[CHECK_RESULTS];
    int step_count, call_count, result_count;
    bool failed; /* so that a builder checks once, at its end */
    infer_error *error;
} check_program;

/* ---- Building. Activations have the rows of the latest step. ---- */

check_step *check_add_step(check_program *self, int rows, int position);

/* In (-scale, scale), and exact in BF16. The scale is a power of two. */
float *check_random(check_program *self, int count, float scale);
/* NaN, in float32 and in BF16, so that a value that no kernel writes shows. */
float *check_blank(check_program *self, int count);
/* Where the host keeps the values that these start each run with. */
float *check_start_of(const check_program *self, const float *values);
activation check_input(check_program *self, int width);
activation check_output(check_program *self, int width);

/* Random, and held as the device chooses for this use. */
matrix_stack check_matrices(check_program *self, int count, int rows, int columns, matrix_use use);

/* How a call's last input relates to the call before it. That sets the flags of both. */
typedef enum { UNRELATED, READS_PREVIOUS, SOLE_READER } check_link;

void check_add_call(check_program *self, check_link link, call next);
void check_expect(check_program *self, activation result, float bound);
void check_expect_words(check_program *self, const void *result, int count, float bound);

/* ---- Running ---- */

/* Runs one step's calls to their end. */
typedef bool check_runner(const check_program *self, const check_step *step, infer_error *error);

check_runner check_run_calls;

/* Runs the steps from the start, and copies the block to `values`. */
bool check_run(const check_program *self, check_runner *runner, float *values, infer_error *error);

/* Whether two runs' results are within their bounds, or have the same bits. */
bool check_agrees(const check_program *self, const float *got, const float *wanted, bool same_bits);
