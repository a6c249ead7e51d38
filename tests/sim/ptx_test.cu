/* Checks each wrapper in ptx.cuh against its contract, on the simulator or on a real GPU. The
 * numbers are small and whole, so every result but a power is exact. It needs no test library, so
 * that it runs wherever the product does. */
#include "gpu.cuh"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace {

constexpr int NO_GPU_STATUS = 77;

/* A lane's 16 bytes. */
struct alignas(16) Words {
    uint32_t word[4];
};

/* Pinned, so that the host and the kernels can both use it. */
struct Data {
    Words in[2][WARP_SIZE], out[2][WARP_SIZE];
    float sums[WARP_SIZE][4];
};

__global__ void stream_in(Data *data) {
    uint4 loaded = load_streaming16(&data->in[0][threadIdx.x]);
    data->out[0][threadIdx.x] = {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

/* It copies once the clock has moved on, and gives up if that takes too many naps. */
__global__ void copy_at_system_scope(Data *data) {
    constexpr int MOST_NAPS = 1000;
    constexpr unsigned NAP_NANOSECONDS = 10000;
    uint64_t start = clock_nanoseconds();
    for (int naps = 0; clock_nanoseconds() <= start; naps++) {
        if (naps == MOST_NAPS)
            return;
        __nanosleep(NAP_NANOSECONDS);
    }
    store_system16(&data->out[0][threadIdx.x], load_system16(&data->in[1][threadIdx.x]));
}

/* It lets the next kernel start long before it writes. */
__global__ void write_late(Data *data) {
    constexpr unsigned NAP_NANOSECONDS = 500000;
    await_prior_kernel(true);
    __nanosleep(NAP_NANOSECONDS);
    data->out[1][threadIdx.x] = data->in[1][threadIdx.x];
}

__global__ void read_after_waiting(Data *data) {
    await_prior_kernel(true);
    data->out[0][threadIdx.x] = data->out[1][threadIdx.x];
}

__global__ void raise_two(Data *data) {
    for (float &value : data->sums[threadIdx.x])
        value = fast_exp2(value);
}

__global__ void combine_words(Data *data) {
    const uint32_t *in = data->in[0][threadIdx.x].word;
    data->out[0][threadIdx.x] = {{and_or(in[0], in[1], in[2]), fma_bf16x2(in[0], in[1], in[2])}};
}

/* Two groups, of which the second is zeros in odd lanes. Each lane reads its mirror's copy. */
__global__ void copy_in(Data *data) {
    SHARED(Words, tiles, [2][WARP_SIZE]);
    unsigned lane = threadIdx.x;
    cp_async16(&tiles[0][lane], &data->in[0][lane], true);
    cp_async_commit();
    cp_async16(&tiles[1][lane], &data->in[1][lane], lane % 2 == 0);
    cp_async_commit();
    cp_async_wait<1>();
    __syncthreads();
    data->out[0][lane] = tiles[0][WARP_SIZE - 1 - lane];
    cp_async_wait<0>();
    __syncthreads();
    data->out[1][lane] = tiles[1][WARP_SIZE - 1 - lane];
}

__global__ void load_fragments(Data *data) {
    SHARED(Words, rows, [WARP_SIZE]);
    unsigned lane = threadIdx.x;
    rows[WARP_SIZE - 1 - lane] = data->in[0][WARP_SIZE - 1 - lane];
    __syncwarp();
    ldmatrix_x4(data->out[0][lane].word, &rows[lane]);
    ldmatrix_x4_trans(data->out[1][lane].word, &rows[lane]);
}

__global__ void multiply(Data *data) {
    unsigned lane = threadIdx.x;
    const uint32_t *b = data->in[1][lane].word;
    mma_bf16(data->sums[lane], data->in[0][lane].word, b[0], b[1]);
}

void must(cudaError_t error) {
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "ptx_test: %s\n", cudaGetErrorString(error));
    exit(EXIT_FAILURE);
}

void run(void (*kernel)(Data *), Data *data) {
    must(launch(kernel, 1, WARP_SIZE, 0, nullptr, data));
    must(cudaDeviceSynchronize());
}

/* Gives each 16-bit element of the input its own index. */
void number_elements(Data *data) {
    uint32_t next = 0;
    for (auto &tile : data->in)
        for (Words &row : tile)
            for (uint32_t &word : row.word) {
                word = next | (next + 1) << 16;
                next += 2;
            }
}

bool streaming_load_is_right(Data *data) {
    number_elements(data);
    run(stream_in, data);
    return memcmp(data->out[0], data->in[0], sizeof data->in[0]) == 0;
}

bool system_scope_is_right(Data *data) {
    number_elements(data);
    run(copy_at_system_scope, data);
    return memcmp(data->out[0], data->in[1], sizeof data->in[1]) == 0;
}

/* Before sm_90 this is two plain launches. */
bool early_launch_is_right(Data *data) {
    number_elements(data);
    memset(data->out, 0, sizeof data->out);
    cudaFuncAttributes compiled = {};
    must(cudaFuncGetAttributes(&compiled, read_after_waiting));
    must(launch(write_late, 1, WARP_SIZE, 0, nullptr, data));
    must(launch_with_pdl(compiled.ptxVersion >= PDL_PTX_VERSION, read_after_waiting, 1, WARP_SIZE,
                         0, nullptr, data));
    must(cudaDeviceSynchronize());
    return memcmp(data->out[0], data->in[1], sizeof data->in[1]) == 0;
}

bool exp2_is_right(Data *data) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const float powers[] = {-3.7F * static_cast<float>(lane), -130, -INFINITY, NAN};
        memcpy(data->sums[lane], powers, sizeof powers);
    }
    run(raise_two, data);
    bool right = true;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const float *got = data->sums[lane];
        auto wanted = static_cast<float>(exp2(double{-3.7F * static_cast<float>(lane)}));
        right &= got[0] >= nextafterf(nextafterf(wanted, 0), 0) &&
                 got[0] <= nextafterf(nextafterf(wanted, INFINITY), INFINITY);
        right &= got[1] == 0 && got[2] == 0 && isnan(got[3]);
    }
    return right;
}

bool cp_async_is_right(Data *data) {
    number_elements(data);
    run(copy_in, data);
    bool right = true;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (int i = 0, mirror = WARP_SIZE - 1 - lane; i < 4; i++) {
            right &= data->out[0][lane].word[i] == data->in[0][mirror].word[i];
            right &= data->out[1][lane].word[i] == (mirror % 2 ? 0 : data->in[1][mirror].word[i]);
        }
    return right;
}

bool ldmatrix_is_right(Data *data) {
    number_elements(data);
    run(load_fragments, data);
    bool right = true;
    for (uint32_t lane = 0; lane < WARP_SIZE; lane++)
        for (uint32_t i = 0, g = lane / 4, t = lane % 4 * 2; i < 4; i++) {
            uint32_t plain = i * 64 + g * 8 + t;
            uint32_t transposed = i * 64 + t * 8 + g;
            right &= data->out[0][lane].word[i] == (plain | (plain + 1) << 16);
            right &= data->out[1][lane].word[i] == (transposed | (transposed + 8) << 16);
        }
    return right;
}

int a_at(int row, int k) {
    return (row * 7 + k * k * 3 + row * k) % 23 - 11;
}

int b_at(int k, int column) {
    return (k * 5 + column * column + 2 * k * column) % 19 - 9;
}

uint32_t pack(int low, int high) {
    auto bits = [](int value) -> uint32_t {
        return __nv_bfloat16_raw(__float2bfloat16(static_cast<float>(value))).x;
    };
    return bits(low) | bits(high) << 16;
}

/* Lane 0 multiplies the subnormals 2^-127 and -2^-129 by 2^126, as the widening of codes does. */
bool bit_tricks_are_right(Data *data) {
    for (int lane = 1; lane < WARP_SIZE; lane++)
        data->in[0][lane] = {{pack(lane, -lane), pack(3, lane % 5), pack(-lane, 7)}};
    data->in[0][0] = {{0x80100040, 0x7E807E80, 0x80008000}};
    run(combine_words, data);
    bool right = true;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const uint32_t *in = data->in[0][lane].word;
        const uint32_t *out = data->out[0][lane].word;
        right &= out[0] == ((in[0] & in[1]) | in[2]);
        right &= out[1] == (lane ? pack(2 * lane, 7 - lane * (lane % 5)) : 0xBE003F00);
    }
    return right;
}

bool mma_is_right(Data *data) {
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (int i = 0, g = lane / 4, t = lane % 4 * 2; i < 4; i++) {
            int row = g + i % 2 * 8;
            int k = t + i / 2 * 8;
            data->in[0][lane].word[i] = pack(a_at(row, k), a_at(row, k + 1));
            data->in[1][lane].word[i / 2] = pack(b_at(k, g), b_at(k + 1, g));
            data->sums[lane][i] = static_cast<float>(lane * 4 + i);
        }
    run(multiply, data);
    bool right = true;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (int i = 0; i < 4; i++) {
            int sum = lane * 4 + i;
            for (int k = 0; k < 16; k++)
                sum += a_at(lane / 4 + i / 2 * 8, k) * b_at(k, lane % 4 * 2 + i % 2);
            right &= data->sums[lane][i] == static_cast<float>(sum);
        }
    return right;
}

bool report(const char *name, bool right) {
    printf("%s: %s\n", name, right ? "ok" : "WRONG");
    return right;
}

} // namespace

int main() {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
        puts("skipped: there is no GPU");
        return NO_GPU_STATUS;
    }
    Data *data = nullptr;
    must(cudaMallocHost(&data, sizeof *data));
    bool right = report("streaming load", streaming_load_is_right(data));
    right &= report("system scope and clock", system_scope_is_right(data));
    right &= report("early launch", early_launch_is_right(data));
    right &= report("exp2", exp2_is_right(data));
    right &= report("lop3 and BF16 fma", bit_tricks_are_right(data));
    right &= report("cp.async", cp_async_is_right(data));
    right &= report("ldmatrix", ldmatrix_is_right(data));
    right &= report("mma", mma_is_right(data));
    must(cudaFreeHost(data));
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
