/* Small models with random weights, opened through the public header. Failures fail the test. */
#pragma once

#include "testing.h"

enum { TEST_VOCABULARY = 300, MOST_NEW_TOKENS = 48 };

/* config.json for one model of each kind. */
extern const char DENSE[], MOE[], HYBRID[], DELTANET[], DENSE_MLA[], SPARSE_MLA[];
extern const char FP8_MOE[], INT4_MOE[];
/* With a window on one of two layers; on three of four; and on all. The last has chunks. */
extern const char HALF_WINDOWED[], MOSTLY_WINDOWED[], ALL_WINDOWED[], CHUNKED[];
/* Its windowed and full layers have caches of different shapes, and two make no keys. */
extern const char GEMMA[];

typedef struct {
    infer_model *model;
    infer_plan *plan;
    infer_engine *engine;
} test_engine;

/* On the CPU, in float32, and with no drafts, whose number would depend on the clock. */
infer_engine_options exact_options(void);

test_engine test_engine_open(const char *config, int tp, const infer_engine_options *options);
test_engine test_engine_open_folder(const char *folder, int tp,
                                    const infer_engine_options *options);
/* The plan's options need no size. */
test_engine test_engine_open_planned(const char *config, infer_plan_options plan,
                                     const infer_engine_options *options);
#define STAGES(stages, ranks) ((infer_plan_options){.tp = (ranks), .pp = (stages)})
void test_engine_close(test_engine *self);
infer_engine_stats test_engine_stats(const test_engine *self);

/* Greedy, and ignoring end tokens. */
infer_request_options plain_request(const int32_t *tokens, size_t count, int max_tokens);

typedef struct {
    int32_t tokens[MOST_NEW_TOKENS];
    float logprobs[MOST_NEW_TOKENS];
    int count;
    size_t cached_tokens, draft_tokens, accepted_tokens;
    infer_finish finish;
} answer;

infer_request *test_engine_submit(const test_engine *self, const infer_request_options *options);
/* Reads a request to its end, and closes it. */
answer read_answer(infer_request *request);
answer test_engine_run(const test_engine *self, const infer_request_options *options);
void assert_same_tokens(const answer *a, const answer *b);

/* Whether there soon comes a spell in which no other thread of this process runs at all. */
bool other_threads_fall_asleep(void);
