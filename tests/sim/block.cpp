#include "block.h"

#include "fiber.h"
#include "intrinsics.h"
#include "shared_memory.h"
#include "stream.h"

#include <cstring>
#include <dlfcn.h>
#include <sys/mman.h>
#include <utility>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace sim {

unsigned lane;

namespace {

constexpr size_t STACK_BYTES = 128 << 10;
constexpr size_t STACK_GUARD = 4096;
constexpr size_t STACK_STAGGER = 320; /* so that the stacks' tops fall in different cache sets */
constexpr size_t COPY_BYTES = 16;

struct AsyncCopy {
    void *to;
    const void *from;
    unsigned group;
    char bytes[COPY_BYTES]; /* as they were when it started */
};

struct Thread {
    Fiber fiber;
    uint3 index;
    unsigned number;
    Site site; /* where it waits; no file once it has returned */
    unsigned committed_groups;
    std::vector<AsyncCopy> copies;
};

/* Sets of lanes, and the records of those that are meeting. */
struct Warp {
    unsigned present, ready, meeting, yielded;
    void *records[LANES];
    uint64_t places[LANES]; /* each one's mask and line, which must agree */
};

/* Chooses among 32 lanes or warps: the nearest to a starting point, going up or down. */
struct Order {
    unsigned start = 0;
    bool descending = false;

    void renew(unsigned setting) {
        uint32_t random = setting >= SIM_FIRST_SEED ? next_random() : 0;
        start = random % LANES;
        descending = setting == SIM_REVERSE || random / LANES % 2;
    }

    unsigned first_of(unsigned set) const {
        unsigned rotated = set >> start | set << (-start % LANES);
        unsigned offset = descending ? LANES - 1 - __builtin_clz(rotated) : __builtin_ctz(rotated);
        return (start + offset) % LANES;
    }
};

} // namespace

struct Block {
    const Kernel *kernel;
    PriorKernel *prior;
    uint3 index;
    unsigned size, returned;
    unsigned order_setting;
    Order warp_order, lane_order;
    unsigned ready_warps;
    unsigned at_barrier, votes, last_votes, barriers_passed;
    Site barrier_site;
    Warp warps[MAX_BLOCK_THREADS / LANES];
    Thread threads[MAX_BLOCK_THREADS];
    unsigned fibers;
    char *stacks;
    SharedMemory shared;
    /* Addresses on which ThreadSanitizer is told of the orderings that a GPU promises, and no
     * others. */
    char start_edge, end_edge, barrier_edges[2];
};

namespace {

/* Blocks keep their fibers between launches. There are several only while some have yielded. */
std::vector<Block *> &all_blocks = *new std::vector<Block *>;
Block *block;
Thread *thread;
Fiber host;

void wake(unsigned warp, unsigned lanes) {
    block->warps[warp].ready |= lanes;
    block->ready_warps |= (lanes != 0 ? 1U : 0U) << warp;
}

void wake_all() {
    block->warp_order.renew(block->order_setting);
    block->lane_order.renew(block->order_setting);
    for (unsigned warp = 0; warp * LANES < block->size; warp++)
        wake(warp, block->warps[warp].present);
}

/* Leaves `from` for the next thread that is ready, or for the host if there is none. */
inline void run_next(Fiber &from) {
    Fiber *next = &host;
    if (block->ready_warps) {
        unsigned warp = block->warp_order.first_of(block->ready_warps);
        unsigned &ready = block->warps[warp].ready;
        lane = block->lane_order.first_of(ready);
        ready &= ~(1U << lane);
        if (!ready)
            block->ready_warps &= ~(1U << warp);
        thread = &block->threads[warp * LANES + lane];
        threadIdx = thread->index;
        next = &thread->fiber;
    }
    if (next != &from)
        from.switch_to(*next);
}

[[noreturn]] void run_threads() {
    thread->fiber.arrive();
    for (;;) {
        WITH_TSAN(__tsan_acquire(&block->start_edge));
        block->kernel->body();
        if (!thread->copies.empty())
            die("a thread returns without waiting for its cp.async%s",
                describe_running_thread().c_str());
        WITH_TSAN(__tsan_release(&block->end_edge));
        thread->site.file = nullptr;
        block->returned++;
        run_next(thread->fiber);
    }
}

Block *idle_block() {
    for (Block *candidate : all_blocks)
        if (!candidate->kernel)
            return candidate;
    auto *made = new Block();
    void *stacks = mmap(nullptr, MAX_BLOCK_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stacks == MAP_FAILED)
        die("the host has no memory for a block's stacks");
    made->stacks = static_cast<char *>(stacks);
    all_blocks.push_back(made);
    return made;
}

void add_fiber(Block &owner) {
    unsigned number = owner.fibers++;
    char *stack = owner.stacks + number * STACK_BYTES;
    if (&owner == all_blocks.front()) /* guards in all would pass the limit on mappings */
        mprotect(stack, STACK_GUARD, PROT_NONE);
    owner.threads[number].number = number;
    owner.threads[number].fiber.start(stack, STACK_BYTES - number % 64 * STACK_STAGGER,
                                      run_threads);
}

[[noreturn]] void report_divergence() {
    thread = block->threads;
    while (!thread->site.file)
        thread++;
    die("divergent barrier: not every thread reaches %s:%d; %u of %u have returned%s",
        thread->site.file, thread->site.line, block->returned, block->size,
        describe_running_thread().c_str());
}

void check_meeting(const Warp &warp, unsigned mask) {
    uint64_t own = warp.places[lane];
    for (unsigned left = mask; left; left &= left - 1) {
        const Thread &other = (thread - lane)[__builtin_ctz(left)];
        if (warp.places[__builtin_ctz(left)] != own)
            die("divergent warp: lanes meet from %s:%d and %s:%d%s", thread->site.file,
                thread->site.line, other.site.file, other.site.line,
                describe_running_thread().c_str());
    }
}

/* Everything that the lanes did before happens before everything that they do after. */
void order_lanes([[maybe_unused]] void *const *edges, [[maybe_unused]] unsigned mask) {
#ifdef SIM_TSAN
    for (unsigned left = mask; left; left &= left - 1)
        __tsan_acquire(edges[__builtin_ctz(left)]);
    for (unsigned left = mask; left; left &= left - 1)
        __tsan_release(edges[__builtin_ctz(left)]);
#endif
}

/* Through libc under a sanitizer, which then sees the access. */
void write_copy(void *to, const void *from) {
#if defined(SIM_ASAN) || defined(SIM_TSAN)
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    copy(to, from, COPY_BYTES);
#else
    memcpy(to, from, COPY_BYTES);
#endif
}

void check_aligned16(const void *pointer, const char *what) {
    if (reinterpret_cast<uintptr_t>(pointer) % COPY_BYTES)
        die("%s is not 16-byte aligned%s", what, describe_running_thread().c_str());
}

} // namespace

Block *start_block(const Kernel &kernel, PriorKernel &prior, uint3 index) {
    Block &fresh = *idle_block();
    dim3 shape = kernel.block;
    fresh.kernel = &kernel;
    fresh.prior = &prior;
    fresh.index = index;
    fresh.size = shape.x * shape.y * shape.z;
    fresh.returned = 0;
    fresh.order_setting = machine().order;
    fresh.warp_order.renew(fresh.order_setting);
    fresh.lane_order.renew(fresh.order_setting);
    while (fresh.fibers < fresh.size)
        add_fiber(fresh);
    Thread *next = fresh.threads;
    for (unsigned z = 0; z < shape.z; z++)
        for (unsigned y = 0; y < shape.y; y++)
            for (unsigned x = 0; x < shape.x; x++)
                next++->index = {x, y, z};
    for (unsigned first = 0; first < fresh.size; first += LANES) {
        Warp &warp = fresh.warps[first / LANES];
        warp.present = fresh.size - first >= LANES ? ~0U : (1U << (fresh.size - first)) - 1;
        warp.yielded = warp.present;
    }
    fresh.shared.open(kernel.dynamic_shared_bytes, kernel.shared_limit);
    return &fresh;
}

bool run_block(Block *chosen) {
    block = chosen;
    gridDim = block->kernel->grid;
    blockDim = block->kernel->block;
    blockIdx = block->index;
    for (unsigned warp = 0; warp * LANES < block->size; warp++)
        wake(warp, std::exchange(block->warps[warp].yielded, 0));
    unsigned before = block->barriers_passed + block->returned;

    host.adopt_thread();
    WITH_TSAN(__tsan_release(&block->start_edge));
    run_next(host);
    WITH_TSAN(__tsan_acquire(&block->end_edge));

    if (block->barriers_passed + block->returned != before)
        note_movement();
    bool yielded = false;
    for (unsigned warp = 0; warp * LANES < block->size; warp++)
        yielded |= block->warps[warp].yielded != 0;
    if (!yielded) {
        if (block->returned < block->size)
            report_divergence();
        block->shared.close();
        block->kernel = nullptr;
    }
    block = nullptr;
    return !yielded;
}

Text describe_running_thread() {
    Dl_info code = {};
    if (!block || !dladdr(block->kernel->code, &code))
        return {};
    return format(
        " (block %u,%u,%u, thread %u,%u,%u of the kernel at `addr2line -Cfe %s %#tx`)", blockIdx.x,
        blockIdx.y, blockIdx.z, thread->index.x, thread->index.y, thread->index.z, code.dli_fname,
        static_cast<const char *>(block->kernel->code) - static_cast<const char *>(code.dli_fbase));
}

int sync_block(bool vote, Site site) {
    if (block->at_barrier && site.line != block->barrier_site.line)
        die("divergent barrier: threads wait at %s:%d and %s:%d%s", site.file, site.line,
            block->barrier_site.file, block->barrier_site.line, describe_running_thread().c_str());
    thread->site = block->barrier_site = site;
    block->votes += vote;
    /* Barriers alternate between two edges. With one, ThreadSanitizer would also take the next
     * accesses of a thread that runs ahead as ordered. */
    WITH_TSAN(char *edge = &block->barrier_edges[block->barriers_passed % 2]);
    WITH_TSAN(__tsan_release(edge));
    if (++block->at_barrier == block->size) {
        block->at_barrier = 0;
        block->last_votes = std::exchange(block->votes, 0);
        block->barriers_passed++;
        wake_all();
    }
    run_next(thread->fiber);
    WITH_TSAN(__tsan_acquire(edge));
    return static_cast<int>(block->last_votes);
}

void meet(unsigned mask, WarpOperation *operation, void *record, Site site) {
    unsigned index = thread->number / LANES;
    Warp &warp = block->warps[index];
    mask &= warp.present;
    if (!(mask >> lane & 1))
        die("a lane is not in its own mask at %s:%d%s", site.file, site.line,
            describe_running_thread().c_str());
    thread->site = site;
    warp.places[lane] = uint64_t{mask} << 32 | site.line;
    warp.records[lane] = record;
    warp.meeting |= 1U << lane;
    if ((warp.meeting & mask) == mask) {
        check_meeting(warp, mask);
        if (mask != ~0U && operation != shuffle && operation != order_lanes)
            die("divergent warp: %s:%d needs all 32 lanes", site.file, site.line);
        operation(warp.records, mask);
        warp.meeting &= ~mask;
        block->lane_order.renew(block->order_setting);
        wake(index, mask);
    }
    run_next(thread->fiber);
}

void sync_warp(unsigned mask, Site site) {
    void *edge = thread;
    WITH_TSAN(__tsan_release(edge));
    meet(mask, order_lanes, edge, site);
    WITH_TSAN(__tsan_acquire(edge));
}

void yield() {
    block->warps[thread->number / LANES].yielded |= 1U << lane;
    run_next(thread->fiber);
}

void wait_for_prior_kernel(bool triggers_next) {
    block->prior->awaited = true;
    block->prior->triggered_next |= triggers_next;
    while (!block->prior->ended)
        yield();
    WITH_TSAN(__tsan_acquire(&block->start_edge));
}

void *static_shared(const void *key, size_t bytes) {
    return block->shared.static_array(key, bytes);
}

void *dynamic_shared() {
    return block->shared.dynamic_array();
}

void check_shared16(const void *pointer, const char *what) {
    check_aligned16(pointer, what);
    if (!block->shared.holds(pointer, COPY_BYTES))
        die("%s is outside shared memory%s", what, describe_running_thread().c_str());
}

void check_global16(const void *pointer, const char *what) {
    check_aligned16(pointer, what);
    if (pointer >= &block->shared && pointer < &block->shared + 1)
        die("%s is in shared memory%s", what, describe_running_thread().c_str());
}

/* The target is poisoned at once and filled at the wait: the earliest and latest that a GPU may. */
void start_async_copy(void *shared, const void *global) {
    static const uint64_t NOT_A_NUMBER[] = {UINT64_MAX, UINT64_MAX};
    check_shared16(shared, "a cp.async target");
    check_global16(global, "a cp.async source");
    write_copy(shared, NOT_A_NUMBER);
    thread->copies.push_back({shared, global, thread->committed_groups, {}});
    if (global)
        write_copy(thread->copies.back().bytes, global);
}

void commit_async_copies() {
    thread->committed_groups++;
}

void wait_for_async_copies(unsigned pending_groups) {
    std::vector<AsyncCopy> &copies = thread->copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && thread->committed_groups - copy->group > pending_groups;
         ++copy) {
        if (copy->from && memcmp(copy->from, copy->bytes, COPY_BYTES) != 0)
            die("a cp.async source changed before the wait%s", describe_running_thread().c_str());
        write_copy(copy->to, copy->bytes);
    }
    copies.erase(copies.begin(), copy);
}

} // namespace sim
