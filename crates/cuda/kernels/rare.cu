// The functions of one float that few models use. They are apart so that no other kernel grows.

#include "common.cuh"

enum RareKind : unsigned { ACOS, ACOSH, ASIN, ASINH, ATAN, ATANH, COSH, EXPM1, LOG1P, SINH, TAN };

struct Rare {
    Tensor input;
    Tensor output;
    RareKind kind;
};

__device__ inline double apply_rare(RareKind kind, double x) {
    switch (kind) {
    case ACOS: return acos(x);
    case ACOSH: return acosh(x);
    case ASIN: return asin(x);
    case ASINH: return asinh(x);
    case ATAN: return atan(x);
    case ATANH: return atanh(x);
    case COSH: return cosh(x);
    case EXPM1: return expm1(x);
    case LOG1P: return log1p(x);
    case SINH: return sinh(x);
    default: return tan(x);
    }
}

KERNEL(rare_function, Rare) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements) return;

    p.output.store(index, apply_rare(p.kind, p.input.load<double>(index)));
}
