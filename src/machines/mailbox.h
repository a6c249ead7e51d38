/* Messages on their way to and from the other machines. Nothing here waits or locks.
 *
 * Each has memory of its own, because MPI cannot take back a transfer that has begun: after a
 * failure that memory is left to it, and no caller's is.
 *
 * Over TCP, heartbeats wait behind all that was sent before them. So a long message goes in pieces,
 * a few at a time, and each piece shows that its sender is alive. */
#pragma once

#include <sys/queue.h>

#include "machines/transport.h"

/* A piece of this size is followed by another of its message, which may be empty. */
enum { PIECE_BYTES = 1 << 20 };

/* Its length is rounded up to whole words, with zeros. Its owner frees `data`. */
typedef struct {
    void *data;
    size_t bytes;
} message;

/* One part of a message to send. */
typedef struct {
    const void *data;
    size_t bytes;
} message_part;

typedef struct transfer transfer;
TAILQ_HEAD(transfer_list, transfer);

typedef struct {
    const transport *api;
    transport_link *link;
    struct transfer_list outgoing, incoming; /* the oldest first */
    int unfinished;                          /* of both */
    uint64_t heard; /* a bit for each machine that something came from; the owner clears them */
} mailbox;

void mailbox_init(mailbox *self, const transport *api, transport_link *link);
/* Frees all but the transfers that are under way. */
void mailbox_free(mailbox *self);

/* The length with which a message of so many bytes arrives. */
size_t message_padded(size_t bytes);

bool mailbox_send(mailbox *self, int to, int channel, const message_part *parts, size_t count,
                  infer_error *error);
/* Moves all transfers on. `arrived` says whether any has come in. */
bool mailbox_poll(mailbox *self, bool *arrived, infer_error *error);
/* `taken` has no data unless the next message from that machine on that channel is whole. */
bool mailbox_take(mailbox *self, int from, int channel, message *taken, infer_error *error);

/* Whether some message to it has not all gone, or one from it has begun to come. */
bool mailbox_is_sending(const mailbox *self, int to, int channel);
bool mailbox_is_receiving(const mailbox *self, int from, int channel);
