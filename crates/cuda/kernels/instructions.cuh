// The instructions that C++ has no words for, and what stands in for them on older cards.

#pragma once

#include "common.cuh"

// The block's dynamic shared memory.
__device__ inline char* shared_memory() {
    extern __shared__ __align__(1024) char block_memory[];
    return block_memory;
}

__device__ inline unsigned shared_address(const void* pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
}

// Keeps the compiler from putting off the arithmetic of a global address until it is used.
// It is only for loads: the compiler stores a pack through such an address element by element.
template <class T> __device__ T* computed_now(T* address) {
    u64 global = __cvta_generic_to_global(address);
    asm volatile("" : "+l"(global));
    return static_cast<T*>(__cvta_global_to_generic(global));
}

// Starts a copy of 4, 8 or 16 bytes to shared memory, or of zeros if the source is not `present`.
// Then its address is not used. `IS_REUSED` keeps the source in the L1 cache. Turing copies at once.
template <int BYTES, bool IS_REUSED = false>
__device__ void start_copy(void* target, const void* source, bool present) {
#if __CUDA_ARCH__ >= 800
    const unsigned to = shared_address(target), size = present ? BYTES : 0;
    if constexpr (BYTES == 16 && !IS_REUSED) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(source),
                     "r"(size)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(source),
                     "n"(BYTES), "r"(size)
                     : "memory");
    }
#else
    using Words = Pack<unsigned, BYTES / 4>;
    *static_cast<Words*>(target) = present ? *static_cast<const Words*>(source) : Words{};
#endif
}

// Closes a group of the copies that this thread has started.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups of copies but the last `PENDING`.
template <int PENDING> __device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

__device__ inline void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Loads four matrices of 8 lines of 16 bytes as fragments. Lane `i` names line `i` of the 32.
template <bool IS_TRANSPOSED = false>
__device__ void load_matrices(unsigned (&to)[4], const void* line) {
    if constexpr (IS_TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(line))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(line))
                     : "memory");
    }
}

// A warp's `sums += a b`, where `a` is 16 lines of 32 bytes of `T`, and `b` is 8 such lines.
//
// A lane's sums are columns `2 * (lane % 4)` and the next, of line `lane / 4` and of the line 8 below.
template <class T>
__device__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    // Turing's instruction takes half the depth at once.
    for (int part = 0; part < 2; part++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part == 0 ? b0 : b1));
    }
#endif
}

#if __CUDA_ARCH__ >= 800
#define MULTIPLY_BYTES(type)                                                                       \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 "                                   \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
// Turing's instruction takes half the lines and half the depth at once.
#define MULTIPLY_BYTES(type)                                                                       \
    for (int part = 0; part < 4; part++)                                                           \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"     \
        : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])                                   \
        : "r"(a[part]), "r"(part < 2 ? b0 : b1))
#endif

// The same for bytes, of which those of `b` are signed. The sums wrap.
template <class T>
__device__ void multiply_add(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (T(-1) < T(1)) {
        MULTIPLY_BYTES("s8");
    } else {
        MULTIPLY_BYTES("u8");
    }
}

// Two `float16` in one word, the first in its low half.
__device__ inline unsigned pair_of(float first, float second) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return Half(first).bits | unsigned(Half(second).bits) << 16;
#endif
}

// These two are about as exact as `float16`, and one instruction each.
__device__ inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// Waits until every thread of the cluster has come this far, and orders no memory.
__device__ inline void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
#endif
}

// As `__syncthreads`, for a cluster of `blocks` blocks. Before Hopper that is one.
__device__ inline void synchronize_cluster(unsigned blocks) {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) {
        asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
        return;
    }
#endif
    __syncthreads();
}

// The same place in the shared memory of another block of the cluster.
template <class T> __device__ const T* in_block(const T* own, unsigned rank) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
#endif
    return own;
}

// Hopper's four warps multiply together, straight from shared memory.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WARPGROUPS = true;
#else
constexpr bool HAS_WARPGROUPS = false;
#endif

// Each thread calls it between its writes to shared memory and the barrier ahead of a warpgroup's
// product.
template <int = 0> __device__ void publish_to_warpgroups() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Describes lines of 128 bytes, in which piece `i` of line `j` lies at piece `i ^ j % 8`.
__device__ inline u64 describe_lines(const void* first) {
    constexpr u64 SWIZZLED = 1, EIGHT_LINES = 1024;
    return (shared_address(first) & 0x3ffff) >> 4 | 1 << 16 | EIGHT_LINES >> 4 << 32 |
           SWIZZLED << 62;
}

#define SUMS_8(at) "+f"(sums[at][0]), "+f"(sums[at][1]), "+f"(sums[at][2]), "+f"(sums[at][3])
#define SUMS_16(at) SUMS_8(at), SUMS_8(at + 1)
#define SUMS_32(at) SUMS_16(at), SUMS_16(at + 2)
#define SUMS_64(at) SUMS_32(at), SUMS_32(at + 4)
#define SUMS_128(at) SUMS_64(at), SUMS_64(at + 8)
#define PLACES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define PLACES_32 PLACES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PLACES_64                                                                                  \
    PLACES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_128                                                                                 \
    PLACES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"   \
              ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MULTIPLY_TOGETHER(width, factors)                                                          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {" PLACES_##width     \
                 "}, " factors ", 1, 1, 1, 0, 0;"                                                  \
                 : SUMS_##width(0)                                                                 \
                 : "l"(left), "l"(right))

// Starts a warpgroup's `sums += a b`, where `a` is 64 lines of 64 `float16` as `describe_lines` has
// them, and `b` is `8 * GROUPS` such lines. Each warp has 16 lines of sums, as in `multiply_add`.
template <int GROUPS>
__device__ void start_warpgroup_product(float (&sums)[GROUPS][4], const void* a, const void* b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int part = 0; part < 4; part++) {
        const u64 left = describe_lines(a) + 2 * part, right = describe_lines(b) + 2 * part;
        if constexpr (GROUPS == 2) MULTIPLY_TOGETHER(16, "%8, %9");
        else if constexpr (GROUPS == 4) MULTIPLY_TOGETHER(32, "%16, %17");
        else if constexpr (GROUPS == 8) MULTIPLY_TOGETHER(64, "%32, %33");
        else MULTIPLY_TOGETHER(128, "%64, %65");
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int GROUPS> __device__ void await_warpgroup_product(float (&sums)[GROUPS][4]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps the compiler from reading a sum ahead of the wait.
#pragma unroll
    for (int group = 0; group < GROUPS; group++) asm volatile("" : SUMS_8(group)::"memory");
}
