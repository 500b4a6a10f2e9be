// The head for norms and softmax, with a whole line in the registers of a team of threads.
//
// Its input is the first operand of the maps, so it may lie in any order.

#pragma once

#include "maps.cuh"

enum NormKind { STANDARDIZE, ROOT_MEAN_SQUARE, SOFTMAX };

struct Norm {
    unsigned lines;
    unsigned packs;  // Of one line.
    Divisor team;    // A power of two. A team of more than a warp is the whole block.
    float epsilon;
};

// Gives every thread of a team the combination of all their values.
template <class Combine> __device__ float fold_team(unsigned team, float value, Combine combine) {
    __shared__ float of_warps[WARP];
#pragma unroll
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2) {
        if (distance < team) value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    if (team <= WARP) return value;

    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
#pragma unroll 1
    for (unsigned warp = 1; warp < team / WARP; warp++) value = combine(value, of_warps[warp]);
    // The next fold writes the same words.
    __syncthreads();
    return value;
}

// A thread has up to `TURNS` packs.
template <NormKind KIND, int TURNS, class Maps>
__device__ void normalize(const Norm& p, const Maps& maps, unsigned block) {
    constexpr int WIDTH = Maps::WIDTH;
    unsigned line = block * blockDim.x + threadIdx.x;
    const unsigned team = p.team.value, member = p.team.take(line);
    const unsigned packs = line < p.lines ? p.packs : 0;
    const auto for_each_turn = [&](auto visit) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (turn * team + member < packs) visit(turn);
        }
    };
    typename Maps::Found found[TURNS];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        found[turn] = maps.find(blockIdx.y, (line * p.packs + turn * team + member) * WIDTH);
    }
    await_previous_kernel();

    // Every load is issued before any is waited for.
    typename Maps::Loaded operands[TURNS];
    Pack<float, WIDTH> x[TURNS];
    for_each_turn([&](int turn) { operands[turn] = maps.load(found[turn]); });
    for_each_turn([&](int turn) { x[turn] = convert_pack<float>(operands[turn].x0); });
    const auto for_each = [&](auto visit) {
        for_each_turn([&](int turn) {
#pragma unroll
            for (int at = 0; at < WIDTH; at++) visit(x[turn].at[at]);
        });
    };
    const auto sum = [&](auto term) {
        float total = 0;
        for_each([&](float& value) { total += term(value); });
        return fold_team(team, total, [](float a, float b) { return a + b; });
    };

    float factor;
    if constexpr (KIND == SOFTMAX) {
        // `fmaxf` skips a NaN, which still reaches the total through its exponential.
        float peak = -INFINITE;
        for_each([&](float value) { peak = fmaxf(peak, value); });
        peak = fold_team(team, peak, [](float a, float b) { return fmaxf(a, b); });
        factor = 1 / sum([&](float& value) { return value = expf(value - peak); });
    } else {
        const float size = p.packs * WIDTH;
        if constexpr (KIND == STANDARDIZE) {
            const float mean = sum([](float value) { return value; }) / size;
            for_each([&](float& value) { value -= mean; });
        }
        factor = rsqrtf(sum([](float value) { return value * value; }) / size + p.epsilon);
    }

    for_each([&](float& value) { value *= factor; });
    for_each_turn([&](int turn) { maps.store(blockIdx.y, operands[turn], x[turn]); });
}
