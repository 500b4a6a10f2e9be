// A chain of elementwise steps over strided operands. With no step it is a copy or a cast.

#include "functions.cuh"

constexpr int MAX_RANK = 8;
constexpr int MAX_OPERANDS = 5;
constexpr int MAX_STEPS = 8;

struct Strided {
    Tensor tensor;
    int offset;
    int strides[MAX_RANK];
};

enum StepKind : unsigned {
    APPLY,
    ADD,
    SUB,
    MUL,
    DIV,
    REM,
    POW,
    MIN,
    MAX,
    EQUAL,
    LESS,
    LESS_OR_EQUAL,
    SELECT,
    AND,
    OR,
    XOR,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    UNSIGNED_SHIFT_RIGHT,
    UNSIGNED_DIV,
    UNSIGNED_REM
};

// Every kind but `APPLY` takes the next operand. `SELECT` takes its condition, then one more.
struct Step {
    StepKind kind;
    unsigned swapped;  // Whether the running value is the right-hand side.
    Function function;
};

struct Chain {
    Fault* faults;
    Strided output;
    Strided operands[MAX_OPERANDS];
    unsigned elements;
    unsigned rank;
    unsigned shape[MAX_RANK];  // The innermost axis first, as the strides are.
    unsigned step_count;
    Step steps[MAX_STEPS];
};

__device__ inline u64 on_bits(StepKind kind, u64 a, u64 b, Fault* faults) {
    switch (kind) {
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case SHIFT_LEFT: return b < 64 ? a << b : 0;
    case SHIFT_RIGHT: return i64(a) >> min(b, u64(63));
    case UNSIGNED_SHIFT_RIGHT: return b < 64 ? a >> b : 0;
    default:
        if (b != 0) return kind == UNSIGNED_DIV ? a / b : a % b;
        report(faults, INVALID_VALUE, 0);
        return 0;
    }
}

template <class T> __device__ T arithmetic(StepKind kind, T a, T b, Fault* faults) {
    if constexpr (IS_FLOAT<T>) {
        switch (kind) {
        case ADD: return a + b;
        case SUB: return a - b;
        case MUL: return a * b;
        case DIV: return a / b;
        case REM: return fmod(a, b);
        default: return pow(a, b);
        }
    } else {
        if (sizeof(T) == sizeof(u64) && kind >= AND) return T(on_bits(kind, a, b, faults));
        if (kind == ADD) return T(u64(a) + u64(b));
        if (kind == SUB) return T(u64(a) - u64(b));
        if (kind == MUL) return T(u64(a) * u64(b));

        if (b == 0) {
            report(faults, INVALID_VALUE, 0);
            return 0;
        }
        // The least integer over -1 overflows.
        if (b == T(-1)) return kind == DIV ? T(0 - u64(a)) : 0;
        return kind == DIV ? a / b : a % b;
    }
}

template <class T> __device__ T combine(StepKind kind, T a, T b, Fault* faults) {
    switch (kind) {
    case MIN: return least(a, b);
    case MAX: return greatest(a, b);
    case EQUAL: return a == b;
    case LESS: return a < b;
    case LESS_OR_EQUAL: return a <= b;
    default: return arithmetic(kind, a, b, faults);
    }
}

__device__ inline unsigned locate(const Chain& p, const Strided& operand, unsigned index) {
    unsigned position = operand.offset;
#pragma unroll 1
    for (unsigned axis = 0; axis + 1 < p.rank; axis++) {
        position += index % p.shape[axis] * operand.strides[axis];
        index /= p.shape[axis];
    }
    return position + index * operand.strides[p.rank - 1];
}

template <class T> __device__ void run_chain(const Chain& p) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.elements) return;

    const Strided* operand = p.operands;
    const auto next = [&] {
        const T value = operand->tensor.load<T>(locate(p, *operand, index));
        operand++;
        return value;
    };

    T value = next();
#pragma unroll 1
    for (unsigned position = 0; position < p.step_count; position++) {
        const Step step = p.steps[position];
        if (step.kind == APPLY) {
            value = apply(step.function, value);
            continue;
        }

        const bool holds = step.kind == SELECT && next() != 0;
        const T other = next();
        const T left = step.swapped ? other : value;
        const T right = step.swapped ? value : other;
        value = step.kind != SELECT ? combine(step.kind, left, right, p.faults)
                : holds             ? left
                                    : right;
    }
    p.output.tensor.store(locate(p, p.output, index), value);
}

KERNEL(chain_f32, Chain) {
    run_chain<float>(p);
}
KERNEL(chain_f64, Chain) {
    run_chain<double>(p);
}
KERNEL(chain_i32, Chain) {
    run_chain<int>(p);
}
KERNEL(chain_i64, Chain) {
    run_chain<i64>(p);
}
KERNEL(chain_u64, Chain) {
    run_chain<u64>(p);
}

struct Relu {
    Pack<Half, 8>* packs;
    u64 count;
};

// In place, after a library's layer whose own ReLU would turn NaN into zero.
KERNEL(relu_f16, Relu) {
    await_previous_kernel();
    const u64 index = thread_in_long_row();
    if (index >= p.count) return;

    Pack<Half, 8> pack = p.packs[index];
    for (Half& x : pack.at) x = greatest(float(x), 0.0f);
    p.packs[index] = pack;
}

struct Quantization {
    Tensor input;
    Tensor output;
    const float* scales;
    const int* zero_points;
    unsigned elements;
    unsigned slices;
    unsigned slice_run;  // Consecutive elements that share a scale.
    int least;
    int greatest;
};

KERNEL(quantize, Quantization) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.elements) return;

    const unsigned slice = index / p.slice_run % p.slices;
    const float level = rintf(p.input.load_float(index) / p.scales[slice]) + p.zero_points[slice];
    p.output.store(index, int(fminf(fmaxf(level, p.least), p.greatest)));
}

KERNEL(dequantize, Quantization) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.elements) return;

    const unsigned slice = index / p.slice_run % p.slices;
    const int level = unsigned(p.input.load<int>(index)) - unsigned(p.zero_points[slice]);
    p.output.row<float>()[index] = level * p.scales[slice];
}
