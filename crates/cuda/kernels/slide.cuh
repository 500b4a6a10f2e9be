// The head for depthwise convolutions and pools, over channels-last images of up to two axes.
//
// A thread has a pack of channels of a few neighbouring pixels, whose windows share their loads.

#pragma once

#include "maps.cuh"

template <int PIXELS_> struct Strip : Bounds<128, 4> {
    static constexpr int PIXELS = PIXELS_;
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
    constexpr int WIDTH = Maps::WIDTH, PIXELS = Strip::PIXELS;
    constexpr int SPAN = (PIXELS - 1) * STRIDE + COLUMNS;
    unsigned image = (block * blockDim.x + threadIdx.x) * WIDTH;
    const unsigned channels = p.channels.value, channel = p.channels.take(image);
    const unsigned column = strips.take(image) * PIXELS, line = p.down.output.take(image);
    const unsigned columns = p.across.output.value;
    const unsigned first_pixel = (image * p.down.output.value + line) * columns + column;
    const T* input = p.input.row<T>() + (p.offset + channel);
    await_previous_kernel();
    if (image >= p.images) return;

    typename Maps::Loaded operands[PIXELS];
    Pack<float, WIDTH> totals[PIXELS];
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        const unsigned element = (first_pixel + pixel) * channels + channel;
        if (column + pixel < columns) operands[pixel] = maps.load(blockIdx.y, element);
        for (float& total : totals[pixel].at) total = KIND == MAXIMUM ? -INFINITE : 0;
    }

    Pack<T, WIDTH> padding;
    for (T& element : padding.at) element = T(p.padding);
#pragma unroll(ROWS * COLUMNS * PIXELS <= 49 ? ROWS : 1)
    for (int i = 0; i < ROWS; i++) {
        const unsigned y = p.down.source(line, i);
        const unsigned start = (image * p.down.input + y) * p.across.input;
        // Every load of a line is issued before any is waited for.
        Pack<T, WIDTH> inputs[SPAN];
#pragma unroll
        for (int j = 0; j < SPAN; j++) {
            const unsigned x = p.across.source(column, j);
            inputs[j] = padding;
            if (y < p.down.input && x < p.across.input) {
                inputs[j] = load_pack<WIDTH>(input + (start + x) * p.pixel_stride);
            }
        }

#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            Pack<float, WIDTH> weights = {};
            if constexpr (KIND == WEIGHTED_SUM) {
                const unsigned index = (i * COLUMNS + j) * channels + channel;
                weights = convert_pack<float>(load_pack<WIDTH>(p.weights.row<Weight>(0) + index));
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

#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (column + pixel >= columns) break;
        if constexpr (KIND == MEAN) {
            unsigned down = 0, across = 0;
            for (int i = 0; i < ROWS; i++) down += p.counted_down.has(p.down.source(line, i));
            for (int j = 0; j < COLUMNS; j++) {
                across += p.counted_across.has(p.across.source(column + pixel, j));
            }
            for (float& total : totals[pixel].at) total /= max(down * across, 1u);
        }
        maps.store(blockIdx.y, operands[pixel], totals[pixel]);
    }
}
