// What generated kernels are made of.
//
// A generated kernel is a *head*, such as a product or a norm, and a struct of `Maps` that finishes
// its results. The head decides which thread has which pack of `Maps::WIDTH` neighbouring elements.
// It calls `find(row, element)` for the addresses of that pack, if it can while the kernel ahead of it
// still runs. Then `load(found)` fetches the operands, and `store(row, loaded, results)` finishes the
// pack. Elements are numbered in the order in which the head makes them.

#pragma once

#include "functions.cuh"
#include "instructions.cuh"

// `scope` is a namespace with a kernel's `Variant`, its `Parameters` and its function `run`.
#define GENERATED_KERNEL(name, scope)                                                              \
    extern "C" __global__ void __launch_bounds__(scope::Variant::THREADS, scope::Variant::BLOCKS)  \
        name(const __grid_constant__ scope::Parameters p) {                                        \
        scope::run(p, blockIdx.x);                                                                 \
    }

// The bounds of a launch. The compiler leaves registers for `BLOCKS` blocks on an SM.
template <int THREADS_, int BLOCKS_> struct Bounds {
    static constexpr int THREADS = THREADS_, BLOCKS = BLOCKS_;
};

// The axes of the elements, the innermost first.
template <int RANK> struct Space {
    Fault* faults;
    unsigned elements;
    Divisor lengths[RANK];
};

// Where in the space a pack's first element is.
template <int RANK> struct Position {
    unsigned steps[RANK];

    __device__ Position(const Space<RANK>& space, unsigned element) {
#pragma unroll
        for (int axis = 0; axis + 1 < RANK; axis++) steps[axis] = space.lengths[axis].take(element);
        steps[RANK - 1] = element;
    }
};

// How the elements of one pack lie in an operand.
enum Access { PACKED, REPEATED, STRIDED };

template <int RANK> struct Operand {
    Tensor tensor;
    int offset;
    int strides[RANK];

    template <class T> __device__ T* find(unsigned row, const Position<RANK>& position) const {
        int index = offset;
#pragma unroll
        for (int axis = 0; axis < RANK; axis++) index += int(position.steps[axis]) * strides[axis];
        return tensor.template row<T>(row) + index;
    }

    template <int WIDTH, Access ACCESS, class T> __device__ Pack<T, WIDTH> load(const T* first) const {
        if constexpr (ACCESS == PACKED) {
            return load_pack<WIDTH>(first);
        } else {
            Pack<T, WIDTH> pack;
#pragma unroll
            for (int at = 0; at < WIDTH; at++) {
                pack.at[at] = first[ACCESS == REPEATED ? 0 : at * strides[0]];
            }
            return pack;
        }
    }

    template <Access ACCESS, class T, int WIDTH>
    __device__ void store(T* first, const Pack<T, WIDTH>& pack) const {
        if constexpr (ACCESS == PACKED) {
            store_pack(first, pack);
        } else {
#pragma unroll
            for (int at = 0; at < WIDTH; at++) first[at * strides[0]] = pack.at[at];
        }
    }
};

// The head of a kernel that has only maps: a thread for each pack.
template <class Maps> __device__ void map_elements(const Maps& maps, unsigned block) {
    const unsigned element = (block * blockDim.x + threadIdx.x) * Maps::WIDTH;
    const auto found = maps.find(blockIdx.y, element);
    await_previous_kernel();
    if (element < maps.space.elements) maps.store(blockIdx.y, maps.load(found), 0);
}

// One spatial axis of a window.
struct Slide {
    Divisor output;
    unsigned input;
    unsigned stride;
    unsigned dilation;
    unsigned pad_before;

    // The input position that `tap` joins to `step` of the output. It may lie outside.
    __device__ unsigned source(unsigned step, unsigned tap) const {
        return step * stride + tap * dilation - pad_before;
    }
};

struct BrainFloat {
    unsigned short bits;
};

struct Bool {
    unsigned char byte;
};

template <class A, class B> constexpr bool IS_SAME = false;
template <class A> constexpr bool IS_SAME<A, A> = true;

// ONNX's `Cast`.
template <class To, class From> __device__ To convert(From x) {
    if constexpr (IS_SAME<From, Bool>) {
        return convert<To>(int(x.byte != 0));
    } else if constexpr (IS_SAME<From, To>) {
        return x;
    } else if constexpr (IS_SAME<From, Half>) {
        return convert<To>(float(x));
    } else if constexpr (IS_SAME<From, BrainFloat>) {
        return convert<To>(__uint_as_float(unsigned(x.bits) << 16));
    } else if constexpr (IS_SAME<To, Bool>) {
        return Bool{x != 0};
    } else if constexpr (IS_SAME<To, Half>) {
        return Half(float(x));
    } else if constexpr (IS_SAME<To, BrainFloat>) {
        return BrainFloat{to_brain_float(float(x))};
    } else if constexpr (IS_FLOAT<To>) {
        return To(x);
    } else {
        return to_integer<To>(x);
    }
}

// The first bytes of `x`.
template <class To, class From> __device__ To reinterpret(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

// Integers wrap.
template <class T> __device__ T plus(T a, T b) {
    if constexpr (IS_FLOAT<T>) return a + b;
    else return T(u64(a) + u64(b));
}

template <class T> __device__ T minus(T a, T b) {
    if constexpr (IS_FLOAT<T>) return a - b;
    else return T(u64(a) - u64(b));
}

// A product of floats is rounded even if a sum follows, so that fusing changes no result.
template <class T> __device__ T times(T a, T b) {
    if constexpr (IS_SAME<T, float>) return __fmul_rn(a, b);
    else if constexpr (IS_SAME<T, double>) return __dmul_rn(a, b);
    else return T(u64(a) * u64(b));
}

template <class T> __device__ bool is_valid_divisor(T divisor, Fault& fault) {
    if (divisor == 0) report(fault, INVALID_VALUE, 0);
    return divisor != 0;
}

// Dividing the least integer by -1 overflows.
template <class T> __device__ bool is_minus_one(T x) {
    return !IS_SAME<T, u64> && x == T(-1);
}

template <class T> __device__ T quotient(T a, T b, Fault& fault) {
    if constexpr (IS_FLOAT<T>) return a / b;
    else return !is_valid_divisor(b, fault) ? 0 : is_minus_one(b) ? negative(a) : a / b;
}

template <class T> __device__ T rest(T a, T b, Fault& fault) {
    if constexpr (IS_FLOAT<T>) return fmod(a, b);
    else return !is_valid_divisor(b, fault) || is_minus_one(b) ? 0 : a % b;
}

// Far closer than `float16` can tell, in a third of the instructions.
__device__ inline float quick_sigmoid(float x) {
    return __fdividef(1.0f, 1.0f + __expf(-x));
}

// The tanh approximation, which is about as close as `float16` itself.
__device__ inline float quick_gelu(float x) {
    const float half = 0.5f * x;
    return half + half * quick_tanh(x * (0.7978845608f + 0.0356774081f * x * x));
}

// NaN gives the least level.
template <class T> __device__ T quantize(float x, float scale, int zero_point) {
    constexpr int count = 1 << 8 * sizeof(T);
    constexpr int lowest = T(-1) < T(1) ? -count / 2 : 0;
    return T(int(fminf(fmaxf(rintf(x / scale) + zero_point, lowest), lowest + count - 1)));
}
