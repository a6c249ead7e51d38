#include "collective.h"

#include "allocation.h"
#include "elements.h"
#include "mail.h"

#include <algorithm>
#include <cstring>
#include <unistd.h>

namespace sim {
namespace {

const char *const NAMES[] = {"ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"};

size_t size_of(ncclDataType_t type) {
    switch (type) {
    case ncclInt8:
    case ncclUint8:
        return 1;
    case ncclFloat16:
    case ncclBfloat16:
        return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return 8;
    default:
        throw Refusal{ncclInvalidArgument, "the data type is unknown"};
    }
}

Text describe(const Collective &call) {
    return format("%s(count %zu, type %d, op %d)", NAMES[call.kind], call.count, call.type,
                  call.reduction);
}

void check_match(const Clique &clique, int rank, const Collective &call) {
    for (size_t index = 0; index < clique.ranks.size(); index++) {
        const auto &other = clique.ranks[index].arrived;
        if (other && (other->kind != call.kind || other->count != call.count ||
                      other->type != call.type || other->reduction != call.reduction))
            die("mismatched collective: rank %d calls %s, and rank %zu %s", rank,
                describe(call).c_str(), index, describe(*other).c_str());
    }
}

/* Each step rounds to T, as a ring's does. */
template <class T> void reduce(char *result, const Collective &call) {
    T *total = reinterpret_cast<T *>(result);
    const T *next = static_cast<const T *>(call.send);
    for (size_t i = 0, count = call.count; i < count; i++)
        if (call.reduction == ncclSum)
            total[i] = total[i] + next[i];
        else if (call.reduction == ncclMax)
            total[i] = std::max(total[i], next[i]);
        else
            total[i] = std::min(total[i], next[i]);
}

void reduce_into(char *result, const Collective &call) {
    static const std::map<ncclDataType_t, void (*)(char *, const Collective &)> REDUCERS = {
        {ncclFloat32, reduce<float>},  {ncclFloat64, reduce<double>},
        {ncclFloat16, reduce<__half>}, {ncclBfloat16, reduce<__nv_bfloat16>},
        {ncclInt32, reduce<int32_t>},  {ncclUint32, reduce<uint32_t>},
        {ncclInt64, reduce<int64_t>},  {ncclUint64, reduce<uint64_t>},
        {ncclInt8, reduce<int8_t>},    {ncclUint8, reduce<uint8_t>},
    };
    REDUCERS.at(call.type)(result, call);
}

std::vector<char> result_of(const Clique &clique) {
    std::vector<char> result;
    for (size_t index = 0; index < clique.ranks.size(); index++) {
        const Collective &call = *clique.ranks[index].arrived;
        const char *send = static_cast<const char *>(call.send);
        if (call.kind == Collective::ALL_REDUCE && index > 0)
            reduce_into(result.data(), call);
        else
            result.insert(result.end(), send, send + call.count * size_of(call.type));
    }
    return result;
}

constexpr char EXPONENT_BIT = 0x40;

/* Whether a fault was ordered for this call. It stalls the clique, unless it is to corrupt data. */
bool meets_fault(Clique &clique) {
    Machine &state = machine();
    bool faulty = state.failing_collective.fires();
    if (faulty && state.collective_fault != SIM_CORRUPT) {
        clique.stalled = state.stalled_on_purpose = true;
        if (state.collective_fault == SIM_ERROR)
            clique.error = ncclSystemError;
    }
    return faulty;
}

/* ---- Ranks in other processes, which mail their calls with their data ---- */

std::vector<char> to_mail(const Collective &call) {
    Access access(HOST);
    size_t bytes = call.count * size_of(call.type);
    std::vector<char> mail(sizeof call + bytes);
    memcpy(mail.data(), &call, sizeof call);
    std::copy_n(static_cast<const char *>(call.send), bytes, mail.data() + sizeof call);
    return mail;
}

Collective from_mail(const std::vector<char> &mail) {
    Collective call;
    memcpy(&call, mail.data(), sizeof call);
    call.send = mail.data() + sizeof call;
    call.receive = nullptr;
    return call;
}

void tell_other_processes(const Clique &clique, int index, uint64_t turn) {
    std::set<int> told = {0};
    for (const Rank &other : clique.ranks)
        if (told.insert(other.process).second)
            post_mail(clique.mail_name("call", turn, index, other.process),
                      to_mail(*clique.ranks[index].arrived));
}

void hear_other_processes(Clique &clique) {
    for (int index = 0; index < static_cast<int>(clique.ranks.size()); index++) {
        Rank &rank = clique.ranks[index];
        if (!rank.process || rank.arrived)
            continue;
        if (auto mail = take_mail(clique.mail_name("call", rank.completed + 1, index, getpid()))) {
            rank.contents = std::move(*mail);
            check_match(clique, index, from_mail(rank.contents));
            rank.arrived = from_mail(rank.contents);
        }
    }
}

/* ---- Collectives ---- */

/* Runs the collective at which every rank has arrived. */
void complete(Clique &clique) {
    Machine &state = machine();
    bool faulty = meets_fault(clique);
    if (clique.stalled)
        return;
    Access access(HOST);
    std::vector<char> result = result_of(clique);
    if (clique.ranks[0].arrived->kind == Collective::ALL_REDUCE)
        state.trace.summed_bytes += result.size();
    else
        state.trace.gathered_bytes += result.size();
    for (Rank &rank : clique.ranks) {
        if (faulty && &rank == &clique.ranks.back() && !result.empty())
            result[size_of(rank.arrived->type) - 1] ^= EXPONENT_BIT;
        if (!rank.process)
            std::copy(result.begin(), result.end(), static_cast<char *>(rank.arrived->receive));
        rank.arrived.reset();
        rank.completed++;
    }
    state.trace.collectives++;
}

/* One rank's part in one collective. */
struct Participation {
    std::shared_ptr<Clique> clique;
    int index;
    Collective call;
    uint64_t turn = 0; /* which of the rank's collectives it is, from 1, once it has arrived */

    Progress operator()() {
        Rank &rank = clique->ranks[index];
        if (turn == 0 && !rank.arrived && !rank.ended)
            arrive(rank);
        if (turn > rank.completed && !rank.ended)
            complete_if_all_are_there();
        return rank.ended || (turn && rank.completed >= turn) ? Progress::DONE : Progress::BLOCKED;
    }

    void arrive(Rank &rank) {
        check_match(*clique, index, call);
        rank.arrived = call;
        turn = rank.completed + 1;
        note_movement();
        tell_other_processes(*clique, index, turn);
    }

    void complete_if_all_are_there() const {
        hear_other_processes(*clique);
        auto is_there = [](const Rank &other) {
            return other.arrived && (other.process || !machine().devices[other.device].lost);
        };
        if (!clique->stalled && std::all_of(clique->ranks.begin(), clique->ranks.end(), is_there))
            complete(*clique);
    }
};

/* Moves the message at which both ends have arrived. */
void deliver(Clique &clique, Link &link) {
    const Collective &sent = *link.arrived[0], &received = *link.arrived[1];
    if (sent.count != received.count || sent.type != received.type)
        die("mismatched message: rank %d calls %s, and rank %d %s", received.peer,
            describe(sent).c_str(), sent.peer, describe(received).c_str());
    bool faulty = meets_fault(clique);
    if (clique.stalled)
        return;
    Access access(HOST);
    size_t bytes = sent.count * size_of(sent.type);
    char *to = static_cast<char *>(received.receive);
    std::copy_n(static_cast<const char *>(sent.send), bytes, to);
    if (faulty && bytes > 0)
        to[size_of(sent.type) - 1] ^= EXPONENT_BIT;
    link.arrived[0] = link.arrived[1] = std::nullopt;
    link.completed++;
    machine().trace.sent_bytes += bytes;
}

/* One end of a message. It holds up its stream until the other end's is there too. */
struct MessageEnd {
    std::shared_ptr<Clique> clique;
    int index;
    Collective call;
    uint64_t turn = 0; /* which of the link's messages it is, from 1, once it has arrived */

    Progress operator()() {
        Link &link = clique->link_of(index, call);
        bool ended = clique->ranks[index].ended;
        if (turn == 0 && !ended)
            arrive(link);
        if (link.completed < turn && clique->ranks[call.peer].process)
            follow_mail(link, ended);
        return ended || link.completed >= turn ? Progress::DONE : Progress::BLOCKED;
    }

    void arrive(Link &link) {
        link.arrived[call.kind == Collective::RECEIVE] = call;
        turn = link.completed + 1;
        note_movement();
        const Rank &peer = clique->ranks[call.peer];
        if (peer.process && call.kind == Collective::SEND)
            post_mail(clique->mail_name("message", turn, index, call.peer), to_mail(call));
        if (!clique->stalled && link.arrived[0] && link.arrived[1] && !peer.ended &&
            !machine().devices[peer.device].lost)
            deliver(*clique, link);
    }

    /* A send ends once the other process has read it, and an abort takes it back. */
    void follow_mail(Link &link, bool aborted) const {
        if (aborted) {
            take_mail(clique->mail_name("message", turn, index, call.peer));
        } else if (call.kind == Collective::SEND) {
            link.completed += !mail_is_unread(clique->mail_name("message", turn, index, call.peer));
        } else if (auto mail = take_mail(clique->mail_name("message", turn, call.peer, index))) {
            link.arrived[0] = from_mail(*mail);
            deliver(*clique, link);
        }
    }
};

Work message_work(const std::shared_ptr<Clique> &clique, int rank, const Collective &call) {
    require(call.peer >= 0 && static_cast<size_t>(call.peer) < clique->ranks.size(),
            ncclInvalidArgument, "the peer is out of range");
    if (call.peer == rank)
        die("%s: a message to the rank itself is not simulated", NAMES[call.kind]);
    if (call.count > 0)
        check_range("a message's buffer", call.kind == Collective::SEND ? call.send : call.receive,
                    call.count * size_of(call.type), clique->ranks[rank].device);
    return {NAMES[call.kind], MessageEnd{clique, rank, call}, Needs::RANKS};
}

void check_buffers(const Clique &clique, int rank, const Collective &call) {
    size_t bytes = call.count * size_of(call.type);
    if (bytes == 0)
        return;
    bool gathers = call.kind == Collective::ALL_GATHER;
    size_t received = gathers ? bytes * clique.ranks.size() : bytes;
    int device = clique.ranks[rank].device;
    check_range("a collective's receive buffer", call.receive, received, device);
    check_range("a collective's send buffer", call.send, bytes, device);
    const char *send = static_cast<const char *>(call.send);
    const char *receive = static_cast<const char *>(call.receive);
    bool overlaps = send < receive + received && receive < send + bytes;
    if (overlaps && send != receive + (gathers ? rank * bytes : 0))
        die("%s: the buffers overlap, but are not in place", NAMES[call.kind]);
}

} // namespace

Work collective_work(const std::shared_ptr<Clique> &clique, int rank, const Collective &call) {
    if (call.has_peer())
        return message_work(clique, rank, call);
    if (call.reduction != ncclSum && call.reduction != ncclMax && call.reduction != ncclMin)
        die("%s: reduction %d is not simulated", NAMES[call.kind], call.reduction);
    check_buffers(*clique, rank, call);
    return {NAMES[call.kind], Participation{clique, rank, call}, Needs::RANKS};
}

} // namespace sim
