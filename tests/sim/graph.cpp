/* Stream capture and graphs. A graph replays its work in the order in which it was captured. */
#include "stream.h"

using namespace sim;

namespace {

struct Graph {
    std::vector<Work> work;
    int device;
    Mark last_launch;
};

Handles<cudaGraph_t, Graph> graphs("cudaStreamEndCapture", cudaErrorInvalidValue);
Handles<cudaGraphExec_t, Graph> executables("cudaGraphInstantiate", cudaErrorInvalidValue);

/* Takes every stream out of the capture. Returns whether all their work led back to its origin. */
bool dissolve(Capture &capture) {
    Frontier joined = capture.origin->frontier;
    bool all_joined = true;
    for (const StreamRef &stream : capture.streams) {
        all_joined &= joined[stream.get()] == stream->frontier[stream.get()];
        stream->frontier.clear();
        stream->capture.reset();
    }
    return all_joined;
}

cudaGraph_t end_capture(Stream &stream) {
    auto capture = stream.capture;
    require(capture != nullptr, cudaErrorIllegalState, "the stream is not capturing");
    require(capture->origin == &stream, cudaErrorStreamCaptureUnmatched,
            "the capture began in another stream");
    require(capture->mode == cudaStreamCaptureModeRelaxed ||
                capture->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread, "the capture began in another thread");
    bool all_joined = dissolve(*capture);
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated, nullptr);
    require(all_joined, cudaErrorStreamCaptureUnjoined, "a stream has not joined the first again");
    return graphs.add(std::make_shared<Graph>(Graph{std::move(capture->work), stream.device, {}}));
}

cudaError_t instantiate_call(const char *function, cudaGraphExec_t *executable, cudaGraph_t graph) {
    return cuda_call(function, [&] {
        synchronise_implicitly(function);
        *executable = executables.add(std::make_shared<Graph>(*graphs.get(graph)));
    });
}

} // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    return cuda_call(__func__, [&] {
        auto stream = get_stream(handle);
        require(!stream->is_default, cudaErrorStreamCaptureUnsupported,
                "the default stream cannot capture");
        require(!stream->capture, cudaErrorIllegalState, "the stream is already capturing");
        stream->capture = std::make_shared<Capture>(
            Capture{stream.get(), std::this_thread::get_id(), mode, {stream}, {}});
    });
}

/* When it fails, the capture still ends, and there is no graph. */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = nullptr;
    auto end = [&] { *graph = end_capture(*get_stream(stream)); };
    cudaError_t error = cuda_call(__func__, end, Call::RELEASES);
    if (error != cudaSuccess && *graph) {
        std::lock_guard lock(machine().mutex);
        graphs.remove(*graph);
        *graph = nullptr;
    }
    return error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long) {
    return instantiate_call(__func__, executable, graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long) {
    return instantiate_call(__func__, executable, graph);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
    return cuda_call(__func__, [&] {
        executables.get(executable);
        get_stream(stream);
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
    return cuda_call(__func__, [&] {
        auto graph = executables.get(executable);
        auto stream = get_stream(handle);
        if (stream->capture)
            require_in_capture(*stream->capture, false, cudaErrorStreamCaptureUnsupported,
                               "the stream is capturing");
        require(graph->device == stream->device, cudaErrorInvalidValue,
                "the graph was captured on another device");
        if (graph->last_launch.stream != stream)
            enqueue_wait(stream, graph->last_launch);
        for (const Work &work : graph->work)
            enqueue(stream, work.name, work.run, work.needs);
        graph->last_launch = end_of(stream);
        machine().trace.graph_launches++;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    auto destroy = [&] { graphs.remove(graph); };
    return cuda_call(__func__, destroy, Call::RELEASES);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    auto destroy = [&] { executables.remove(executable); };
    return cuda_call(__func__, destroy, Call::RELEASES);
}
