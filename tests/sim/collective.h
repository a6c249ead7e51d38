/* NCCL's communicators, and how their collectives meet and run. */
#pragma once

#include "stream.h"

#include <nccl.h>
#include <optional>

namespace sim {

struct Collective {
    enum Kind { ALL_REDUCE, ALL_GATHER, SEND, RECEIVE } kind;
    const void *send;
    void *receive;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int peer = 0; /* of a send or a receive */

    bool has_peer() const {
        return kind == SEND || kind == RECEIVE;
    }
};

/* From one rank to another. Each array is the sender's, and then the receiver's. */
struct Link {
    bool connected[2] = {};
    std::optional<Collective> arrived[2];
    uint64_t completed = 0;
};

struct Rank {
    int device = HOST; /* until it joins */
    bool ended = false;
    int process = 0;                   /* its id, if the rank is in another one */
    std::vector<char> contents;        /* the mail from there that `arrived` points into */
    std::optional<Collective> arrived; /* where its stream waits for the others */
    uint64_t completed = 0;
    std::set<std::pair<Collective::Kind, size_t>> connections; /* by kind and count */
};

struct Clique {
    std::vector<Rank> ranks;
    size_t joined = 0;
    ncclResult_t error = ncclSuccess;
    bool stalled = false;
    std::map<std::pair<int, int>, Link> links;
    std::string mail_prefix; /* if it was made from a unique id */

    std::string mail_name(const char *kind, uint64_t number, int from, int to) const {
        return format("%s.%s%ju.%d.%d", mail_prefix.c_str(), kind, uintmax_t{number}, from, to)
            .c_str();
    }

    Link &link_of(int rank, const Collective &call) {
        return links[call.kind == Collective::SEND ? std::pair(rank, call.peer)
                                                   : std::pair(call.peer, rank)];
    }
};

/* Checks one rank's call, and returns it as work for its stream. */
Work collective_work(const std::shared_ptr<Clique> &clique, int rank, const Collective &call);

} // namespace sim
