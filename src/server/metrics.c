#include "server/metrics.h"

#include <inttypes.h>
#include <math.h>

static const struct {
    const char *name, *help;
} latencies[LATENCY_KINDS] = {
    [LATENCY_FIRST_TOKEN] = {"infer_time_to_first_token_seconds",
                             "From a request's last byte to its first token."},
    [LATENCY_QUEUE] = {"infer_request_queue_time_seconds",
                       "From joining the queue to a sequence's first step."},
    [LATENCY_NEXT_TOKEN] = {"infer_inter_token_latency_seconds",
                            "Between two tokens of a sequence."},
};

static const double bucket_seconds[LATENCY_BUCKETS] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, INFINITY};

void usage_format_drafts(buffer *out, token_usage usage) {
    buffer_format(out, ",\"draft_tokens\":%zu,\"accepted_tokens\":%zu}", usage.drafts,
                  usage.accepted);
}

void metrics_count_request(metrics *self, unsigned status) {
    pthread_mutex_lock(&self->lock);
    self->requests[status]++;
    pthread_mutex_unlock(&self->lock);
}

void metrics_count_tokens(metrics *self, token_usage more) {
    pthread_mutex_lock(&self->lock);
    self->tokens.prompt += more.prompt;
    self->tokens.cached += more.cached;
    self->tokens.completion += more.completion;
    pthread_mutex_unlock(&self->lock);
}

void metrics_time(metrics *self, latency_kind kind, double seconds) {
    pthread_mutex_lock(&self->lock);
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        self->latencies[kind].counts[i] += seconds <= bucket_seconds[i];
    self->latencies[kind].sum += seconds;
    pthread_mutex_unlock(&self->lock);
}

static void describe(buffer *out, const char *type, const char *name, const char *help) {
    buffer_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void format_value(buffer *out, const char *type, const char *name, const char *help,
                         double value) {
    describe(out, type, name, help);
    buffer_format(out, "%s %.15g\n", name, value);
}

static void format_engine(buffer *out, infer_engine *engine) {
    infer_engine_stats stats = {.size = sizeof stats};
    infer_engine_read_stats(engine, &stats);
    int pages = infer_engine_describe(engine)->kv_pages;
    format_value(out, "gauge", "infer_sequences_running", "Sequences in the batch.", stats.running);
    format_value(out, "gauge", "infer_sequences_waiting", "Sequences in the queue.", stats.waiting);
    format_value(out, "gauge", "infer_kv_pages",
                 "Pages in the KV pool, each for 16 tokens in every layer.", pages);
    format_value(out, "gauge", "infer_kv_pages_used", "Pages that running sequences hold.",
                 pages - stats.free_pages);
    format_value(out, "counter", "infer_step_seconds_total", "Time spent in the engine's steps.",
                 stats.prefill_seconds + stats.decode_seconds);
    format_value(out, "counter", "infer_draft_tokens_total", "Draft tokens that were checked.",
                 (double)stats.draft_tokens);
    format_value(out, "counter", "infer_accepted_tokens_total", "Draft tokens that were right.",
                 (double)stats.accepted_tokens);
}

static void format_histogram(buffer *out, const char *name, const char *help,
                             const histogram *times) {
    describe(out, "histogram", name, help);
    for (int i = 0; i < LATENCY_BUCKETS - 1; i++)
        buffer_format(out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bucket_seconds[i],
                      times->counts[i]);
    uint64_t count = times->counts[LATENCY_BUCKETS - 1];
    buffer_format(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_format(out, "%s_sum %.15g\n", name, times->sum);
    buffer_format(out, "%s_count %" PRIu64 "\n", name, count);
}

void metrics_format(buffer *out, metrics *self, infer_engine *engine) {
    format_engine(out, engine);
    pthread_mutex_lock(&self->lock);
    format_value(out, "counter", "infer_prompt_tokens_total", "Prompt tokens, cached ones too.",
                 (double)self->tokens.prompt);
    format_value(out, "counter", "infer_cached_tokens_total", "Prompt tokens found in the cache.",
                 (double)self->tokens.cached);
    format_value(out, "counter", "infer_completion_tokens_total", "New tokens.",
                 (double)self->tokens.completion);
    for (int kind = 0; kind < LATENCY_KINDS; kind++)
        format_histogram(out, latencies[kind].name, latencies[kind].help, &self->latencies[kind]);
    describe(out, "counter", "infer_requests_total", "Ended HTTP requests; 499 if cut short.");
    for (int status = 0; status < HTTP_STATUSES; status++)
        if (self->requests[status])
            buffer_format(out, "infer_requests_total{status=\"%d\"} %" PRIu64 "\n", status,
                          self->requests[status]);
    pthread_mutex_unlock(&self->lock);
}
