// Sums long lines with as many blocks as they can keep busy, for means and norms.

#include "common.cuh"

// The input is [outer][size][groups][run], and a line is all of one `outer` and one group. With
// several parts, each sums a piece of `size` for a second launch: the outputs are
// [outer][parts][groups].
struct Sums {
    Tensor input;
    Tensor input_squares;  // If absent, they are the squares of the input.
    Tensor output;         // With one part, the sum over `divisor`. If absent, that counts as zero.
    Tensor output_squares; // With one part, the inverse of the standard deviation. It may be absent.
    unsigned size;
    unsigned groups;
    unsigned run;
    unsigned parts;
    unsigned lanes;  // The groups of one block, a power of two.
    unsigned divisor;
    float epsilon;
};

template <class T> __device__ void sums(const Sums& p) {
    extern __shared__ double2 totals[];

    const unsigned tiles = (p.groups + p.lanes - 1) / p.lanes, piece = blockIdx.x / tiles;
    const unsigned group = blockIdx.x % tiles * p.lanes + threadIdx.x % p.lanes;
    const unsigned members = blockDim.x / p.lanes, member = threadIdx.x / p.lanes;
    const unsigned start = piece / p.parts * p.size;

    await_previous_kernel();
    const T* input = p.input.row<T>();
    double sum = 0, squares = 0;
    for (unsigned at = 0; at < p.run && group < p.groups; at++) {
#pragma unroll 4
        for (unsigned step = piece % p.parts * members + member; step < p.size;
             step += p.parts * members) {
            const unsigned index = ((start + step) * p.groups + group) * p.run + at;
            const double x = input[index];
            const bool has_squares = sizeof(T) == sizeof(double) && p.input_squares.data;
            sum += x;
            squares += has_squares ? p.input_squares.row<double>()[index] : x * x;
        }
    }

    totals[threadIdx.x] = {sum, squares};
    for (unsigned half = blockDim.x / 2; half >= p.lanes; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            sum += totals[threadIdx.x + half].x;
            squares += totals[threadIdx.x + half].y;
            totals[threadIdx.x] = {sum, squares};
        }
    }
    if (member != 0 || group >= p.groups) return;

    if (p.parts == 1) {
        sum = p.output.data ? sum / p.divisor : 0;
        squares = rsqrt(greatest(squares / p.divisor - sum * sum, 0.0) + p.epsilon);
    }
    if (p.output.data) p.output.store(piece * p.groups + group, sum);
    if (p.output_squares.data) p.output_squares.store(piece * p.groups + group, squares);
}

KERNEL(sums_f16, Sums) {
    sums<Half>(p);
}
KERNEL(sums_f32, Sums) {
    sums<float>(p);
}
KERNEL(sums_f64, Sums) {
    sums<double>(p);
}
