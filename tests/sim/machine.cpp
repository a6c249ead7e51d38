/* Settings, injected faults, the trace and the report at exit. */
#include "machine.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <unistd.h>

namespace sim {
namespace {

constexpr uint64_t DEFAULT_MEMORY_MIB = 4096;
constexpr uint64_t DEFAULT_PATIENCE_MS = 30000;
constexpr size_t MAX_MESSAGE = 4096;
constexpr int LEAK_STATUS = 70;

thread_local cudaError_t last_error = cudaSuccess;

uint64_t parse_number(const char *variable, const char *text) {
    char *end = nullptr;
    uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end || *text == '-')
        die("%s: \"%s\" is not a whole number", variable, text);
    return number;
}

uint64_t setting(const char *variable, uint64_t fallback) {
    const char *text = getenv(variable);
    return text ? parse_number(variable, text) : fallback;
}

/* The last size in the list is that of the remaining devices too. */
void read_memory_sizes(Device (&devices)[MAX_DEVICES]) {
    const char *text = getenv("INFER_SIM_MEMORY_MIB");
    std::istringstream sizes(text ? text : "");
    uint64_t mebibytes = DEFAULT_MEMORY_MIB;
    for (Device &device : devices) {
        if (std::string size; std::getline(sizes, size, ','))
            mebibytes = parse_number("INFER_SIM_MEMORY_MIB", size.c_str());
        device.total_bytes = mebibytes << 20;
    }
}

/* Reads [NAME:]N, and returns NAME. */
std::string read_fault(const char *variable, Countdown &countdown) {
    const char *text = getenv(variable);
    if (!text)
        return "";
    const char *colon = strchr(text, ':');
    countdown.left = parse_number(variable, colon ? colon + 1 : text);
    return {text, colon ? colon : text};
}

sim_collective_fault collective_fault_named(const std::string &name) {
    if (name == "corrupt")
        return SIM_CORRUPT;
    if (name == "error")
        return SIM_ERROR;
    if (name != "stall" && !name.empty())
        die("INFER_SIM_COLLECTIVE: \"%s\" is not stall, corrupt or error", name.c_str());
    return SIM_STALL;
}

void write_trace(const char *path) {
    sim_trace trace = sim_get_trace();
    FILE *file = fopen(path, "w");
    if (!file)
        die("INFER_SIM_TRACE: cannot write %s", path);
    const std::pair<const char *, uint64_t> counts[] = {
        {"calls", trace.calls},
        {"launches", trace.launches},
        {"graph_launches", trace.graph_launches},
        {"kernels", trace.kernels},
        {"pdl_triggers", trace.pdl_triggers},
        {"gemms", trace.gemms},
        {"collectives", trace.collectives},
        {"summed_bytes", trace.summed_bytes},
        {"gathered_bytes", trace.gathered_bytes},
        {"sent_bytes", trace.sent_bytes},
        {"copies", trace.copies},
        {"allocations", trace.allocations},
        {"host_waits", trace.host_waits},
        {"faults", trace.faults},
        {"live", trace.live},
    };
    const char *separator = "{";
    for (auto [name, count] : counts) {
        fprintf(file, "%s\"%s\": %" PRIu64, separator, name, count);
        separator = ", ";
    }
    fputs("}\n", file);
    fclose(file);
}

__attribute__((destructor)) void report_at_exit() {
    if (const char *path = getenv("INFER_SIM_TRACE"))
        write_trace(path);
    if (!setting("INFER_SIM_LEAKS", 1) || sim_get_trace().live == 0)
        return;
    machine().mutex.lock();
    for (const auto &[maker, count] : machine().live)
        if (count)
            fprintf(stderr, "sim: leak: %" PRIu64 " from %s\n", count, maker.c_str());
    fflush(nullptr);
    _exit(LEAK_STATUS);
}

} // namespace

Machine::Machine()
    : peer_access(setting("INFER_SIM_PEER_ACCESS", 1)),
      patience(setting("INFER_SIM_PATIENCE_MS", DEFAULT_PATIENCE_MS)),
      order(setting("INFER_SIM_ORDER", SIM_FIRST_SEED)), random_state(order) {
    uint64_t count = setting("INFER_SIM_GPUS", MAX_DEVICES);
    if (count > MAX_DEVICES)
        die("INFER_SIM_GPUS: at most %d", MAX_DEVICES);
    device_count = static_cast<int>(count);
    read_memory_sizes(devices);
    failure_blocks = getenv("INFER_SIM_BLOCK");
    failing_function =
        read_fault(failure_blocks ? "INFER_SIM_BLOCK" : "INFER_SIM_FAIL", failing_call);
    failure_is_sticky = setting("INFER_SIM_STICKY", 0);
    collective_fault =
        collective_fault_named(read_fault("INFER_SIM_COLLECTIVE", failing_collective));
    if (const char *name = getenv("INFER_SIM_CORRUPT"))
        kernel_fault = {name, nullptr, SIM_SIGN_BIT};
}

Machine &machine() {
    static Machine &instance = *new Machine; /* never destroyed: the report at exit reads it */
    return instance;
}

bool Countdown::fires() {
    if (left == 0 || --left > 0)
        return false;
    machine().trace.faults++;
    return true;
}

uint32_t next_random() {
    constexpr uint64_t MULTIPLIER = 6364136223846793005U; /* Knuth's */
    uint64_t &state = machine().random_state;
    state = state * MULTIPLIER + 1;
    return state >> 32;
}

uint32_t poison_word() {
    return machine().order % 2 ? 0x7F7F7F7FU : 0xFFFFFFFFU;
}

Text format(const char *pattern, ...) {
    Text text;
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text.characters, sizeof text.characters, pattern, arguments);
    va_end(arguments);
    return text;
}

void die(const char *pattern, ...) {
    char text[MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    fprintf(stderr, "sim: %s\n", text);
    abort();
}

void require_device(int device) {
    require(device >= 0 && device < machine().device_count, cudaErrorInvalidDevice, nullptr);
}

bool call_fails(const char *function) {
    Machine &state = machine();
    state.trace.calls++;
    bool counts = state.failing_function.empty() || state.failing_function == function;
    bool fails = counts && state.failing_call.fires();
    if (fails && state.failure_blocks) {
        fprintf(stderr, "sim: %s blocks\n", function);
        state.stalled_on_purpose = true;
        std::unique_lock lock(state.mutex, std::adopt_lock);
        state.progress.wait(lock, [&] { return !state.failure_blocks; });
        lock.release();
        return false;
    }
    bool &lost = state.devices[current_device].lost;
    lost |= fails && state.failure_is_sticky;
    return fails || lost;
}

void explain(const char *function, const Refusal &refusal) {
    if (refusal.reason)
        fprintf(stderr, "sim: %s: %s\n", function, refusal.reason);
}

cudaError_t remember(int status) {
    auto error = static_cast<cudaError_t>(status);
    if (error != cudaSuccess && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

} // namespace sim

using namespace sim;

cudaError_t cudaGetLastError() {
    std::lock_guard lock(machine().mutex);
    cudaError_t error =
        machine().devices[current_device].lost ? cudaErrorLaunchFailure : last_error;
    last_error = cudaSuccess;
    return error;
}

sim_trace sim_get_trace() {
    std::lock_guard lock(machine().mutex);
    sim_trace trace = machine().trace;
    for (const auto &[maker, count] : machine().live)
        trace.live += count;
    return trace;
}

void sim_set_order(unsigned order) {
    std::lock_guard lock(machine().mutex);
    machine().order = order;
    machine().random_state = order;
}

void sim_fail_call(const char *function, uint64_t nth, bool sticky) {
    std::lock_guard lock(machine().mutex);
    machine().failing_function = function ? function : "";
    machine().failing_call.left = nth;
    machine().failure_is_sticky = sticky;
}

void sim_block_call(const char *function, uint64_t nth) {
    std::lock_guard lock(machine().mutex);
    machine().failing_function = function ? function : "";
    machine().failing_call.left = nth;
    machine().failure_blocks = true;
}

void sim_fail_collective(sim_collective_fault fault, uint64_t nth) {
    std::lock_guard lock(machine().mutex);
    machine().collective_fault = fault;
    machine().failing_collective.left = nth;
}

void sim_clear_faults() {
    std::lock_guard lock(machine().mutex);
    machine().failing_call.left = 0;
    machine().failing_collective.left = 0;
    machine().kernel_fault = {};
    machine().stalled_on_purpose = false;
    machine().failure_blocks = false;
    machine().progress.notify_all();
    for (Device &device : machine().devices)
        device.lost = false;
    last_error = cudaSuccess;
}
