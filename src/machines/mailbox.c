#include "machines/mailbox.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

struct transfer {
    TAILQ_ENTRY(transfer) link;
    envelope envelope;
    void *data;
    transport_request request;
    bool done;
};

void mailbox_init(mailbox *self, const transport *api, transport_link *link) {
    *self = (mailbox){api, link, TAILQ_HEAD_INITIALIZER(self->outgoing),
                      TAILQ_HEAD_INITIALIZER(self->incoming), .unfinished = 0};
}

static void discard(transfer *done) {
    free(done->data);
    free(done);
}

void mailbox_free(mailbox *self) {
    for (transfer *each = TAILQ_FIRST(&self->incoming), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->done)
            discard(each);
    }
}

size_t message_padded(size_t bytes) {
    return ROUND_UP(bytes, sizeof(transport_word));
}

static transfer *new_transfer(envelope address, infer_error *error) {
    transfer *made = malloc(sizeof *made);
    void *data = made ? malloc((size_t)MAX(address.words, 1) * sizeof(transport_word)) : NULL;
    if (!data) {
        free(made);
        FAIL_MEMORY(error);
        return NULL;
    }
    *made = (transfer){.envelope = address, .data = data};
    return made;
}

/* A transfer that the transport refused has not begun. */
static bool add_transfer(mailbox *self, struct transfer_list *list, transfer *made, bool begun) {
    if (!begun) {
        discard(made);
        return false;
    }
    TAILQ_INSERT_TAIL(list, made, link);
    self->unfinished++;
    return true;
}

static bool test(mailbox *self, transfer *each, infer_error *error) {
    if (!self->api->test(self->link, &each->request, &each->done, error))
        return false;
    self->unfinished -= each->done;
    return true;
}

static bool test_outgoing(mailbox *self, transfer *each, infer_error *error) {
    if (!test(self, each, error))
        return false;
    if (each->done) {
        TAILQ_REMOVE(&self->outgoing, each, link);
        discard(each);
    }
    return true;
}

bool mailbox_send(mailbox *self, int to, int channel, const message_part *parts, size_t count,
                  infer_error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += parts[i].bytes;
    size_t words = DIVIDE_UP(bytes, sizeof(transport_word));
    if (words > INT_MAX)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "a message between machines is above the limit of 16 GiB; use shorter steps");
    transfer *made = new_transfer((envelope){to, channel, (int)words}, error);
    if (!made)
        return false;
    char *end = made->data;
    for (size_t i = 0; i < count; i++)
        end = parts[i].bytes ? mempcpy(end, parts[i].data, parts[i].bytes) : end;
    memset(end, 0, message_padded(bytes) - bytes);
    bool begun = self->api->send(self->link, made->envelope, made->data, &made->request, error);
    return add_transfer(self, &self->outgoing, made, begun) && test_outgoing(self, made, error);
}

static bool test_incoming(mailbox *self, transfer *each, bool *arrived, infer_error *error) {
    bool ok = test(self, each, error);
    *arrived |= each->done;
    return ok;
}

static bool begin_receiving(mailbox *self, envelope from, bool *arrived, infer_error *error) {
    if (from.peer < 0 || from.peer >= INFER_MAX_RANKS || from.words < 0)
        return FAIL(error, INFER_ERROR_DEVICE, "process %d sent a message that is not infer's",
                    from.peer);
    self->heard |= (uint64_t)1 << from.peer;
    transfer *made = new_transfer(from, error);
    if (!made)
        return false;
    bool begun = self->api->receive(self->link, from, made->data, &made->request, error);
    return add_transfer(self, &self->incoming, made, begun) &&
           test_incoming(self, made, arrived, error);
}

/* A probe that finds nothing goes on to read from the network, so a second may find something. */
static bool accept_new(mailbox *self, bool *arrived, infer_error *error) {
    bool found = true;
    for (int probes = 0; found || probes == 1; probes++) {
        envelope from;
        if (!self->api->probe(self->link, &found, &from, error) ||
            (found && !begin_receiving(self, from, arrived, error)))
            return false;
    }
    return true;
}

bool mailbox_poll(mailbox *self, bool *arrived, infer_error *error) {
    *arrived = false;
    for (transfer *each = TAILQ_FIRST(&self->outgoing), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!test_outgoing(self, each, error))
            return false;
    }
    for (transfer *each = TAILQ_FIRST(&self->incoming); each; each = TAILQ_NEXT(each, link))
        if (!each->done && !test_incoming(self, each, arrived, error))
            return false;
    return accept_new(self, arrived, error);
}

static transfer *find(const struct transfer_list *list, int peer, int channel) {
    transfer *each = TAILQ_FIRST(list);
    while (each && (each->envelope.peer != peer || each->envelope.tag != channel))
        each = TAILQ_NEXT(each, link);
    return each;
}

bool mailbox_take(mailbox *self, int from, int channel, message *taken) {
    transfer *next = find(&self->incoming, from, channel);
    if (!next || !next->done)
        return false;
    TAILQ_REMOVE(&self->incoming, next, link);
    *taken = (message){next->data, (size_t)next->envelope.words * sizeof(transport_word)};
    free(next);
    return true;
}

bool mailbox_is_sending(const mailbox *self, int to, int channel) {
    return find(&self->outgoing, to, channel);
}

bool mailbox_is_receiving(const mailbox *self, int from, int channel) {
    const transfer *next = find(&self->incoming, from, channel);
    return next && !next->done;
}
