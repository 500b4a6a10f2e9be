// What every kernel shares: tensors, element types, faults and warp arithmetic.
//
// The grid's y index is the row of the batch, and x covers the work of one row. A kernel's one
// parameter is a struct, which the lowering fills in field by field.
#pragma once

#define KERNEL(name, Parameters)                                                                   \
    extern "C" __global__ void name(const __grid_constant__ Parameters p)

using i64 = long long;
using u64 = unsigned long long;

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

#define INFINITE __int_as_float(0x7f800000)

// Numbered as in ONNX.
enum Type : unsigned {
    F32 = 1,
    U8,
    I8,
    U16,
    I16,
    I32,
    I64,
    BOOL = 9,
    F16,
    F64,
    U32,
    U64,
    BF16 = 16
};

template <class T> constexpr bool IS_FLOAT = false;
template <> constexpr bool IS_FLOAT<float> = true;
template <> constexpr bool IS_FLOAT<double> = true;

// NVRTC comes without the toolkit's headers, and these two conversions are all that we need.
struct Half {
    unsigned short bits;

    Half() = default;

    __device__ Half(float value) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    }

    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// Rounds to even, and keeps the sign and payload of a NaN. Turing has no instruction for it.
__device__ inline unsigned short to_brain_float(float value) {
    const unsigned bits = __float_as_uint(value);
    return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : bits >> 16 | 0x40;
}

// Neighbouring elements, which move in as few instructions as they can.
template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Pack {
    T at[WIDTH];
};

template <int WIDTH, class T> __device__ Pack<T, WIDTH> load_pack(const T* first) {
    return *reinterpret_cast<const Pack<T, WIDTH>*>(first);
}

template <class T, int WIDTH> __device__ void store_pack(T* first, const Pack<T, WIDTH>& pack) {
    *reinterpret_cast<Pack<T, WIDTH>*>(first) = pack;
}

// By way of `float`, which holds every value of the types that it is used for.
template <class To, class From, int WIDTH>
__device__ Pack<To, WIDTH> convert_pack(const Pack<From, WIDTH>& from) {
    Pack<To, WIDTH> to;
#pragma unroll
    for (int at = 0; at < WIDTH; at++) to.at[at] = float(from.at[at]);
    return to;
}

// Floats truncate and saturate, with NaN as zero. Integers wrap.
template <class To, class From> __device__ To to_integer(From value) {
    if constexpr (!IS_FLOAT<From>) {
        return To(value);
    } else if constexpr (sizeof(To) < sizeof(int)) {
        constexpr int count = 1 << 8 * sizeof(To);
        constexpr int least = To(-1) < 0 ? -count / 2 : 0;
        return To(min(max(to_integer<int>(value), least), least + count - 1));
    } else {
        return value == value ? To(value) : 0;
    }
}

struct Tensor {
    char* data;  // Null if the tensor is absent.
    Type type;
    unsigned row_elements;  // Zero for a weight, which all rows share.

    // The elements of a row, which is usually this block's.
    template <class T> __device__ T* row(unsigned index = blockIdx.y) const {
        return reinterpret_cast<T*>(data) + u64(index) * row_elements;
    }

    template <class T> __device__ T load(unsigned index) const {
        if (type == F32) return T(row<float>()[index]);
        if (type == F16) return T(float(row<Half>()[index]));

        switch (type) {
        case BF16: return T(__uint_as_float(unsigned(row<unsigned short>()[index]) << 16));
        case F64: return T(row<double>()[index]);
        case BOOL: return T(row<unsigned char>()[index] != 0);
        case U8: return T(row<unsigned char>()[index]);
        case I8: return T(row<signed char>()[index]);
        case U16: return T(row<unsigned short>()[index]);
        case I16: return T(row<short>()[index]);
        case U32: return T(row<unsigned>()[index]);
        case I32: return T(row<int>()[index]);
        case U64: return T(row<u64>()[index]);
        default: return T(row<i64>()[index]);
        }
    }

    template <class T> __device__ void store(unsigned index, T value) const {
        switch (type) {
        case F32: row<float>()[index] = float(value); break;
        case F16: row<Half>()[index] = float(value); break;
        case F64: row<double>()[index] = double(value); break;
        case BOOL: row<unsigned char>()[index] = value != 0; break;
        case U8: put<unsigned char>(index, value); break;
        case I8: put<signed char>(index, value); break;
        case U16: put<unsigned short>(index, value); break;
        case I16: put<short>(index, value); break;
        case U32: put<unsigned>(index, value); break;
        case I32: put<int>(index, value); break;
        case U64: put<u64>(index, value); break;
        case I64: put<i64>(index, value); break;
        case BF16: row<unsigned short>()[index] = to_brain_float(float(value)); break;
        }
    }

    // For kernels that see only `F32` and `F16`.
    __device__ float load_float(unsigned index) const {
        return type == F16 ? float(row<Half>()[index]) : row<float>()[index];
    }

    template <class To, class T> __device__ void put(unsigned index, T value) const {
        row<To>()[index] = to_integer<To>(value);
    }
};

// Divides numbers below 2^31 by a multiplication and a shift.
struct Divisor {
    unsigned value;
    unsigned multiplier;
    unsigned shift;

    // Divides `number` in place, and returns the remainder.
    __device__ unsigned take(unsigned& number) const {
        const unsigned whole = number;
        number = (__umulhi(number, multiplier) + number) >> shift;
        return whole - number * value;
    }
};

enum FaultKind : unsigned { NO_FAULT, INDEX_OUT_OF_RANGE, INVALID_VALUE };

struct Fault {
    unsigned kind;
    unsigned size;
    i64 value;
};

// Keeps the first fault of a row.
__device__ inline void report(Fault& fault, FaultKind kind, i64 value, unsigned size = 0) {
    if (atomicCAS(&fault.kind, NO_FAULT, kind) == NO_FAULT) {
        fault.size = size;
        fault.value = value;
    }
}

// The same for this block's row.
__device__ inline void report(Fault* faults, FaultKind kind, i64 value, unsigned size = 0) {
    report(faults[blockIdx.y], kind, value, size);
}

// From Hopper on, a kernel is started while the one before it still runs, which hides the cost of
// starting it. So it must call this before it touches any memory but weights.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    // Only now, or a queue of waiting kernels would crowd the running one onto a few SMs.
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline unsigned thread_in_row() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// For a kernel that may cover more than 2^32 items.
__device__ inline u64 thread_in_long_row() {
    return u64(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline u64 nanoseconds() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// A few neighbouring lanes that work on one item together.
struct Team {
    unsigned size;  // A power of two, at most a warp.
    unsigned member;
    unsigned item;

    __device__ explicit Team(unsigned size)
        : size(size), member(threadIdx.x & (size - 1)),
          item(blockIdx.x * (blockDim.x / size) + threadIdx.x / size) {}

    // The value that the member at `distance` holds.
    template <class T> __device__ T exchange(T value, unsigned distance) const {
        const unsigned lanes = ALL_LANES >> (WARP - size) << (threadIdx.x % WARP - member);
        return __shfl_xor_sync(lanes, value, distance);
    }

    // Gives every member the combination of all their values.
    template <class T, class Combine> __device__ T fold(T value, Combine combine) const {
        for (unsigned distance = size / 2; distance > 0; distance /= 2) {
            value = combine(value, exchange(value, distance));
        }
        return value;
    }

    template <class T> __device__ T sum(T value) const {
        return fold(value, [](T a, T b) { return a + b; });
    }
};

// Unlike `fmin` and `fmax`, these keep a NaN.
template <class T> __device__ T least(T a, T b) {
    return b < a || b != b ? b : a;
}

template <class T> __device__ T greatest(T a, T b) {
    return b > a || b != b ? b : a;
}
