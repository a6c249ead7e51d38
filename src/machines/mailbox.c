#include "machines/mailbox.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { PIECE_WORDS = PIECE_BYTES / sizeof(transport_word) };
/* To one machine. Several keep the link busy while each waits for its receiver. */
enum { MOST_PIECES_UNDER_WAY = 4 };

/* One piece. */
struct transfer {
    TAILQ_ENTRY(transfer) link;
    envelope envelope;
    void *data;
    transport_request request;
    bool begun, done;
};

void mailbox_init(mailbox *self, const transport *api, transport_link *link) {
    *self = (mailbox){api, link, TAILQ_HEAD_INITIALIZER(self->outgoing),
                      TAILQ_HEAD_INITIALIZER(self->incoming), .unfinished = 0};
}

static void discard(transfer *done) {
    free(done->data);
    free(done);
}

static void discard_idle(struct transfer_list *list) {
    for (transfer *each = TAILQ_FIRST(list), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!each->begun || each->done)
            discard(each);
    }
}

void mailbox_free(mailbox *self) {
    discard_idle(&self->outgoing);
    discard_idle(&self->incoming);
}

size_t message_padded(size_t bytes) {
    return ROUND_UP(bytes, sizeof(transport_word));
}

static transfer *add_transfer(mailbox *self, struct transfer_list *list, envelope address,
                              infer_error *error) {
    transfer *made = malloc(sizeof *made);
    void *data = made ? malloc((size_t)MAX(address.words, 1) * sizeof(transport_word)) : NULL;
    if (!data) {
        free(made);
        FAIL_MEMORY(error);
        return NULL;
    }
    *made = (transfer){.envelope = address, .data = data};
    TAILQ_INSERT_TAIL(list, made, link);
    self->unfinished++;
    return made;
}

static size_t bytes_of(const transfer *piece) {
    return (size_t)piece->envelope.words * sizeof(transport_word);
}

static bool test(mailbox *self, transfer *each, infer_error *error) {
    if (!self->api->test(self->link, &each->request, &each->done, error))
        return false;
    self->unfinished -= each->done;
    return true;
}

/* ---- Sending ---- */

/* The pieces for each machine begin in their order. */
static bool move_outgoing(mailbox *self, infer_error *error) {
    int ahead[INFER_MAX_RANKS] = {0};
    for (transfer *each = TAILQ_FIRST(&self->outgoing), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (ahead[each->envelope.peer] == MOST_PIECES_UNDER_WAY)
            continue;
        if (!each->begun)
            each->begun =
                self->api->send(self->link, each->envelope, each->data, &each->request, error);
        if (!each->begun || !test(self, each, error))
            return false;
        ahead[each->envelope.peer] += !each->done;
        if (each->done) {
            TAILQ_REMOVE(&self->outgoing, each, link);
            discard(each);
        }
    }
    return true;
}

/* Copies the message's bytes from `first` on, and then its padding. */
static void fill_piece(transfer *piece, size_t first, const message_part *parts, size_t count) {
    char *at = piece->data, *end = at + bytes_of(piece);
    for (const message_part *part = parts; part < parts + count; part++) {
        size_t skipped = MIN(first, part->bytes);
        size_t bytes = MIN(part->bytes - skipped, (size_t)(end - at));
        at = bytes ? mempcpy(at, (const char *)part->data + skipped, bytes) : at;
        first -= skipped;
    }
    memset(at, 0, (size_t)(end - at));
}

bool mailbox_send(mailbox *self, int to, int channel, const message_part *parts, size_t count,
                  infer_error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += parts[i].bytes;
    bytes = message_padded(bytes);
    for (size_t first = 0; first <= bytes; first += PIECE_BYTES) {
        int words = (int)(MIN(bytes - first, (size_t)PIECE_BYTES) / sizeof(transport_word));
        transfer *piece =
            add_transfer(self, &self->outgoing, (envelope){to, channel, words}, error);
        if (!piece)
            return false;
        fill_piece(piece, first, parts, count);
    }
    return move_outgoing(self, error);
}

/* ---- Receiving ---- */

static bool test_incoming(mailbox *self, transfer *each, bool *arrived, infer_error *error) {
    bool ok = test(self, each, error);
    *arrived |= each->done;
    return ok;
}

static bool begin_receiving(mailbox *self, envelope from, bool *arrived, infer_error *error) {
    if (from.peer < 0 || from.peer >= INFER_MAX_RANKS || from.words < 0 || from.words > PIECE_WORDS)
        return FAIL(error, INFER_ERROR_DEVICE, "process %d sent a message that is not infer's",
                    from.peer);
    self->heard |= (uint64_t)1 << from.peer;
    transfer *made = add_transfer(self, &self->incoming, from, error);
    if (!made)
        return false;
    made->begun = self->api->receive(self->link, from, made->data, &made->request, error);
    return made->begun && test_incoming(self, made, arrived, error);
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
    if (!move_outgoing(self, error))
        return false;
    for (transfer *each = TAILQ_FIRST(&self->incoming); each; each = TAILQ_NEXT(each, link))
        if (each->begun && !each->done && !test_incoming(self, each, arrived, error))
            return false;
    return accept_new(self, arrived, error);
}

static transfer *find(transfer *each, int peer, int channel) {
    while (each && (each->envelope.peer != peer || each->envelope.tag != channel))
        each = TAILQ_NEXT(each, link);
    return each;
}

static transfer *next_piece(const transfer *piece) {
    if (bytes_of(piece) < PIECE_BYTES)
        return NULL;
    return find(TAILQ_NEXT(piece, link), piece->envelope.peer, piece->envelope.tag);
}

static bool is_whole(const transfer *first, size_t *bytes) {
    *bytes = 0;
    for (const transfer *piece = first; piece && piece->done; piece = next_piece(piece)) {
        *bytes += bytes_of(piece);
        if (bytes_of(piece) < PIECE_BYTES)
            return true;
    }
    return false;
}

bool mailbox_take(mailbox *self, int from, int channel, message *taken, infer_error *error) {
    transfer *first = find(TAILQ_FIRST(&self->incoming), from, channel);
    size_t bytes, filled = 0;
    *taken = (message){0};
    if (!is_whole(first, &bytes))
        return true;
    char *data = bytes > bytes_of(first) ? realloc(first->data, bytes) : first->data;
    if (!data)
        return FAIL_MEMORY(error);
    first->data = NULL;
    for (transfer *piece = first, *next; piece; piece = next) {
        next = next_piece(piece);
        if (piece->data)
            memcpy(data + filled, piece->data, bytes_of(piece));
        filled += bytes_of(piece);
        TAILQ_REMOVE(&self->incoming, piece, link);
        discard(piece);
    }
    *taken = (message){data, bytes};
    return true;
}

bool mailbox_is_sending(const mailbox *self, int to, int channel) {
    return find(TAILQ_FIRST(&self->outgoing), to, channel);
}

bool mailbox_is_receiving(const mailbox *self, int from, int channel) {
    return find(TAILQ_FIRST(&self->incoming), from, channel);
}
