/* All inline PTX, for sm_80 and later. Kernels get it through gpu.cuh.
 *
 * Each wrapper has a host twin in tests/sim/ptx_twins.h, and a check in tests/sim/ptx_test.cu.
 * In the layouts below, g is lane / 4, t is lane % 4 * 2, and a register holds two 16-bit
 * elements, the first in its low half. */
#pragma once

#ifndef __CUDACC__
#include "ptx_twins.h"
#else

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Reads 16 aligned bytes, without keeping them in L1. It is not a `.nc` load, because ptxas moves
 * those below await_prior_kernel, which would undo the prefetch of weights. */
__device__ __forceinline__ uint4 load_streaming16(const void *global) {
    uint4 value;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(global));
    return value;
}

/* These reach 16 aligned bytes that other GPUs and the host may be using. Each of the four words is
 * a relaxed atomic access at system scope, but they need not take effect together. */
__device__ __forceinline__ uint4 load_system16(const void *global) {
    uint4 value;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(global)
                 : "memory");
    return value;
}

__device__ __forceinline__ void store_system16(void *global, uint4 value) {
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1,%2,%3,%4};"
                 :
                 : "l"(global), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

/* A clock that may tick as seldom as once a microsecond. */
__device__ __forceinline__ uint64_t clock_nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* In a kernel that was launched early, waits until the one before has ended and its writes can be
 * read. In any other kernel the wait ends at once. With `pdl`, it then lets the next kernel start
 * early. Without, no kernel can overlap this one, not even one of cuBLAS's that asks to. */
__device__ __forceinline__ void await_prior_kernel([[maybe_unused]] bool pdl) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (pdl)
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* 2^x, within 2 units in the last place of the nearest float. A subnormal result is zero. */
__device__ __forceinline__ float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* (value & mask) | bits, in one instruction. Given two constants, the compiler makes two. */
__device__ __forceinline__ uint32_t and_or(uint32_t value, uint32_t mask, uint32_t bits) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
    return result;
}

/* a b + c in each half, rounded to the nearest BF16. Subnormals count as they are. */
__device__ __forceinline__ uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* Starts a copy of 16 aligned bytes, which must not change until it has been waited for. Unless
 * `valid`, it writes zeros and reads nothing. */
__device__ __forceinline__ void cp_async16(void *shared, const void *global, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0)
                 : "memory");
}

/* Closes a group: the copies that this thread has started since its last commit. */
__device__ __forceinline__ void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups but the newest PENDING. Other threads need a barrier
 * after it to see the bytes. */
template <int PENDING> __device__ __forceinline__ void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

/* The whole warp loads four 8x8 matrices of 16-bit elements. Lane 8 * i + r names row r of
 * matrix i: 16 aligned bytes of shared memory. fragment[i] gets matrix i's [g][t] and [g][t+1]. */
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&fragment)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The same, but fragment[i] gets matrix i's [t][g] and [t+1][g]. */
__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&fragment)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The whole warp adds A[16][16] times B[16][8] to C[16][8].
 *     a       pairs along a row, from A[g][t], A[g+8][t], A[g][t+8] and A[g+8][t+8]
 *     b0, b1  pairs down a column, from B[t][g] and B[t+8][g]
 *     c       C[g][t], C[g][t+1], C[g+8][t] and C[g+8][t+1] */
__device__ __forceinline__ void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                         uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
