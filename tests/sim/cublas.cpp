/* cuBLAS: handles, and cublasGemmEx with float32 sums. Matrices are column-major. */
#include "allocation.h"
#include "elements.h"
#include "stream.h"

#include <algorithm>
#include <array>
#include <cublas_v2.h>

using namespace sim;

namespace {

constexpr int VECTOR = 8;
constexpr int TILE = 4; /* columns of C computed at once */
constexpr size_t WORKSPACE_ALIGNMENT = 256;
using Floats = float __attribute__((vector_size(VECTOR * sizeof(float)), aligned(sizeof(float))));

struct Context {
    int device;
    cudaStream_t stream;
    void *workspace;
    std::set<std::array<int, 3>> shapes; /* any new one may need another kernel */
    bool keeps_partial_sums = false;     /* in float32, whatever C's type */
};

Handles<cublasHandle_t, Context> contexts("cublasCreate", CUBLAS_STATUS_NOT_INITIALIZED);

size_t size_of(cudaDataType type) {
    return type == CUDA_R_32F ? sizeof(float) : sizeof(uint16_t);
}

/* Lines of elements: the rows of op(A), or the columns of op(B) or C. */
struct Lines {
    const void *data;
    cudaDataType type;
    int count, length, leading;
    bool contiguous; /* or else `leading` is between a line's elements, and not between lines */

    void check(const char *what, int device) const {
        int inner = contiguous ? length : count;
        size_t outer = contiguous ? count : length;
        require(leading >= std::max(inner, 1), CUBLAS_STATUS_INVALID_VALUE,
                "a leading dimension is too small");
        require(reinterpret_cast<uintptr_t>(data) % size_of(type) == 0, CUBLAS_STATUS_INVALID_VALUE,
                "a matrix is not aligned to its elements");
        if (inner && outer)
            check_range(what, data, ((outer - 1) * leading + inner) * size_of(type), device);
    }
};

VECTORISED void widen(float *out, const Lines &lines, size_t line) {
    size_t first = lines.contiguous ? line * lines.leading : line;
    size_t step = lines.contiguous ? 1 : lines.leading;
    const auto *floats = static_cast<const float *>(lines.data);
    const auto *halves = static_cast<const uint16_t *>(lines.data);
    size_t length = lines.length;
    if (lines.type == CUDA_R_32F)
        for (size_t i = 0; i < length; i++)
            out[i] = floats[first + i * step];
    else if (lines.type == CUDA_R_16BF)
        for (size_t i = 0; i < length; i++)
            out[i] = from_bf16(halves[first + i * step]);
    else
        for (size_t i = 0; i < length; i++)
            out[i] = from_f16(halves[first + i * step]);
}

/* out[i] is `row` times column i. Each is `depth` long, and there are whole tiles of columns. */
VECTORISED void multiply_row(float *out, const float *row, const float *columns, size_t count,
                             size_t depth) {
    for (size_t first = 0; first < count; first += TILE) {
        Floats sums[TILE] = {};
        for (size_t k = 0; k < depth; k += VECTOR)
            for (size_t i = 0; i < TILE; i++)
                sums[i] += *reinterpret_cast<const Floats *>(row + k) *
                           *reinterpret_cast<const Floats *>(columns + (first + i) * depth + k);
        for (size_t i = 0; i < TILE; i++) {
            Floats sum = sums[i];
            out[first + i] =
                ((sum[0] + sum[4]) + (sum[1] + sum[5])) + ((sum[2] + sum[6]) + (sum[3] + sum[7]));
        }
    }
}

struct Gemm {
    Lines a, b, c;
    float alpha, beta;
    int device;
    void *workspace;

    template <class Element> void store_row_as(size_t row, const float *sums) const {
        Element *out = static_cast<Element *>(const_cast<void *>(c.data)) + row;
        for (int column = 0; column < c.count; column++, out += c.leading)
            *out = alpha * sums[column] + (beta == 0 ? 0 : beta * static_cast<float>(*out));
    }

    void store_row(size_t row, const float *sums) const {
        if (c.type == CUDA_R_32F)
            store_row_as<float>(row, sums);
        else if (c.type == CUDA_R_16BF)
            store_row_as<__nv_bfloat16>(row, sums);
        else
            store_row_as<__half>(row, sums);
    }

    Progress operator()() const {
        Access access(device);
        size_t depth = (static_cast<size_t>(a.length) + VECTOR - 1) / VECTOR * VECTOR;
        std::vector<float> sums((static_cast<size_t>(b.count) + TILE - 1) / TILE * TILE);
        std::vector<float> columns(sums.size() * depth);
        std::vector<float> row(depth);
        for (int i = 0; i < b.count; i++)
            widen(columns.data() + i * depth, b, i);
        for (int i = 0; i < a.count; i++) {
            widen(row.data(), a, i);
            multiply_row(sums.data(), row.data(), columns.data(), sums.size(), depth);
            store_row(i, sums.data());
        }
        if (workspace)
            memset(workspace, -1, WORKSPACE_ALIGNMENT);
        machine().trace.gemms++;
        return Progress::DONE;
    }
};

void check_types(const Context &context, const Gemm &gemm, cublasComputeType_t compute) {
    cudaDataType input = gemm.a.type;
    if (compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_PEDANTIC)
        die("cublasGemmEx: only CUBLAS_COMPUTE_32F is simulated");
    require((input == CUDA_R_32F || input == CUDA_R_16BF || input == CUDA_R_16F) &&
                gemm.b.type == input && (gemm.c.type == input || gemm.c.type == CUDA_R_32F),
            CUBLAS_STATUS_NOT_SUPPORTED, "A and B need one type, and C that type or float32");
    if (gemm.c.type != CUDA_R_32F && !context.keeps_partial_sums)
        die("cublasGemmEx: partial sums may be rounded to C's type; make it float32, or forbid "
            "that with cublasSetMathMode");
}

float read_scalar(const void *scalar) {
    require(scalar, CUBLAS_STATUS_INVALID_VALUE, "alpha or beta is NULL");
    return *static_cast<const float *>(scalar);
}

void queue_gemm(Context &context, const Gemm &gemm) {
    require(gemm.a.count >= 0 && gemm.b.count >= 0 && gemm.a.length >= 0,
            CUBLAS_STATUS_INVALID_VALUE, "a size is negative");
    require(context.device == current_device, CUBLAS_STATUS_EXECUTION_FAILED,
            "the handle is not of the current device");
    gemm.a.check("cublasGemmEx's A", context.device);
    gemm.b.check("cublasGemmEx's B", context.device);
    gemm.c.check("cublasGemmEx's C", context.device);
    if (context.shapes.insert({gemm.a.count, gemm.b.count, gemm.a.length}).second)
        synchronise_implicitly("cuBLAS, loading a kernel for a new shape,");
    try {
        auto stream = get_stream(context.stream);
        require(stream->device == context.device, 0, "the stream is on another device");
        if (stream->capture && !context.workspace)
            die("cublasGemmEx: captured with no workspace, it may allocate inside the graph; "
                "cublasSetStream resets the workspace");
        enqueue(stream, "cublasGemmEx", gemm);
    } catch (const Refusal &refusal) {
        throw Refusal{CUBLAS_STATUS_EXECUTION_FAILED, refusal.reason};
    }
}

template <class Body>
cublasStatus_t cublas_call(const char *function, const Body &body, Call kind = Call::ORDINARY) {
    return static_cast<cublasStatus_t>(enter(function, CUBLAS_STATUS_EXECUTION_FAILED, kind, body));
}

} // namespace

const char *cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "an allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
        return "a parameter is invalid";
    case CUBLAS_STATUS_EXECUTION_FAILED:
        return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
        return "the operation is not supported";
    default:
        return "an internal operation failed";
    }
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    return cublas_call("cublasCreate", [&] {
        require(machine().device_count > 0, CUBLAS_STATUS_NOT_INITIALIZED, nullptr);
        synchronise_implicitly("cublasCreate");
        *handle = contexts.add(std::make_shared<Context>(Context{current_device, {}, {}, {}}));
    });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    auto destroy = [&] {
        int device = contexts.remove(handle)->device;
        invalidate_captures(device);
        finish_device(device);
    };
    return cublas_call("cublasDestroy", destroy, Call::RELEASES);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return cublas_call("cublasSetStream", [&] {
        auto context = contexts.get(handle);
        context->stream = stream;
        context->workspace = nullptr;
    });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    return cublas_call("cublasSetMathMode", [&] {
        if (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
            die("cublasSetMathMode: mode %d is not simulated", mode);
        contexts.get(handle)->keeps_partial_sums = mode != CUBLAS_DEFAULT_MATH;
    });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    return cublas_call("cublasSetWorkspace", [&] {
        auto context = contexts.get(handle);
        require(reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT == 0,
                CUBLAS_STATUS_INVALID_VALUE, "the workspace is not 256-byte aligned");
        if (bytes)
            check_range("cuBLAS's workspace", workspace, bytes, context->device);
        context->workspace = bytes >= WORKSPACE_ALIGNMENT ? workspace : nullptr;
    });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int a_leading, const void *b,
                            cudaDataType b_type, int b_leading, const void *beta, void *c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute,
                            cublasGemmAlgo_t) {
    return cublas_call(__func__, [&] {
        auto context = contexts.get(handle);
        require(a_operation <= CUBLAS_OP_C && b_operation <= CUBLAS_OP_C,
                CUBLAS_STATUS_INVALID_VALUE, "an operation is unknown");
        Gemm gemm = {{a, a_type, m, k, a_leading, a_operation != CUBLAS_OP_N},
                     {b, b_type, n, k, b_leading, b_operation == CUBLAS_OP_N},
                     {c, c_type, n, m, c_leading, true},
                     read_scalar(alpha),
                     read_scalar(beta),
                     context->device,
                     context->workspace};
        check_types(*context, gemm, compute);
        queue_gemm(*context, gemm);
    });
}
