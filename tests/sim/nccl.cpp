/* NCCL's calls: blocking communicators, groups and errors. */
#include "collective.h"
#include "mail.h"

#include <algorithm>
#include <cstring>
#include <unistd.h>
#include <utility>

using namespace sim;

namespace {

struct Communicator {
    std::shared_ptr<Clique> clique;
    int rank;
    std::thread::id user = {}; /* from a call until its group ends */
    Mark last_work = {};
};
using CommunicatorRef = std::shared_ptr<Communicator>;

Handles<ncclComm_t, Communicator> communicators("ncclCommInitRank", ncclInvalidArgument);
std::map<std::string, std::shared_ptr<Clique>> cliques; /* by unique id; null once they formed */

struct Operation {
    CommunicatorRef communicator;
    Collective call;
    StreamRef stream;
    Work work;
};

thread_local int group_depth = 0;
thread_local std::vector<Operation> group;
/* A call of ncclCommInitRank, which ends with its group. */
struct Joining {
    CommunicatorRef communicator;
    ncclComm_t *handle;
};

thread_local std::vector<Joining> joinings;
thread_local int group_error = ncclSuccess;

template <class Body>
ncclResult_t nccl_call(const char *function, const Body &body, Call kind = Call::ORDINARY) {
    return static_cast<ncclResult_t>(enter(function, ncclSystemError, kind, body));
}

/* NCCL passes CUDA's refusals on as its own. */
template <class Body> auto through_cuda(const Body &body) {
    try {
        return body();
    } catch (const Refusal &refusal) {
        throw Refusal{ncclUnhandledCudaError, refusal.reason};
    }
}

CommunicatorRef use(ncclComm_t handle) {
    auto communicator = communicators.get(handle);
    std::thread::id user = communicator->user;
    if (user != std::thread::id() && user != std::this_thread::get_id())
        die("two threads use one NCCL communicator at once");
    return communicator;
}

bool is_formed(const Clique &clique) {
    return clique.joined == clique.ranks.size();
}

void refuse_shared_gpus(Clique &clique) {
    std::set<int> devices;
    for (const Rank &rank : clique.ranks)
        if (!rank.process && !devices.insert(rank.device).second)
            clique.error = ncclInvalidUsage;
}

void require_healthy(const Clique &clique) {
    require(clique.error == ncclSuccess, clique.error,
            clique.error == ncclInvalidUsage ? "two ranks are on one GPU" : nullptr);
}

CommunicatorRef join(const std::shared_ptr<Clique> &clique, int rank, int device) {
    require(device >= 0 && device < machine().device_count, ncclUnhandledCudaError, nullptr);
    require(clique->ranks[rank].device == HOST, ncclInvalidUsage, "the rank has already joined");
    clique->ranks[rank].device = device;
    clique->joined++;
    if (is_formed(*clique))
        refuse_shared_gpus(*clique);
    note_movement();
    machine().progress.notify_all();
    return std::make_shared<Communicator>(Communicator{clique, rank});
}

/* Each process is a machine with GPUs of its own. */
struct Greeting {
    int process, size;
};

void greet_others(const Communicator &member) {
    const Clique &clique = *member.clique;
    Greeting greeting = {getpid(), static_cast<int>(clique.ranks.size())};
    const char *bytes = reinterpret_cast<const char *>(&greeting);
    for (int to = 0; to < greeting.size; to++)
        post_mail(clique.mail_name("join", 0, member.rank, to), {bytes, bytes + sizeof greeting});
}

bool hear_greeting(Clique &clique, int from, int to) {
    auto mail = take_mail(clique.mail_name("join", 0, from, to));
    if (!mail)
        return false;
    Greeting greeting;
    memcpy(&greeting, mail->data(), sizeof greeting);
    require(static_cast<size_t>(greeting.size) == clique.ranks.size(), ncclInvalidArgument,
            "the ranks disagree on their number");
    if (greeting.process != getpid() && !clique.ranks[from].process) {
        clique.ranks[from].process = greeting.process;
        clique.joined++;
        expect_other_processes();
    }
    return true;
}

void finish_joining(const std::vector<Joining> &calls) {
    for (const Joining &call : calls)
        greet_others(*call.communicator);
    for (const Joining &call : calls) {
        Clique &clique = *call.communicator->clique;
        for (int from = 0; from < static_cast<int>(clique.ranks.size()); from++)
            wait_until([&] { return hear_greeting(clique, from, call.communicator->rank); },
                       "every rank to join NCCL");
    }
    for (const Joining &call : calls) {
        Clique &clique = *call.communicator->clique;
        cliques[clique.mail_prefix] = nullptr;
        refuse_shared_gpus(clique);
        require_healthy(clique);
        *call.handle = communicators.add(call.communicator);
    }
}

/* The first call of each kind and size may connect the ranks, and then waits for all of them. */
void connect(const std::vector<Operation> &operations) {
    std::vector<CommunicatorRef> connecting;
    for (const auto &[communicator, call, stream, work] : operations)
        if (!call.has_peer() && communicator->clique->ranks[communicator->rank]
                                    .connections.emplace(call.kind, call.count)
                                    .second)
            connecting.push_back(communicator);
    note_movement();
    for (const CommunicatorRef &communicator : connecting) {
        const auto &ranks = communicator->clique->ranks;
        auto is_there = [&](const Rank &other) {
            return other.process ||
                   other.connections.size() >= ranks[communicator->rank].connections.size();
        };
        wait_until([&] { return std::all_of(ranks.begin(), ranks.end(), is_there); },
                   "every rank to make the NCCL call that connects them");
    }
}

/* The first message of a link connects it, and then waits for the other end's call. */
void connect_links(const std::vector<Operation> &operations) {
    std::vector<const Link *> used;
    for (const auto &[communicator, call, stream, work] : operations) {
        if (!call.has_peer())
            continue;
        Link &link = communicator->clique->link_of(communicator->rank, call);
        link.connected[call.kind == Collective::RECEIVE] = true;
        if (communicator->clique->ranks[call.peer].process)
            link.connected[call.kind == Collective::SEND] = true;
        used.push_back(&link);
    }
    for (const Link *link : used) {
        note_movement();
        wait_until([&] { return link->connected[0] && link->connected[1]; },
                   "the other end's NCCL call, which connects the two");
    }
}

void send(Operation &operation) {
    const StreamRef &stream = operation.stream;
    Mark &last_work = operation.communicator->last_work;
    if (!stream->capture && last_work.stream != stream)
        enqueue_wait(stream, last_work);
    enqueue(stream, operation.work.name, std::move(operation.work.run), Needs::RANKS);
    if (!stream->capture)
        last_work = end_of(stream);
}

/* Carries out this thread's calls, unless a group is still open. If one failed, none is made. */
void flush_group() {
    if (group_depth > 0)
        return;
    auto operations = std::exchange(group, {});
    auto joining = std::exchange(joinings, {});
    int error = std::exchange(group_error, ncclSuccess);
    if (error == ncclSuccess) {
        finish_joining(joining);
        connect(operations);
        connect_links(operations);
    }
    for (Operation &operation : operations)
        operation.communicator->user = {};
    require(error == ncclSuccess, error, nullptr);
    for (Operation &operation : operations)
        through_cuda([&] { send(operation); });
}

std::shared_ptr<Clique> clique_for(const ncclUniqueId &id, int size) {
    std::string prefix(id.internal, strnlen(id.internal, sizeof id.internal));
    require(is_mail_prefix(prefix), ncclInvalidArgument, "the id is not from ncclGetUniqueId");
    auto clique = cliques.try_emplace(prefix, std::make_shared<Clique>()).first->second;
    require(clique != nullptr, ncclInvalidArgument, "the id has been used already");
    clique->mail_prefix = prefix;
    if (clique->ranks.empty())
        clique->ranks.resize(size);
    require(clique->ranks.size() == static_cast<size_t>(size), ncclInvalidArgument,
            "the ranks disagree on their number");
    return clique;
}

ncclResult_t collective_call(const char *function, const Collective &call, ncclComm_t handle,
                             cudaStream_t stream_handle) {
    ncclResult_t result = nccl_call(function, [&] {
        auto communicator = use(handle);
        const Clique &clique = *communicator->clique;
        require_healthy(clique);
        StreamRef stream = through_cuda([&] { return get_stream(stream_handle); });
        require(stream->device == clique.ranks[communicator->rank].device, ncclUnhandledCudaError,
                "the stream is not on the communicator's device");
        group.push_back({communicator, call, stream,
                         collective_work(communicator->clique, communicator->rank, call)});
        communicator->user = std::this_thread::get_id();
        flush_group();
    });
    if (group_depth > 0 && result != ncclSuccess)
        group_error = result;
    return result;
}

/* The rank's own collectives stop waiting. Its peers' wait for ever, as real ones may. */
void leave(const Communicator &communicator) {
    Rank &rank = communicator.clique->ranks[communicator.rank];
    rank.ended = true;
    rank.arrived.reset();
    note_movement();
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const TEXTS[] = {
        "no error",         "unhandled cuda error", "unhandled system error", "internal error",
        "invalid argument", "invalid usage",        "remote error",           "in progress",
    };
    return result <= ncclInProgress ? TEXTS[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t) {
    return "";
}

ncclResult_t ncclGetVersion(int *version) {
    return nccl_call(__func__, [&] { *version = NCCL_VERSION_CODE; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    return nccl_call(__func__, [&] {
        *id = {};
        new_mail_prefix().copy(id->internal, sizeof id->internal - 1);
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id, int rank) {
    ncclResult_t result = nccl_call(__func__, [&] {
        require(rank >= 0 && rank < size, ncclInvalidArgument, "the rank is out of range");
        joinings.push_back({join(clique_for(id, size), rank, current_device), handle});
        flush_group();
    });
    if (group_depth > 0 && result != ncclSuccess)
        group_error = result;
    return result;
}

/* It leaves the last device current, as nothing says that it may not. */
ncclResult_t ncclCommInitAll(ncclComm_t *handles, int size, const int *devices) {
    return nccl_call(__func__, [&] {
        require(size > 0, ncclInvalidArgument, "there are no ranks");
        auto clique = std::make_shared<Clique>();
        clique->ranks.resize(size);
        std::vector<CommunicatorRef> members(size);
        for (int rank = 0; rank < size; rank++) {
            members[rank] = join(clique, rank, devices ? devices[rank] : rank);
            current_device = clique->ranks[rank].device;
        }
        require_healthy(*clique);
        for (int rank = 0; rank < size; rank++)
            handles[rank] = communicators.add(members[rank]);
    });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state) {
    return nccl_call(__func__, [&] { *state = use(handle)->clique->error; });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
    auto destroy = [&] {
        if (!handle)
            return;
        auto communicator = communicators.remove(handle);
        finish(communicator->last_work);
        leave(*communicator);
    };
    return nccl_call(__func__, destroy, Call::RELEASES);
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
    auto stop = [&] {
        if (handle)
            leave(*communicators.remove(handle));
    };
    return nccl_call(__func__, stop, Call::RELEASES);
}

ncclResult_t ncclGroupStart() {
    return nccl_call(__func__, [] { group_depth++; });
}

/* Like ncclCommInitAll, it leaves the last device current. */
ncclResult_t ncclGroupEnd() {
    auto end = [] {
        require(group_depth > 0, ncclInvalidUsage, "no group is open");
        group_depth--;
        if (!group.empty())
            current_device = group.back().stream->device;
        flush_group();
    };
    return nccl_call(__func__, end, Call::RELEASES);
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
    return collective_call(
        __func__, {Collective::ALL_REDUCE, send, receive, count, type, reduction}, handle, stream);
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
    return collective_call(__func__, {Collective::ALL_GATHER, send, receive, count, type, ncclSum},
                           handle, stream);
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
    return collective_call(__func__, {Collective::SEND, send, nullptr, count, type, ncclSum, peer},
                           handle, stream);
}

ncclResult_t ncclRecv(void *receive, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
    return collective_call(__func__,
                           {Collective::RECEIVE, nullptr, receive, count, type, ncclSum, peer},
                           handle, stream);
}
