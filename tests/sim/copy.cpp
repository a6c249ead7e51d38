/* Copies and fills. Each returns as early as CUDA's rules allow, and takes effect as late as they
 * do. */
#include "allocation.h"
#include "stream.h"

#include <cstring>
#include <vector>

using namespace sim;

namespace {

enum class Space { PAGEABLE, PINNED, DEVICE };
enum class Timing { SYNCHRONOUS, ASYNCHRONOUS };

Space checked_space(const char *what, const void *pointer, size_t bytes) {
    require(pointer, cudaErrorInvalidValue, "a pointer is NULL");
    const Allocation *allocation = find_allocation(pointer);
    if (!allocation)
        return Space::PAGEABLE;
    check_range(what, pointer, bytes, HOST);
    return allocation->device == HOST ? Space::PINNED : Space::DEVICE;
}

cudaMemcpyKind kind_of(Space from, Space to) {
    if (from == Space::DEVICE)
        return to == Space::DEVICE ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
    return to == Space::DEVICE ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

/* Pageable memory is read or written before the call returns. */
void queue_copy(void *target, const void *source, size_t bytes, cudaMemcpyKind kind,
                const StreamRef &stream, Timing timing) {
    if (bytes == 0)
        return;
    Space from = checked_space("a copy's source", source, bytes);
    Space to = checked_space("a copy's target", target, bytes);
    require(kind == cudaMemcpyDefault || kind == kind_of(from, to), cudaErrorInvalidValue,
            "the direction does not match the pointers");
    const char *first = static_cast<const char *>(source);
    require(first + bytes <= target || static_cast<char *>(target) + bytes <= first,
            cudaErrorInvalidValue, "the source and the target overlap");
    if (stream->capture && (from == Space::PAGEABLE || to == Space::PAGEABLE))
        die("a captured copy uses pageable memory, which each replay would touch again");

    bool synchronous = timing == Timing::SYNCHRONOUS;
    if (synchronous && from == Space::PAGEABLE)
        finish_stream(stream);
    std::vector<char> pageable_copy(first, from == Space::PAGEABLE ? first + bytes : first);
    enqueue(stream, "a copy", [=] {
        Access access(HOST);
        memcpy(target, pageable_copy.empty() ? source : pageable_copy.data(), bytes);
        machine().trace.copies++;
        return Progress::DONE;
    });
    if (to == Space::PAGEABLE || (synchronous && (from == Space::PINNED || to == Space::PINNED)))
        finish_stream(stream);
}

void queue_fill(void *to, int value, size_t bytes, const StreamRef &stream) {
    if (bytes == 0)
        return;
    check_range("a fill's target", to, bytes, stream->device);
    enqueue(stream, "a fill", [=] {
        Access access(HOST);
        memset(to, value, bytes);
        machine().trace.copies++;
        return Progress::DONE;
    });
}

} // namespace

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    return cuda_call(__func__, [&] {
        queue_copy(to, from, bytes, kind, get_stream(nullptr), Timing::SYNCHRONOUS);
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cuda_call(__func__, [&] {
        queue_copy(to, from, bytes, kind, get_stream(stream), Timing::ASYNCHRONOUS);
    });
}

/* Despite its name, it does not wait. */
cudaError_t cudaMemset(void *to, int value, size_t bytes) {
    return cuda_call(__func__, [&] { queue_fill(to, value, bytes, get_stream(nullptr)); });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return cuda_call(__func__, [&] { queue_fill(to, value, bytes, get_stream(stream)); });
}
