#include "stream.h"

#include <algorithm>

namespace sim {
namespace {

constexpr std::chrono::milliseconds NAP(2);

Handles<cudaStream_t, Stream> handles("cudaStreamCreate", cudaErrorInvalidResourceHandle);
std::vector<StreamRef> streams; /* a destroyed one stays until its work is done */
StreamRef default_streams[MAX_DEVICES];
uint64_t movements = 0;
bool has_other_processes = false;

StreamRef make_stream() {
    auto is_finished = [](const StreamRef &old) {
        return old.use_count() == 1 && old->queue.empty();
    };
    streams.erase(std::remove_if(streams.begin(), streams.end(), is_finished), streams.end());
    auto stream = std::make_shared<Stream>();
    stream->device = current_device;
    streams.push_back(stream);
    return stream;
}

bool is_passed(const Mark &mark) {
    return !mark.stream || mark.stream->completed >= mark.position;
}

/* Tries the first work in a stream. A lost device drops its work. */
Progress step(Stream &stream) {
    if (stream.running)
        return Progress::BLOCKED;
    Work &work = stream.queue.front();
    stream.running = true;
    Progress progress = machine().devices[stream.device].lost ? Progress::DONE : work.run();
    stream.running = false;
    if (progress == Progress::DONE) {
        stream.queued_collectives -= work.needs == Needs::RANKS;
        stream.queue.pop_front();
        stream.completed++;
        note_movement();
    }
    return progress;
}

Progress advance(const Mark &mark) {
    Progress progress = Progress::DONE;
    while (progress == Progress::DONE && !is_passed(mark))
        progress = step(*mark.stream);
    return progress;
}

/* Runs up to the mark, and as little of other streams as that takes. */
bool reach(const Mark &mark) {
    bool anything_may_help = false;
    for (;;) {
        uint64_t before = movements;
        Progress progress = advance(mark);
        if (progress == Progress::DONE)
            return true;
        bool widened = !anything_may_help && progress == Progress::SPINNING;
        for (const StreamRef &other : streams)
            if (other != mark.stream && !other->queue.empty() &&
                (anything_may_help || other->queued_collectives))
                widened |= step(*other) == Progress::SPINNING && !anything_may_help;
        anything_may_help |= widened;
        if (movements == before && !widened)
            return false;
    }
}

[[noreturn]] void report_deadlock(const char *what) {
    std::string state;
    for (const StreamRef &stream : streams)
        if (!stream->queue.empty())
            state +=
                format("; a stream of GPU %d is at %s", stream->device, stream->queue.front().name)
                    .c_str();
    die("deadlock: the host waits for %s%s", what, state.c_str());
}

/* Lets other threads run. Only time can show a deadlock: any of them may yet queue more work. It is
 * counted in sleeps, so that a process that was stopped or starved does not time out. */
void nap(const char *what) {
    thread_local uint64_t movements_seen = 0;
    thread_local int64_t idle_naps = 0;
    idle_naps = movements == movements_seen ? idle_naps + 1 : 0;
    movements_seen = movements;
    if (idle_naps > machine().patience / NAP && !machine().stalled_on_purpose)
        report_deadlock(what);
    std::unique_lock lock(machine().mutex, std::adopt_lock);
    machine().progress.wait_for(lock, NAP, [&] { return movements != movements_seen; });
    lock.release();
}

bool reach_and_tell(const Mark &mark) {
    uint64_t before = movements;
    bool reached = reach(mark);
    if (movements != before)
        machine().progress.notify_all();
    return reached;
}

/* It keeps the lock, and so this process's other threads out. */
bool reach_alone(const Mark &mark) {
    for (int64_t naps = 0; !reach_and_tell(mark); naps++) {
        if (!has_other_processes || naps > machine().patience / NAP)
            return false;
        std::this_thread::sleep_for(NAP);
    }
    return true;
}

void push(Stream &stream, Work work) {
    stream.queued_collectives += work.needs == Needs::RANKS;
    if (work.needs != Needs::NOTHING)
        stream.end_of_needs = stream.completed + stream.queue.size() + 1;
    stream.queue.push_back(std::move(work));
    note_movement();
}

Work waiting_for(const Mark &mark) {
    return {"a wait for another stream", [mark] { return advance(mark); }, Needs::NOTHING};
}

/* The default stream and the blocking streams of its device wait for each other. */
void order_with_default(const StreamRef &stream) {
    if (!stream->is_default && !stream->follows_default)
        return;
    for (const StreamRef &other : streams) {
        bool tied = stream->is_default ? other->follows_default : other->is_default;
        if (!tied || other->device != stream->device)
            continue;
        if (other->capture)
            require_in_capture(*other->capture, false, cudaErrorStreamCaptureImplicit,
                               "the default stream is used while a blocking stream captures");
        if (!other->queue.empty())
            push(*stream, waiting_for({other, other->completed + other->queue.size()}));
    }
}

void require_not_capturing(const Stream &stream) {
    if (stream.capture)
        require_in_capture(*stream.capture, false, cudaErrorStreamCaptureUnsupported,
                           "the stream is capturing");
}

cudaError_t create_call(const char *function, cudaStream_t *handle, unsigned flags) {
    return cuda_call(function, [&] {
        require(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue, "unknown flags");
        auto stream = make_stream();
        stream->follows_default = flags != cudaStreamNonBlocking;
        *handle = handles.add(stream);
    });
}

} // namespace

StreamRef get_stream(cudaStream_t handle) {
    if (handle && handle != cudaStreamLegacy)
        return handles.get(handle);
    StreamRef &stream = default_streams[current_device];
    if (!stream) {
        stream = make_stream();
        stream->is_default = true;
    }
    return stream;
}

Mark end_of(const StreamRef &stream) {
    order_with_default(stream);
    return {stream, stream->completed + stream->queue.size()};
}

void enqueue(const StreamRef &stream, const char *name, std::function<Progress()> run,
             Needs needs) {
    Work work = {name, std::move(run), needs};
    if (stream->capture) {
        require(!stream->capture->invalidated, cudaErrorStreamCaptureInvalidated, nullptr);
        stream->capture->work.push_back(std::move(work));
        stream->frontier[stream.get()]++;
        return;
    }
    order_with_default(stream);
    push(*stream, std::move(work));
}

void enqueue_wait(const StreamRef &stream, const Mark &mark) {
    if (!is_passed(mark))
        push(*stream, waiting_for(mark));
}

void note_movement() {
    movements++;
}

void wait_until(const std::function<bool()> &ready, const char *what) {
    while (!ready())
        nap(what);
}

void finish(const Mark &mark) {
    machine().trace.host_waits++;
    wait_until([&] { return reach_and_tell(mark); }, "a stream");
}

void finish_stream(const StreamRef &stream) {
    require_not_capturing(*stream);
    require_no_capture();
    finish(end_of(stream));
}

void finish_device(int device) {
    std::vector<Mark> marks;
    for (const StreamRef &stream : streams)
        if (stream->device == device)
            marks.push_back({stream, stream->completed + stream->queue.size()});
    machine().trace.host_waits++;
    for (const Mark &mark : marks)
        wait_until([&] { return reach_and_tell(mark); }, "a device");
}

/* It runs no more than it must, so that other bugs still show. After an injected fault, a real call
 * would block, which sim_block_call stands for. */
void synchronise_implicitly(const char *cause) {
    const Machine &state = machine();
    auto is_lost = [](const Device &device) { return device.lost; };
    for (const StreamRef &stream : streams)
        if (stream->device == current_device && !reach_alone({stream, stream->end_of_needs}) &&
            !state.stalled_on_purpose &&
            std::none_of(std::begin(state.devices), std::end(state.devices), is_lost))
            die("deadlock: %s waits for GPU %d, where %s waits for work that is not yet launched",
                cause, current_device, stream->queue.front().name);
}

void expect_other_processes() {
    has_other_processes = true;
}

bool poll(const Mark &mark) {
    if (!reach_and_tell(mark)) {
        nap("a stream, by polling");
        if (!reach_and_tell(mark))
            return false;
    }
    machine().trace.host_waits++;
    return true;
}

void require_in_capture(Capture &capture, bool condition, cudaError_t status, const char *reason) {
    capture.invalidated |= !condition;
    require(condition, status, reason);
}

void invalidate_captures(int device) {
    for (const StreamRef &stream : streams)
        if (stream->device == device && stream->capture)
            stream->capture->invalidated = true;
}

void require_no_capture() {
    for (const StreamRef &stream : streams) {
        Capture *capture = stream->capture.get();
        if (!capture || capture->mode == cudaStreamCaptureModeRelaxed)
            continue;
        bool allowed = capture->mode == cudaStreamCaptureModeThreadLocal &&
                       capture->thread != std::this_thread::get_id();
        require_in_capture(*capture, allowed, cudaErrorStreamCaptureUnsupported,
                           "not allowed during a capture");
    }
}

} // namespace sim

using namespace sim;

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return create_call(__func__, stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return create_call(__func__, stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    auto destroy = [&] {
        require_not_capturing(*handles.get(stream));
        handles.remove(stream);
    };
    return cuda_call(__func__, destroy, Call::RELEASES);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return cuda_call(__func__, [&] { finish_stream(get_stream(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    return cuda_call(__func__, [&] {
        auto stream = get_stream(handle);
        require_not_capturing(*stream);
        require_no_capture();
        require(poll(end_of(stream)), cudaErrorNotReady, nullptr);
    });
}

cudaError_t cudaDeviceSynchronize() {
    return cuda_call(__func__, [] {
        for (const StreamRef &stream : streams)
            if (stream->device == current_device)
                require_not_capturing(*stream);
        require_no_capture();
        finish_device(current_device);
    });
}
