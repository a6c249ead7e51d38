#include "workload.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "poison.h"

enum { SEQUENCES = 6, STEP_TOKENS = 24, PREFIXES = 3, MOST_TOKENS = 24 };

static int below(unsigned *state, int limit) {
    *state = *state * 1664525U + 1013904223U;
    return (int)(*state >> 8) % limit;
}

static void invent(job *m, unsigned *state) {
    int length = 1 + below(state, LONGEST_PROMPT), shared = below(state, length + 1);
    unsigned prefix = (unsigned)below(state, PREFIXES);
    for (int i = 0; i < length; i++)
        m->prompt[i] = below(i < shared ? &prefix : state, TEST_VOCABULARY);
    m->options = plain_request(m->prompt, (size_t)length, 1 + below(state, MOST_TOKENS));
    m->options.seed = below(state, 1000);
    m->cancelled = below(state, 10) == 0;
    int kind = below(state, 10);
    m->options.temperature = kind < 4 ? 0 : 0.8F;
    m->options.top_k = kind == 8 ? 0 : 8;
    m->options.top_p = kind == 8 ? 0.1F : 1;
    m->options.logprobs = kind == 0 ? 0 : -1;
    m->options.presence_penalty = kind == 1 || kind == 9 ? 0.5F : 0;
    m->options.repetition_penalty = kind == 1 ? 1.5F : 1;
}

static test_engine open_with_few_pages(const char *model, infer_plan_options plan,
                                       infer_engine_options options, int pages) {
    options.max_context = WORKLOAD_CONTEXT;
    options.max_sequences = SEQUENCES;
    options.step_tokens = STEP_TOKENS;
    test_engine roomy = test_engine_open_planned(model, plan, &options);
    const infer_engine_info *info = infer_engine_describe(roomy.engine);
    for (int rank = 0; rank < info->tp * info->pp; rank++)
        options.kv_memory = MAX(options.kv_memory, info->ranks[rank].kv_bytes /
                                                       (uint64_t)info->kv_pages * (uint64_t)pages);
    test_engine_close(&roomy);
    return test_engine_open_planned(model, plan, &options);
}

static void cancel_midway(infer_request *request) {
    const infer_output *output;
    infer_error error;
    assert_ok(!infer_request_next(request, -1, &output, &error), &error);
    infer_request_cancel(request);
    assert_int_equal(infer_request_next(request, -1, &output, &error), INFER_CANCELLED);
    infer_request_close(request);
}

job *workload_run(const char *model, infer_plan_options plan, infer_engine_options options,
                  int pages, int count) {
    test_engine llm = open_with_few_pages(model, plan, options, pages);
    assert_int_equal(infer_engine_describe(llm.engine)->kv_pages, pages);
    job *jobs = calloc((size_t)count, sizeof *jobs);
    infer_request **requests = calloc((size_t)count, sizeof(infer_request *));
    assert_ok(jobs && requests, &(infer_error){.message = "out of memory"});
    poison_start(llm.engine);
    unsigned state = 1;
    for (int i = 0; i < count; i++) {
        invent(&jobs[i], &state);
        requests[i] = test_engine_submit(&llm, &jobs[i].options);
    }
    /* One that never started. */
    infer_request_close(test_engine_submit(&llm, &jobs[0].options));
    for (int i = 0; i < count; i++)
        if (jobs[i].cancelled)
            cancel_midway(requests[i]);
    for (int i = 0; i < count; i++)
        if (!jobs[i].cancelled)
            jobs[i].answer = read_answer(requests[i]);

    infer_engine_stats stats = test_engine_stats(&llm);
    assert_int_equal(stats.free_pages, pages);
    assert_int_equal(stats.running + stats.waiting, 0);
    const sequence_cache *cache = &llm.engine->scheduler.cache;
    assert_int_equal(cache->pages.unused, cache->pages.count);
    assert_int_equal(cache->prefixes.unused, cache->prefixes.count);
    assert_int_equal(cache->states.unused, cache->states.count);
    assert_true(poison_stop() > 0);
    free(requests);
    test_engine_close(&llm);
    return jobs;
}
