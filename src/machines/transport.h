/* What the MPI module offers, with no MPI type in it. One thread calls it at a time, and only
 * `start` and `finish` wait, which the same thread must call. */
#pragma once

#include "base/error.h"

#define MPI_MODULE_FILE "libinfer-mpi.so"
#define MPI_MODULE_ENTRY "infer_mpi_transport"

/* Messages are counted in these. */
typedef uint64_t transport_word;

typedef struct transport_link transport_link;
typedef uintptr_t transport_request;

typedef struct {
    int peer, tag, words;
} envelope;

typedef struct {
    transport_link *(*start)(int *index, int *count, infer_error *error);
    /* Once every message has been received. After a failure, the link is abandoned instead. */
    void (*finish)(transport_link *link);
    /* These use `data` until `test` finds the request done. */
    bool (*send)(transport_link *link, envelope to, const void *data, transport_request *request,
                 infer_error *error);
    bool (*receive)(transport_link *link, envelope from, void *data, transport_request *request,
                    infer_error *error);
    /* Both move all messages on. The first looks for one that nobody is receiving yet. */
    bool (*probe)(transport_link *link, bool *found, envelope *from, infer_error *error);
    bool (*test)(transport_link *link, transport_request *request, bool *done, infer_error *error);
    /* After a call has failed: the process whose death was the cause, or -1. It may be NULL. */
    int (*find_dead)(transport_link *link);
} transport;

/* The one symbol that the module exports. */
const transport *infer_mpi_transport(void);

/* Loads the module. NULL, with the package to install, if it or Open MPI is missing. */
const transport *transport_load(infer_error *error);
