// Kernels that slide a window over channels-last images of up to three axes.
//
// A dense layer is a convolution of images with one pixel.

#include "functions.cuh"

struct Axis {
    unsigned input;
    unsigned output;
    unsigned kernel;
    unsigned stride;
    unsigned dilation;
    unsigned pad_before;
    unsigned pad_after;

    // The input position that `tap` joins to `step` of the output. It may lie outside.
    __device__ int source(unsigned step, unsigned tap, bool transposed) const {
        if (!transposed) return int(step * stride + tap * dilation - pad_before);

        const int reach = int(step + pad_before - tap * dilation);
        return reach >= 0 && reach % stride == 0 ? int(reach / stride) : -1;
    }

    // How many taps at `step` lie inside the input and its padding.
    __device__ unsigned padded_taps(unsigned step) const {
        const int room = int(pad_before + input + pad_after - step * stride);
        return room > 0 ? min(kernel, (room + dilation - 1) / dilation) : 0;
    }
};

// The window of one output pixel.
struct Window {
    const Axis (&axes)[3];
    unsigned image;
    unsigned steps[3];

    __device__ Window(const Axis (&axes)[3], unsigned pixel) : axes(axes) {
        for (int axis = 2; axis >= 0; axis--) {
            steps[axis] = pixel % axes[axis].output;
            pixel /= axes[axis].output;
        }
        image = pixel;
    }

    // Calls `visit(tap, input pixel)` for each tap inside the input.
    template <class Visit> __device__ void for_each(bool transposed, Visit visit) const {
        const Axis &depth = axes[0], &height = axes[1], &width = axes[2];
#pragma unroll 1
        for (unsigned i = 0; i < depth.kernel; i++) {
            const unsigned z = depth.source(steps[0], i, transposed);
            if (z >= depth.input) continue;
#pragma unroll 1
            for (unsigned j = 0; j < height.kernel; j++) {
                const unsigned y = height.source(steps[1], j, transposed);
                if (y >= height.input) continue;

                const unsigned line = ((image * depth.input + z) * height.input + y) * width.input;
#pragma unroll 1
                for (unsigned k = 0; k < width.kernel; k++) {
                    const unsigned x = width.source(steps[2], k, transposed);
                    if (x < width.input)
                        visit((i * height.kernel + j) * width.kernel + k, line + x);
                }
            }
        }
    }
};

// Weights are [output channel][tap][input channel of the group].
struct Filters {
    Tensor input;
    Tensor weights;
    Tensor bias;
    Tensor output;
    Axis axes[3];
    unsigned input_channels;
    unsigned output_channels;
    unsigned groups;
    unsigned team;
    unsigned transposed;

    // The sum of `product(input index, weight index)` for the team's output element.
    template <class T, class Product> __device__ T sum(const Team& team, Product product) const {
        const unsigned channel = team.item % output_channels, depth = input_channels / groups;
        const unsigned first = channel / (output_channels / groups) * depth;
        const unsigned taps = axes[0].kernel * axes[1].kernel * axes[2].kernel;

        T total = 0;
        const Window window(axes, team.item / output_channels);
        window.for_each(transposed, [&](unsigned tap, unsigned pixel) {
            const unsigned x = pixel * input_channels + first, w = (channel * taps + tap) * depth;
            for (unsigned at = team.member; at < depth; at += team.size) {
                total += product(x + at, w + at);
            }
        });
        return team.sum(total);
    }
};

struct Convolution {
    Filters filters;
    Tensor residual;
    Function activation;
};

template <class T> __device__ void convolve(const Convolution& p) {
    await_previous_kernel();
    const Filters& f = p.filters;
    const Team team(f.team);
    if (team.item >= f.output.row_elements) return;

    const T *input = f.input.row<T>(), *weights = f.weights.row<T>();
    float y = f.sum<float>(
        team, [&](unsigned x, unsigned w) { return float(input[x]) * float(weights[w]); });
    if (team.member != 0) return;

    y += float(f.bias.row<T>()[team.item % f.output_channels]);
    if (p.residual.data) y += float(p.residual.row<T>()[team.item]);
    f.output.row<T>()[team.item] = apply(p.activation, y);
}

KERNEL(convolution_f32, Convolution) {
    convolve<float>(p);
}
KERNEL(convolution_f16, Convolution) {
    convolve<Half>(p);
}

struct QuantizedConvolution {
    Filters filters;
    Tensor row_zero_point;  // If present, it replaces input_zero_point.
    const int* weight_zero_points;
    const float* scales;
    int input_zero_point;
    int output_zero_point;
    int least;
    int greatest;
};

KERNEL(quantized_convolution, QuantizedConvolution) {
    await_previous_kernel();
    const Filters& f = p.filters;
    const Team team(f.team);
    if (team.item >= f.output.row_elements) return;

    // Flipping the top bit turns a signed byte into an unsigned one that is greater by 128.
    const int flip = f.input.type == I8 ? 0x80 : 0;
    const unsigned channel = team.item % f.output_channels;
    const Tensor& given = p.row_zero_point;
    const int input_zero = (given.data ? given.load<int>(0) : p.input_zero_point) + flip;
    const int weight_zero = p.weight_zero_points[channel];
    const unsigned char* input = f.input.row<unsigned char>();
    const signed char* weights = f.weights.row<signed char>();

    const unsigned sum = f.sum<unsigned>(team, [&](unsigned x, unsigned w) {
        return ((input[x] ^ flip) - input_zero) * (weights[w] - weight_zero);
    });
    if (team.member != 0) return;

    const int total = sum + f.bias.row<unsigned>()[channel];
    const float y = total * p.scales[channel];
    if (f.output.type == I32) {
        f.output.row<int>()[team.item] = total;
    } else if (f.output.type == F32) {
        f.output.row<float>()[team.item] = y;
    } else {
        const float level = fminf(fmaxf(rintf(y) + p.output_zero_point, p.least), p.greatest);
        f.output.row<unsigned char>()[team.item] = int(level);
    }
}

enum PoolKind : unsigned { POOL_MAX, POOL_AVERAGE, POOL_AVERAGE_WITH_PADDING };

struct Pool {
    Tensor input;
    Tensor output;
    Axis axes[3];
    unsigned channels;
    PoolKind kind;
};

template <class T> __device__ void pool(const Pool& p) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements) return;

    float total = p.kind == POOL_MAX ? -INFINITE : 0;
    unsigned taps = 0;
    const T* input = p.input.row<T>() + index % p.channels;
    const Window window(p.axes, index / p.channels);
    window.for_each(false, [&](unsigned, unsigned pixel) {
        const float value = input[pixel * p.channels];
        total = p.kind == POOL_MAX ? greatest(total, value) : total + value;
        taps++;
    });

    if (p.kind == POOL_AVERAGE_WITH_PADDING) {
        taps = 1;
        for (int axis = 0; axis < 3; axis++) taps *= p.axes[axis].padded_taps(window.steps[axis]);
    }
    p.output.row<T>()[index] = p.kind == POOL_MAX ? total : total / max(taps, 1u);
}

KERNEL(pool_f32, Pool) {
    pool<float>(p);
}

KERNEL(pool_f16, Pool) {
    pool<Half>(p);
}

// Turns a few planes into pixels with channels of zeros added, since tensor cores take no fewer.
struct Interleave {
    Tensor input;
    Tensor output;
    unsigned channels;
    unsigned plane;
};

template <class T> __device__ void interleave(const Interleave& p) {
    constexpr int WIDTH = 4;
    using Pixel = Pack<T, WIDTH>;

    await_previous_kernel();
    const unsigned pixel = thread_in_row();
    if (pixel >= p.output.row_elements / WIDTH) return;

    const unsigned first = pixel / p.plane * p.channels * p.plane + pixel % p.plane;
    Pixel y;
    for (int channel = 0; channel < WIDTH; channel++) {
        const unsigned index = first + channel * p.plane;
        if constexpr (sizeof(T) == 1) {
            y.at[channel] = channel < p.channels ? p.input.row<T>()[index] : 0;
        } else {
            y.at[channel] = channel < p.channels ? p.input.load_float(index) : 0.0f;
        }
    }
    reinterpret_cast<Pixel*>(p.output.row<T>())[pixel] = y;
}

KERNEL(interleave_f32, Interleave) {
    interleave<float>(p);
}
KERNEL(interleave_f16, Interleave) {
    interleave<Half>(p);
}

KERNEL(interleave_bytes, Interleave) {
    interleave<unsigned char>(p);
}
