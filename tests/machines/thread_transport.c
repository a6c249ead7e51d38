#include "thread_transport.h"

#include <assert.h>
#include <pthread.h>

enum {
    QUEUE_WORDS = 1 << 20,
    ENVELOPE_WORDS = DIVIDE_UP(sizeof(envelope), sizeof(transport_word))
};

/* Its queue holds each envelope before its words, and starts afresh when it is empty. */
struct transport_link {
    transport_word queue[QUEUE_WORDS];
    size_t first, end;
    unsigned cut_from;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static transport_link links[MOST_TEST_MACHINES];
static int link_count, started;
static bool lags;

static transport_link *start(int *index, int *count, infer_error *error) {
    (void)error;
    pthread_mutex_lock(&lock);
    *index = started++;
    *count = link_count;
    pthread_mutex_unlock(&lock);
    return &links[*index];
}

static void finish(transport_link *link) {
    (void)link;
}

static bool send(transport_link *link, envelope to, const void *data, transport_request *request,
                 infer_error *error) {
    (void)error;
    transport_link *other = &links[to.peer];
    to.peer = (int)(link - links);
    pthread_mutex_lock(&lock);
    if (!(other->cut_from >> to.peer & 1)) {
        transport_word *place = other->queue + other->end;
        other->end += ENVELOPE_WORDS + (size_t)to.words;
        assert(other->end <= QUEUE_WORDS);
        memcpy(place, &to, sizeof to);
        memcpy(place + ENVELOPE_WORDS, data, (size_t)to.words * sizeof *place);
    }
    pthread_mutex_unlock(&lock);
    *request = lags;
    return true;
}

static bool receive(transport_link *link, envelope from, void *data, transport_request *request,
                    infer_error *error) {
    (void)error;
    pthread_mutex_lock(&lock);
    memcpy(data, link->queue + link->first + ENVELOPE_WORDS,
           (size_t)from.words * sizeof(transport_word));
    link->first += ENVELOPE_WORDS + (size_t)from.words;
    if (link->first == link->end)
        link->first = link->end = 0;
    pthread_mutex_unlock(&lock);
    *request = lags;
    return true;
}

static bool probe(transport_link *link, bool *found, envelope *from, infer_error *error) {
    (void)error;
    pthread_mutex_lock(&lock);
    *found = link->first < link->end;
    if (*found)
        memcpy(from, link->queue + link->first, sizeof *from);
    pthread_mutex_unlock(&lock);
    return true;
}

static bool test(transport_link *link, transport_request *request, bool *done, infer_error *error) {
    (void)link, (void)error;
    *done = *request == 0;
    *request = 0;
    return true;
}

const transport *thread_transport(int count, bool lagging) {
    static const transport table = {start, finish, send, receive, probe, test, NULL};
    for (transport_link *link = links; link < links + count; link++)
        link->first = link->end = link->cut_from = 0;
    link_count = count;
    started = 0;
    lags = lagging;
    return &table;
}

void thread_transport_cut(int a, int b) {
    pthread_mutex_lock(&lock);
    links[a].cut_from |= 1U << b;
    links[b].cut_from |= 1U << a;
    pthread_mutex_unlock(&lock);
}

/* ---- Machines on threads ---- */

typedef struct {
    const transport *api;
    infer_machines_options options;
    machine_body *body;
    void *context;
    int index; /* -1 if it did not open */
    infer_error error;
    pthread_t thread;
    bool running;
} test_machine;

static void *run_machine(void *argument) {
    test_machine *self = argument;
    infer_error error;
    infer_machines *machines = machines_open(self->api, &self->options, &error);
    self->index = machines ? infer_machines_describe(machines)->index : -1;
    if (!machines || !self->body(machines, self->context, &error))
        self->error = error;
    infer_machines_close(machines);
    return NULL;
}

void run_on_threads(const transport *api, infer_machines_options options, machine_body *body,
                    void *context, infer_error errors[MOST_TEST_MACHINES]) {
    test_machine all[MOST_TEST_MACHINES];
    int count = link_count;
    for (int i = 0; i < count; i++) {
        all[i] = (test_machine){api, options, body, context, .index = -1};
        all[i].running = pthread_create(&all[i].thread, NULL, run_machine, &all[i]) == 0;
        if (!all[i].running)
            FAIL_MEMORY(&all[i].error);
    }
    unsigned placed = 0;
    for (test_machine *each = all; each < all + count; each++) {
        if (each->running)
            pthread_join(each->thread, NULL);
        if (each->index >= 0) {
            errors[each->index] = each->error;
            placed |= 1U << each->index;
        }
    }
    for (test_machine *each = all; each < all + count; each++) {
        if (each->index < 0) {
            errors[__builtin_ctz(~placed)] = each->error;
            placed |= placed + 1;
        }
    }
}
