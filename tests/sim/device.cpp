/* The CUDA calls that choose and describe devices, and name errors. */
#include "machine.h"

#include <cstdio>

using namespace sim;

namespace {

cudaDeviceProp properties_of(int device) {
    require_device(device);
    cudaDeviceProp properties = {};
    snprintf(properties.name, sizeof properties.name, "Simulated GPU");
    properties.major = 8;
    properties.minor = 6;
    properties.pciBusID = device + 1;
    return properties;
}

bool can_reach(int device, int peer) {
    require_device(device);
    require_device(peer);
    return machine().peer_access && device != peer;
}

/* The clocks, in kilohertz, are made up: the simulator has no speed. */
const std::map<cudaDeviceAttr, int> ATTRIBUTES = {
    {cudaDevAttrMultiProcessorCount, MULTIPROCESSORS},
    {cudaDevAttrClockRate, 1000000},
    {cudaDevAttrMemoryClockRate, 5000000},
    {cudaDevAttrGlobalMemoryBusWidth, 128},
};

const std::map<cudaError_t, const char *> ERROR_TEXTS = {
    {cudaSuccess, "no error"},
    {cudaErrorInvalidValue, "invalid argument"},
    {cudaErrorMemoryAllocation, "out of memory"},
    {cudaErrorInvalidConfiguration, "invalid configuration argument"},
    {cudaErrorNoDevice, "no CUDA-capable device is detected"},
    {cudaErrorInvalidDevice, "invalid device ordinal"},
    {cudaErrorInvalidResourceHandle, "invalid resource handle"},
    {cudaErrorIllegalState, "not allowed in the present state"},
    {cudaErrorNotReady, "device not ready"},
    {cudaErrorLaunchFailure, "unspecified launch failure"},
    {cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"},
    {cudaErrorStreamCaptureUnsupported, "not permitted when stream is capturing"},
    {cudaErrorStreamCaptureInvalidated, "a previous error spoiled the capture"},
    {cudaErrorStreamCaptureMerge, "two captures would merge"},
    {cudaErrorStreamCaptureUnmatched, "the capture began in another stream"},
    {cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"},
    {cudaErrorStreamCaptureIsolation, "dependency on uncaptured work"},
    {cudaErrorStreamCaptureImplicit, "the default stream would depend on a capture"},
    {cudaErrorStreamCaptureWrongThread, "the capture began in another thread"},
    {cudaErrorCapturedEvent, "the event was recorded in a capture"},
};

} // namespace

const char *cudaGetErrorString(cudaError_t error) {
    return ERROR_TEXTS.count(error) ? ERROR_TEXTS.at(error) : "unknown error";
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    return cuda_call(__func__, [&] { *count = machine().device_count; });
}

cudaError_t cudaGetDevice(int *device) {
    return cuda_call(__func__, [&] { *device = current_device; });
}

/* It always takes effect, so that a clean-up which ignores errors acts on the right device. */
cudaError_t cudaSetDevice(int device) {
    auto choose = [&] {
        require_device(device);
        current_device = device;
    };
    return cuda_call(__func__, choose, Call::RELEASES);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    return cuda_call(__func__, [&] { *properties = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    return cuda_call(__func__, [&] {
        require_device(device);
        if (!ATTRIBUTES.count(attribute))
            die("cudaDeviceGetAttribute: attribute %d is not simulated", attribute);
        *value = ATTRIBUTES.at(attribute);
    });
}

/* GPUs with peer access are as if joined by NVLink. */
cudaError_t cudaDeviceGetP2PAttribute(int *value, cudaDeviceP2PAttr attribute, int device,
                                      int peer) {
    return cuda_call(__func__, [&] {
        require(device != peer, cudaErrorInvalidDevice, "a device is not its own peer");
        if (attribute != cudaDevP2PAttrNativeAtomicSupported)
            die("cudaDeviceGetP2PAttribute: attribute %d is not simulated", attribute);
        *value = can_reach(device, peer);
    });
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return cuda_call(__func__, [&] { *can = can_reach(device, peer); });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    return cuda_call(__func__, [&] {
        unsigned &peers = machine().devices[current_device].peers;
        require(flags == 0, cudaErrorInvalidValue, "the flags must be 0");
        require(peer != current_device, cudaErrorInvalidDevice, "a device is not its own peer");
        require(can_reach(current_device, peer), cudaErrorInvalidDevice, nullptr);
        require(!(peers >> peer & 1), cudaErrorPeerAccessAlreadyEnabled, nullptr);
        peers |= 1U << peer;
    });
}
