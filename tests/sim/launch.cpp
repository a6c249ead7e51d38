/* Kernel launches: their limits, and the order of their blocks. */
#include "allocation.h"
#include "block.h"
#include "corruption.h"
#include "intrinsics.h"
#include "stream.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <utility>

namespace sim {
namespace {

/* How many of a kernel's blocks may wait at once. More must not depend on starting. */
constexpr size_t MAX_RESIDENT_BLOCKS = MULTIPROCESSORS;
/* How many blocks of an early launch run up to their wait before the kernel ahead starts. */
constexpr size_t EARLY_BLOCKS = 1;
constexpr int PTX_VERSION = 90; /* the first that has early launches */

std::set<const void *> spinning_kernels;

/* One run of a kernel. It visits each block once, by a stride that is coprime to their number. */
class Grid {
  public:
    Grid(const StreamRef &launched_on, std::shared_ptr<const Kernel> launched,
         std::initializer_list<Argument> arguments)
        : stream(launched_on), kernel(std::move(launched)),
          corruption(*kernel, launched_on->capture != nullptr, arguments) {}

    Progress operator()() {
        Access access(kernel->device);
        if (!std::exchange(prior.ended, true)) {
            corruption.before_run();
            start_next_kernel_early();
        }
        run_blocks(MAX_RESIDENT_BLOCKS);
        if (!resident.empty()) {
            spinning_kernels.insert(kernel->code);
            return Progress::SPINNING;
        }
        if (kernel->early && !prior.awaited)
            die("a kernel was launched early, and ended without await_prior_kernel");
        corruption.after_run();
        machine().trace.kernels++;
        machine().trace.pdl_triggers += prior.triggered_next;
        return Progress::DONE;
    }

  private:
    void run_blocks(size_t most_resident) {
        if (count == 0)
            choose_order();
        resident.erase(std::remove_if(resident.begin(), resident.end(), run_block), resident.end());
        for (; started < count && resident.size() < most_resident; started++) {
            Block *block = start_block(*kernel, prior, take_index());
            if (!run_block(block))
                resident.push_back(block);
        }
    }

    /* A graph may be running on another stream than it was captured on. */
    void start_next_kernel_early() {
        StreamRef own = stream.lock();
        if (!own || own->queue.size() < 2 || own->queue[0].run.target<Grid>() != this)
            return;
        Grid *follower = own->queue[1].run.target<Grid>();
        if (follower && follower->kernel->early)
            follower->run_blocks(EARLY_BLOCKS);
    }

    void choose_order() {
        count = uint64_t{kernel->grid.x} * kernel->grid.y * kernel->grid.z;
        if (machine().order == SIM_REVERSE)
            next = stride = count - 1;
        if (machine().order < SIM_FIRST_SEED)
            return;
        next = next_random() % count;
        stride = next_random() % count;
        while (std::gcd(stride, count) != 1)
            stride++;
    }

    uint3 take_index() {
        dim3 shape = kernel->grid;
        uint64_t taken = next;
        next = (next + stride) % count;
        return {static_cast<unsigned>(taken % shape.x),
                static_cast<unsigned>(taken / shape.x % shape.y),
                static_cast<unsigned>(taken / shape.x / shape.y)};
    }

    std::weak_ptr<Stream> stream;
    std::shared_ptr<const Kernel> kernel;
    Corruption corruption;
    PriorKernel prior;
    uint64_t count = 0, started = 0, next = 0, stride = 1;
    std::vector<Block *> resident;
};

/* Reads back __launch_bounds__. Up to three more NOPs may be the compiler's own alignment. */
int max_threads_of(const void *kernel) {
    constexpr unsigned char NOP = 0x90;
    const auto *code = static_cast<const unsigned char *>(kernel);
    int nops = 0;
    while (code[-1 - nops] == NOP)
        nops++;
    int warps = nops * THREADS_PER_NOP / LANES;
    return warps ? std::min(warps * LANES, MAX_BLOCK_THREADS) : THREADS_WITHOUT_BOUNDS;
}

/* Each device loads a kernel at its first use. */
void load(const void *kernel) {
    if (machine().devices[current_device].loaded_kernels.insert(kernel).second)
        synchronise_implicitly("loading a kernel");
}

size_t dynamic_shared_limit(const void *kernel) {
    const auto &limits = machine().devices[current_device].dynamic_shared_limits;
    return limits.count(kernel) ? limits.at(kernel) : DEFAULT_SHARED_BYTES;
}

bool is_early(const cudaLaunchConfig_t &config) {
    return std::any_of(config.attrs, config.attrs + config.numAttrs, [](const auto &attribute) {
        return attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
               attribute.val.programmaticStreamSerializationAllowed;
    });
}

void check_shape(const cudaLaunchConfig_t &config, const void *kernel) {
    dim3 grid = config.gridDim;
    dim3 block = config.blockDim;
    uint64_t threads = uint64_t{block.x} * block.y * block.z;
    require(grid.x && grid.y && grid.z && threads, cudaErrorInvalidConfiguration,
            "the grid or the block is empty");
    require(grid.x <= INT_MAX && grid.y <= MAX_GRID_HEIGHT && grid.z <= MAX_GRID_HEIGHT,
            cudaErrorInvalidConfiguration, "the grid is too large");
    require(threads <= MAX_BLOCK_THREADS && block.z <= MAX_BLOCK_DEPTH,
            cudaErrorInvalidConfiguration, "the block is too large");
    require(static_cast<int>(threads) <= max_threads_of(kernel), cudaErrorInvalidValue,
            "the block is larger than the kernel's __launch_bounds__");
    require(config.dynamicSmemBytes <= dynamic_shared_limit(kernel), cudaErrorInvalidValue,
            "too much dynamic shared memory; cudaFuncSetAttribute raises it, for each device");
}

} // namespace

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, const void *kernel,
                         std::initializer_list<Argument> arguments, std::function<void()> body) {
    return cuda_call("cudaLaunchKernel", [&] {
        auto stream = get_stream(config.stream);
        require(stream->device == current_device, cudaErrorInvalidResourceHandle,
                "the stream is not on the current device");
        check_shape(config, kernel);
        load(kernel);
        for (const Argument &argument : arguments)
            if (argument.pointer && !find_allocation(argument.pointer))
                die("a kernel's argument is not device or pinned memory");
        bool opted_in = machine().devices[current_device].dynamic_shared_limits.count(kernel);
        size_t limit =
            opted_in ? config.dynamicSmemBytes + DEFAULT_SHARED_BYTES : DEFAULT_SHARED_BYTES;
        enqueue(
            stream, "a kernel",
            Grid(stream,
                 std::make_shared<Kernel>(Kernel{
                     std::move(body), kernel, current_device, config.gridDim, config.blockDim,
                     config.dynamicSmemBytes, std::min(limit, MAX_SHARED_BYTES), is_early(config)}),
                 arguments),
            spinning_kernels.count(kernel) ? Needs::KERNELS : Needs::NOTHING);
        machine().trace.launches++;
    });
}

} // namespace sim

using namespace sim;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *kernel) {
    return cuda_call(__func__, [&] {
        load(kernel);
        *attributes = {};
        attributes->ptxVersion = PTX_VERSION;
        attributes->maxThreadsPerBlock = max_threads_of(kernel);
        attributes->maxDynamicSharedSizeBytes = static_cast<int>(dynamic_shared_limit(kernel));
    });
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    return cuda_call(__func__, [&] {
        load(kernel);
        if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
            return;
        if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
            die("cudaFuncSetAttribute: attribute %d is not simulated", attribute);
        require(value >= 0 && static_cast<size_t>(value) <= MAX_SHARED_BYTES, cudaErrorInvalidValue,
                "more shared memory than the device has");
        machine().devices[current_device].dynamic_shared_limits[kernel] = value;
    });
}
