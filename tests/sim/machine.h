/* The simulated machine, and the entry point of every API call.
 *
 * One lock guards everything. Calls only queue work, and a host thread that waits runs it. A call
 * that the real library would refuse returns that library's error; a bug that a real machine would
 * leave undefined ends the program. Both say why on stderr. */
#pragma once

#include "sim.h"

#include <chrono>
#include <condition_variable>
#include <cuda_runtime_api.h>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace sim {

constexpr int MAX_DEVICES = 8;
constexpr int HOST = -1; /* in place of a device's number */

/* The least that any supported GPU offers, but few multiprocessors, to keep grids small. */
constexpr int LANES = 32;
constexpr int MAX_BLOCK_THREADS = 1024;
constexpr int MAX_BLOCK_DEPTH = 64;
constexpr int MAX_GRID_HEIGHT = 65535;
constexpr int MULTIPROCESSORS = 8;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;
constexpr size_t MAX_SHARED_BYTES = 99 << 10;

struct Device {
    size_t total_bytes = 0, used_bytes = 0;
    unsigned peers = 0; /* a bit for each device whose memory it may use */
    bool lost = false;
    std::set<const void *> loaded_kernels;
    std::map<const void *, size_t> dynamic_shared_limits; /* of kernels that have opted in */
};

/* Fires on the nth event, once. */
struct Countdown {
    uint64_t left = 0;
    bool fires();
};

struct KernelFault {
    std::string name;
    bool (*applies)(const sim_launch *launch) = nullptr;
    uint32_t flipped_bits = 0;
};

struct Machine {
    Machine();

    std::mutex mutex;
    std::condition_variable progress;

    int device_count;
    bool peer_access;
    std::chrono::milliseconds patience; /* how long nothing may move before it is a deadlock */
    unsigned order;
    uint64_t random_state;
    Device devices[MAX_DEVICES];

    Countdown failing_call;
    std::string failing_function;
    bool failure_is_sticky = false;
    bool failure_blocks = false;
    Countdown failing_collective;
    sim_collective_fault collective_fault = SIM_STALL;
    bool stalled_on_purpose = false;
    KernelFault kernel_fault;

    sim_trace trace = {};
    std::map<std::string, uint64_t> live; /* by the function that made them */
};

Machine &machine();
inline thread_local int current_device = 0;

uint32_t next_random();
uint32_t poison_word();

/* Part of a message. It is not on the heap, because a signal handler makes messages too. */
struct Text {
    char characters[1024];
    const char *c_str() const {
        return characters;
    }
};

Text format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void die(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

/* Ends a call with its library's `status`. No reason is given for what is not the caller's bug. */
struct Refusal {
    int status;
    const char *reason;
};

inline void require(bool condition, int status, const char *reason) {
    if (!condition)
        throw Refusal{status, reason};
}

void require_device(int device);

/* A call that releases something does so even when it reports an injected failure. */
enum class Call { ORDINARY, RELEASES };

bool call_fails(const char *function);
void explain(const char *function, const Refusal &refusal);

/* Runs the body of an API function under the lock. Returns 0, a refusal's status, or `failure`. */
template <class Body> int enter(const char *function, int failure, Call kind, const Body &body) {
    std::lock_guard lock(machine().mutex);
    bool fails = call_fails(function);
    try {
        if (!fails || kind == Call::RELEASES)
            body();
    } catch (const Refusal &refusal) {
        explain(function, refusal);
        return refusal.status;
    }
    return fails ? failure : 0;
}

/* Keeps an error for cudaGetLastError, and returns it. */
cudaError_t remember(int status);

template <class Body>
cudaError_t cuda_call(const char *function, const Body &body, Call kind = Call::ORDINARY,
                      cudaError_t failure = cudaErrorLaunchFailure) {
    return remember(enter(function, failure, kind, [&] {
        require(machine().device_count > 0, cudaErrorNoDevice, nullptr);
        body();
    }));
}

/* Objects behind opaque handles. No handle is used twice, so a stale one is always refused. */
template <class Handle, class Object> class Handles {
  public:
    Handles(const char *made_by, int bad_handle) : maker(made_by), status(bad_handle) {}

    Handle add(std::shared_ptr<Object> object) {
        constexpr uintptr_t SPACING = 64; /* clear of special handles such as cudaStreamLegacy */
        auto handle = reinterpret_cast<Handle>(++issued * SPACING); // NOLINT(*-int-to-ptr)
        objects[handle] = std::move(object);
        machine().live[maker]++;
        return handle;
    }

    std::shared_ptr<Object> get(Handle handle) const {
        auto found = objects.find(handle);
        require(found != objects.end(), status, "the handle is destroyed, or was never created");
        return found->second;
    }

    std::shared_ptr<Object> remove(Handle handle) {
        auto object = get(handle);
        objects.erase(handle);
        machine().live[maker]--;
        return object;
    }

  private:
    const char *maker;
    int status;
    uintptr_t issued = 0;
    std::map<Handle, std::shared_ptr<Object>> objects;
};

} // namespace sim
