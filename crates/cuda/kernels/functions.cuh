// The functions of one element.
#pragma once

#include "common.cuh"

enum FunctionKind : unsigned {
    IDENTITY,
    ABS,
    NEG,
    SIGN,
    FLOOR,
    CEIL,
    ROUND,
    SQRT,
    EXP,
    LOG,
    SIN,
    COS,
    ERF,
    TANH,
    SIGMOID,
    RELU,
    CLIP,
    LEAKY_RELU,
    ELU,
    HARD_SIGMOID,
    SOFTPLUS,
    GELU
};

struct Function {
    FunctionKind kind;
    float alpha;
    float beta;
};

// Integers wrap.
template <class T> __device__ T negative(T x) {
    if constexpr (IS_FLOAT<T>) return -x;
    else return T(0 - u64(x));
}

template <class T> __device__ T magnitude(T x) {
    if constexpr (IS_FLOAT<T>) return fabs(x);
    else return x < 0 ? negative(x) : x;
}

template <class T> __device__ T sign(T x) {
    return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x;
}

template <class T> __device__ T sigmoid(T x) {
    return T(1) / (T(1) + exp(-x));
}

template <class T> __device__ T relu(T x) {
    return greatest(x, T(0));
}

template <class T> __device__ T clip(T x, T low, T high) {
    return least(greatest(x, low), high);
}

template <class T> __device__ T leaky_relu(T x, T alpha) {
    return x < 0 ? alpha * x : x;
}

template <class T> __device__ T elu(T x, T alpha) {
    return x < 0 ? alpha * expm1(x) : x;
}

template <class T> __device__ T hard_sigmoid(T x, T alpha, T beta) {
    return clip(alpha * x + beta, T(0), T(1));
}

template <class T> __device__ T softplus(T x) {
    return relu(x) + log1p(exp(-fabs(x)));
}

template <class T> __device__ T gelu(T x) {
    return T(0.5) * x * (T(1) + erf(x * T(0.70710678118654752)));
}

template <class T> __device__ __noinline__ T apply_any(Function function, T x) {
    const T alpha = function.alpha, beta = function.beta;

    switch (function.kind) {
    case ABS: return magnitude(x);
    case NEG: return negative(x);
    case SIGN: return sign(x);
    case FLOOR: return floor(x);
    case CEIL: return ceil(x);
    case ROUND: return rint(x);
    case SQRT: return sqrt(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SIN: return sin(x);
    case COS: return cos(x);
    case ERF: return erf(x);
    case TANH: return tanh(x);
    case SIGMOID: return sigmoid(x);
    case CLIP: return clip(x, alpha, beta);
    case LEAKY_RELU: return leaky_relu(x, alpha);
    case ELU: return elu(x, alpha);
    case HARD_SIGMOID: return hard_sigmoid(x, alpha, beta);
    case SOFTPLUS: return softplus(x);
    case GELU: return gelu(x);
    default: return x;
    }
}

// For a kernel that learns its activation when it runs.
template <class T> __device__ T apply(Function function, T x) {
    if (function.kind == IDENTITY) return x;
    return function.kind == RELU ? relu(x) : apply_any(function, x);
}
