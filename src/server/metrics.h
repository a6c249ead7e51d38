/* Counts since the server started, in Prometheus's text format. Any thread may call these. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"

enum { LATENCY_BUCKETS = 16, HTTP_STATUSES = 600 };

typedef enum { LATENCY_FIRST_TOKEN, LATENCY_QUEUE, LATENCY_NEXT_TOKEN, LATENCY_KINDS } latency_kind;

typedef struct {
    uint64_t counts[LATENCY_BUCKETS]; /* each includes those before it */
    double sum;
} histogram;

typedef struct {
    size_t prompt, cached, completion;
    size_t drafts, accepted;
} token_usage;

typedef struct {
    pthread_mutex_t lock;
    uint64_t requests[HTTP_STATUSES];
    token_usage tokens;
    histogram latencies[LATENCY_KINDS];
} metrics;

/* Appends the members that every API's `usage` ends with, and its closing brace. */
void usage_format_drafts(buffer *out, token_usage usage);

void metrics_count_request(metrics *self, unsigned status);
void metrics_count_tokens(metrics *self, token_usage more);
void metrics_time(metrics *self, latency_kind kind, double seconds);

void metrics_format(buffer *out, metrics *self, infer_engine *engine);
