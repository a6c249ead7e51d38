/* A step's sampling, from logits to tokens: on a back end, and by sorting in double precision. */
#pragma once

#include "op_suite.h"
#include "test_device.h"

enum { CASE_ROWS = TEST_SEQUENCES, MOST_CASE_PARTS = 8 };

/* Each row is a sequence of its own. */
typedef struct {
    int vocabulary;
    float *logits; /* [CASE_ROWS][vocabulary] */
    sampling_params params[CASE_ROWS];
    int32_t tokens[CASE_ROWS], last_sampled[CASE_ROWS];
    int32_t *lists;
    int list_words;
} sample_case;

typedef enum { PEAKED, FLAT, TIED, ALL_EQUAL, LOGIT_SHAPES } logit_shape;

/* Its rows have each shape of logits, and a seeded mix of all the settings. */
sample_case sample_case_new(int vocabulary, uint32_t seed);
void sample_case_free(sample_case *self);

/* Where the vocabulary is cut, as ranks would hold it: each part's start, and then the end. */
typedef struct {
    int parts;
    int at[MOST_CASE_PARTS + 1];
} vocabulary_cuts;

/* Uneven, and now and then with an empty part. */
vocabulary_cuts random_cuts(int vocabulary, int parts, uint32_t seed);

/* What is not asked for is zeros. */
typedef struct {
    scored_token rows[CASE_ROWS];
} sample_results;

sample_results sample_case_run(const sample_case *self, const op_suite *suite,
                               vocabulary_cuts cuts);

/* Holds each of `count` results against the reference. A token may differ only in a near-tie, where
 * float32's rounding of the weights decides; near_ties[i] counts those of results[i]. */
void sample_case_check(const sample_case *self, const sample_results *results, int count,
                       int *near_ties);
