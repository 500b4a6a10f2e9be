// The head for depthwise convolutions and pools, over channels-last images of up to two axes.
//
// A thread has a pack of channels of a few neighbouring pixels, whose windows share their loads.
// Where pixels are few, four lanes share the lines of the windows, and each finishes one pixel.

#pragma once

#include "maps.cuh"

template <int PIXELS_, int LANES_> struct Strip : Bounds<128, 4> {
    static constexpr int PIXELS = PIXELS_, LANES = LANES_;
};

enum SlideKind { WEIGHTED_SUM, MAXIMUM, MEAN };

// The positions along one axis that a mean counts.
struct Counted {
    unsigned before;  // How many of them lie ahead of the image.
    unsigned length;

    __device__ bool has(unsigned position) const {
        return position + before < length;
    }
};

struct Sliding {
    Tensor input;
    Tensor weights;  // [tap][channel]
    unsigned offset;
    unsigned pixel_stride;
    unsigned images;
    float padding;  // What lies outside the image.
    Divisor channels;
    Slide down;
    Slide across;
    Counted counted_down;
    Counted counted_across;
};

// `strips` divides by the strips of one line. A strip of several pixels needs a `STRIDE` across, and
// no dilation.
template <class Strip, SlideKind KIND, class T, class Weight, int ROWS, int COLUMNS, int STRIDE,
          class Maps>
__device__ void slide(const Sliding& p, const Divisor& strips, const Maps& maps, unsigned block) {
    constexpr int WIDTH = Maps::WIDTH, PIXELS = Strip::PIXELS, LANES = Strip::LANES;
    constexpr int SPAN = (PIXELS - 1) * STRIDE + COLUMNS, FINISHED = PIXELS / LANES;
    // The lanes of a strip are this far apart, so that neighbouring lanes read neighbouring channels.
    constexpr int APART = WARP / LANES;
    const unsigned thread = block * blockDim.x + threadIdx.x, member = thread / APART % LANES;
    unsigned image = (thread / WARP * APART + thread % APART) * WIDTH;
    const unsigned channels = p.channels.value, channel = p.channels.take(image);
    const unsigned column = strips.take(image) * PIXELS, line = p.down.output.take(image);
    const bool exists = image < p.images;
    const auto is_stored = [&](int pixel) {
        return exists && column + member + pixel < p.across.output.value;
    };

    const T* input = computed_now(p.input.row<T>() + (p.offset + channel));
    const unsigned first_pixel = (image * p.down.output.value + line) * p.across.output.value;
    typename Maps::Found found[FINISHED];
#pragma unroll
    for (int pixel = 0; pixel < FINISHED; pixel++) {
        const unsigned element = (first_pixel + column + member + pixel) * channels + channel;
        found[pixel] = maps.find(blockIdx.y, element);
    }
    await_previous_kernel();

    typename Maps::Loaded operands[FINISHED];
#pragma unroll
    for (int pixel = 0; pixel < FINISHED; pixel++) {
        if (is_stored(pixel)) operands[pixel] = maps.load(found[pixel]);
    }
    Pack<float, WIDTH> totals[PIXELS];
#pragma unroll
    for (int at = 0; at < PIXELS * WIDTH; at++) {
        totals[at / WIDTH].at[at % WIDTH] = KIND == MAXIMUM ? -INFINITE : 0;
    }

    Pack<T, WIDTH> padding;
    for (T& element : padding.at) element = T(p.padding);
    constexpr int TURNS = (ROWS + LANES - 1) / LANES;
#pragma unroll(TURNS * COLUMNS * PIXELS <= 56 ? TURNS : 1)
    for (int turn = 0; turn < TURNS; turn++) {
        const unsigned i = turn * LANES + member, y = p.down.source(line, i);
        const unsigned start = (image * p.down.input + y) * p.across.input;
        // A lane past the last line adds nothing, without a branch that would hold up its loads.
        const bool is_line = ROWS % LANES == 0 || i < ROWS;
        // Every load of a line is issued before any is waited for.
        Pack<T, WIDTH> inputs[SPAN];
#pragma unroll
        for (int j = 0; j < SPAN; j++) {
            const unsigned x = p.across.source(column, j);
            inputs[j] = padding;
            if (exists && is_line && y < p.down.input && x < p.across.input) {
                inputs[j] = load_pack<WIDTH>(input + (start + x) * p.pixel_stride);
            }
        }

#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            Pack<float, WIDTH> weights = {};
            if constexpr (KIND == WEIGHTED_SUM) {
                const unsigned index = (i * COLUMNS + j) * channels + channel;
                Pack<Weight, WIDTH> stored = {};
                if (is_line) stored = load_pack<WIDTH>(p.weights.row<Weight>(0) + index);
                weights = convert_pack<float>(stored);
            }
#pragma unroll
            for (int pixel = 0; pixel < PIXELS; pixel++) {
                const auto x = convert_pack<float>(inputs[pixel * STRIDE + j]);
#pragma unroll
                for (int at = 0; at < WIDTH; at++) {
                    float& total = totals[pixel].at[at];
                    if constexpr (KIND == MAXIMUM) total = greatest(total, x.at[at]);
                    else total += KIND == MEAN ? x.at[at] : x.at[at] * weights.at[at];
                }
            }
        }
    }

    // Each exchange halves the pixels that a lane has.
#pragma unroll
    for (int half = LANES / 2; half > 0; half /= 2) {
#pragma unroll
        for (int at = 0; at < half * WIDTH; at++) {
            float& first = totals[at / WIDTH].at[at % WIDTH];
            const float second = totals[half + at / WIDTH].at[at % WIDTH];
            const float kept = member & half ? second : first;
            const float got = __shfl_xor_sync(ALL_LANES, member & half ? first : second, half * APART);
            first = KIND == MAXIMUM ? greatest(kept, got) : kept + got;
        }
    }

#pragma unroll
    for (int pixel = 0; pixel < FINISHED; pixel++) {
        if (!is_stored(pixel)) break;
        if constexpr (KIND == MEAN) {
            unsigned down = 0, across = 0;
            for (int i = 0; i < ROWS; i++) down += p.counted_down.has(p.down.source(line, i));
            for (int j = 0; j < COLUMNS; j++) {
                across += p.counted_across.has(p.across.source(column + member + pixel, j));
            }
            for (float& total : totals[pixel].at) total /= max(down * across, 1u);
        }
        maps.store(blockIdx.y, operands[pixel], totals[pixel]);
    }
}
