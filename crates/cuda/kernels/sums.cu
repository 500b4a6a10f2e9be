// Sums long lines with as many blocks as they can keep busy, for means and norms.

#include "common.cuh"

// The input is [outer][size][groups][run], and a line is all of one `outer` and one group. With
// several parts, each sums a piece of `size` for a second launch: the outputs are
// [outer][parts][groups].
struct Sums {
    Tensor input;
    Tensor input_squares;  // If absent, they are the squares of the input.
    Tensor output;         // In the last launch, the sum over `divisor`. Zero if absent.
    Tensor output_squares; // In the last launch, 1 / standard deviation. It may be absent.
    unsigned size;
    unsigned groups;
    unsigned run;
    unsigned parts;
    unsigned lanes;  // The groups of one block, a power of two.
    unsigned divisor;
    unsigned is_last;
    float epsilon;
};

__device__ inline void give(const Sums& p, unsigned index, double sum, double squares) {
    if (p.is_last) {
        sum = p.output.data ? sum / p.divisor : 0;
        if (p.output_squares.data) {
            squares = rsqrt(greatest(squares / p.divisor - sum * sum, 0.0) + p.epsilon);
        }
    }
    if (p.output.data) p.output.store(index, sum);
    if (p.output_squares.data) p.output_squares.store(index, squares);
}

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
    if (member == 0 && group < p.groups) give(p, piece * p.groups + group, sum, squares);
}

// For `float16` in runs of 1, where the groups are a multiple of 8. A lane has 8 of them, and a block
// has at most 8 lanes. A thread adds few elements, so `float` is exact enough for its part.
KERNEL(sums_f16_by_8, Sums) {
    constexpr int WIDTH = 8, MAX_LANES = 8, MAX_WARPS = 16;
    __shared__ float2 of_warps[MAX_WARPS][MAX_LANES * WIDTH];
    const unsigned span = p.lanes * WIDTH, tiles = (p.groups + span - 1) / span;
    const unsigned piece = blockIdx.x / tiles, first = blockIdx.x % tiles * span;
    const unsigned own = threadIdx.x % p.lanes * WIDTH;
    const unsigned members = blockDim.x / p.lanes, member = threadIdx.x / p.lanes;
    const unsigned end = first + own < p.groups ? p.size : 0;
    const Half* input = p.input.row<Half>() + (piece / p.parts * p.size * p.groups + first + own);
    await_previous_kernel();

    float2 totals[WIDTH] = {};
#pragma unroll 8
    for (unsigned step = piece % p.parts * members + member; step < end;
         step += p.parts * members) {
        const auto x = convert_pack<float>(load_pack<WIDTH>(input + step * p.groups));
        for (int at = 0; at < WIDTH; at++) {
            totals[at].x += x.at[at];
            totals[at].y += x.at[at] * x.at[at];
        }
    }

    for (unsigned distance = p.lanes; distance < WARP; distance *= 2) {
        for (float2& total : totals) {
            total.x += __shfl_xor_sync(ALL_LANES, total.x, distance);
            if (p.output_squares.data) total.y += __shfl_xor_sync(ALL_LANES, total.y, distance);
        }
    }
    if (threadIdx.x % WARP < p.lanes) {
        for (int at = 0; at < WIDTH; at++) of_warps[threadIdx.x / WARP][own + at] = totals[at];
    }
    __syncthreads();

    if (threadIdx.x >= span || first + threadIdx.x >= p.groups) return;
    double sum = 0, squares = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) {
        sum += of_warps[warp][threadIdx.x].x;
        squares += of_warps[warp][threadIdx.x].y;
    }
    give(p, piece * p.groups + first + threadIdx.x, sum, squares);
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
