// `standardize(input + residual) * scale + bias`, with a whole line in the registers of one warp.

#include "common.cuh"

struct LayerNorm {
    Tensor input;
    Tensor residual;
    Tensor scale;
    Tensor bias;
    Tensor output;
    unsigned count;
    unsigned packs;
    unsigned centres;  // Whether the mean is taken off, as it is not in an RMS norm.
    float epsilon;
};

constexpr int NORM_WIDTH = 4;
constexpr int NORM_PACKS_PER_LANE = 8;

template <class Input, class Output> __device__ void layer_norm(const LayerNorm& p) {
    using Floats = Pack<float, NORM_WIDTH>;
    using Inputs = Pack<Input, NORM_WIDTH>;

    await_previous_kernel();
    const Team team(WARP);
    if (team.item >= p.count) return;

    const unsigned start = team.item * p.packs * NORM_WIDTH;
    const auto for_each_pack = [&](auto visit) {
#pragma unroll
        for (int turn = 0; turn < NORM_PACKS_PER_LANE; turn++) {
            if (turn * WARP + team.member < p.packs) visit(turn, turn * WARP + team.member);
        }
    };

    // Every load is issued before any is waited for.
    Inputs inputs[NORM_PACKS_PER_LANE], residuals[NORM_PACKS_PER_LANE] = {};
    for_each_pack([&](int turn, unsigned pack) {
        inputs[turn] = reinterpret_cast<const Inputs*>(p.input.row<Input>() + start)[pack];
        if (p.residual.data) {
            residuals[turn] =
                reinterpret_cast<const Inputs*>(p.residual.row<Input>() + start)[pack];
        }
    });

    float x[NORM_PACKS_PER_LANE][NORM_WIDTH], total = 0, squares = 0;
    for_each_pack([&](int turn, unsigned) {
        for (int at = 0; at < NORM_WIDTH; at++) {
            x[turn][at] = float(inputs[turn].at[at]) + float(residuals[turn].at[at]);
            total += x[turn][at];
        }
    });
    const float size = p.packs * NORM_WIDTH;
    const float mean = p.centres ? team.sum(total) / size : 0;

    for_each_pack([&](int turn, unsigned) {
        for (float& value : x[turn]) {
            value -= mean;
            squares += value * value;
        }
    });
    const float factor = rsqrtf(team.sum(squares) / size + p.epsilon);

    for_each_pack([&](int turn, unsigned pack) {
        const Floats scale = p.scale.row<Floats>()[pack];
        const Floats bias = p.bias.data ? p.bias.row<Floats>()[pack] : Floats{};
        Pack<Output, NORM_WIDTH> y;
        for (int at = 0; at < NORM_WIDTH; at++) {
            y.at[at] = x[turn][at] * factor * scale.at[at] + bias.at[at];
        }
        reinterpret_cast<decltype(y)*>(p.output.row<Output>() + start)[pack] = y;
    });
}

KERNEL(layer_norm_f32, LayerNorm) {
    layer_norm<float, float>(p);
}
KERNEL(layer_norm_f16, LayerNorm) {
    layer_norm<Half, Half>(p);
}
KERNEL(layer_norm_f32_to_f16, LayerNorm) {
    layer_norm<float, Half>(p);
}
