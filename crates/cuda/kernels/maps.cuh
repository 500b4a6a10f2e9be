// What generated kernels are made of. Each thread computes one pack of a dense output, from
// operands that it reads with strides.
#pragma once

#include "functions.cuh"

// The output's axes as it lies in memory, the innermost first.
template <int RANK> struct Space {
    Fault* faults;
    Tensor output;
    Divisor lengths[RANK];
};

// Where in the space a thread's first element is.
template <int RANK> struct Position {
    unsigned steps[RANK];

    __device__ Position(const Space<RANK>& space, unsigned element) {
#pragma unroll
        for (int axis = 0; axis + 1 < RANK; axis++) steps[axis] = space.lengths[axis].take(element);
        steps[RANK - 1] = element;
    }
};

template <int RANK> struct Operand {
    Tensor tensor;
    int offset;
    int strides[RANK];
};

// How the elements that one thread reads lie in an operand.
enum Access { PACKED, REPEATED, STRIDED };

template <class T, int WIDTH, Access ACCESS, int RANK>
__device__ Pack<T, WIDTH> load(const Operand<RANK>& operand, const Position<RANK>& position) {
    int index = operand.offset;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        index += int(position.steps[axis]) * operand.strides[axis];
    }

    const T* first = operand.tensor.template row<T>() + index;
    if constexpr (ACCESS == PACKED) {
        return *reinterpret_cast<const Pack<T, WIDTH>*>(first);
    } else {
        Pack<T, WIDTH> pack;
#pragma unroll
        for (int at = 0; at < WIDTH; at++) {
            pack.at[at] = first[ACCESS == REPEATED ? 0 : at * operand.strides[0]];
        }
        return pack;
    }
}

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

template <class T> __device__ bool is_valid_divisor(T divisor, Fault* faults) {
    if (divisor == 0) report(faults, INVALID_VALUE, 0);
    return divisor != 0;
}

// Dividing the least integer by -1 overflows.
template <class T> __device__ bool is_minus_one(T x) {
    return !IS_SAME<T, u64> && x == T(-1);
}

template <class T> __device__ T quotient(T a, T b, Fault* faults) {
    if constexpr (IS_FLOAT<T>) return a / b;
    else return !is_valid_divisor(b, faults) ? 0 : is_minus_one(b) ? negative(a) : a / b;
}

template <class T> __device__ T rest(T a, T b, Fault* faults) {
    if constexpr (IS_FLOAT<T>) return fmod(a, b);
    else return !is_valid_divisor(b, faults) || is_minus_one(b) ? 0 : a % b;
}

// Far closer than `float16` can tell, in a third of the instructions.
__device__ inline float quick_sigmoid(float x) {
    return __fdividef(1.0f, 1.0f + __expf(-x));
}

// NaN gives the least level.
template <class T> __device__ T quantize(float x, float scale, int zero_point) {
    constexpr int count = 1 << 8 * sizeof(T);
    constexpr int lowest = T(-1) < T(1) ? -count / 2 : 0;
    return T(int(fminf(fmaxf(rintf(x / scale) + zero_point, lowest), lowest + count - 1)));
}

// One spatial axis of a depthwise convolution.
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

// Of channels-last images. Weights are [tap][channel].
struct Depthwise {
    Tensor input;
    Tensor weights;
    Tensor bias;
    Divisor channels;
    Slide down;
    Slide across;
};

// The outputs from `element` on.
template <class T, int WIDTH, int ROWS, int COLUMNS>
__device__ Pack<float, WIDTH> depthwise(const Depthwise& layer, unsigned element) {
    using Channels = Pack<T, WIDTH>;

    const unsigned channels = layer.channels.value, channel = layer.channels.take(element);
    const unsigned column = layer.across.output.take(element);
    const unsigned row = layer.down.output.take(element), image = element;
    const auto read = [&](const Tensor& tensor, unsigned pixel) {
        return *reinterpret_cast<const Channels*>(tensor.row<T>() + (pixel * channels + channel));
    };

    const Channels bias = read(layer.bias, 0);
    Pack<float, WIDTH> sums;
#pragma unroll
    for (int at = 0; at < WIDTH; at++) sums.at[at] = bias.at[at];

#pragma unroll(ROWS * COLUMNS <= 25 ? ROWS : 1)
    for (int i = 0; i < ROWS; i++) {
        const unsigned y = layer.down.source(row, i);
        const unsigned line = (image * layer.down.input + y) * layer.across.input;

        // Every load of a line is issued before any is waited for.
        Channels inputs[COLUMNS] = {}, weights[COLUMNS];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            const unsigned x = layer.across.source(column, j);
            if (y < layer.down.input && x < layer.across.input) {
                inputs[j] = read(layer.input, line + x);
            }
            weights[j] = read(layer.weights, i * COLUMNS + j);
        }
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
#pragma unroll
            for (int at = 0; at < WIDTH; at++) {
                sums.at[at] += float(inputs[j].at[at]) * float(weights[j].at[at]);
            }
        }
    }
    return sums;
}
