// Kernels that read between the pixels of an image. A thread makes one element of the output.
//
// Where the host rounds a product before it adds, so does `product` here, since a coordinate that
// differs in its last bit may pick another pixel.

#include "common.cuh"

enum Filter : unsigned { NEAREST, LINEAR, CUBIC };

__device__ inline float product(float a, float b) {
    return __fmul_rn(a, b);
}

__device__ inline double product(double a, double b) {
    return __dmul_rn(a, b);
}

// The weight of a tap at a distance `x`.
template <class T> __device__ T filter_weight(Filter filter, T x, T a) {
    if (filter == NEAREST) return 1;
    if (filter == LINEAR) return x >= 1 ? 0 : 1 - x;
    if (x >= 2) return 0;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

// The nearest of `size` entries. NaN gives the first.
template <class T> __device__ unsigned clamped(T at, unsigned size) {
    return min(to_integer<unsigned>(at), size - 1);
}

enum Coordinates : unsigned {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    TF_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP
};

enum Rounding : unsigned { HALF_DOWN, HALF_UP, FLOOR, CEIL, BY_SCALE };

struct Resize {
    Tensor input;
    Tensor parameters;
    Tensor output;
    unsigned from;
    unsigned to;
    Divisor lines;  // By `to`.
    Divisor inner;
    Filter filter;
    Coordinates coordinates;
    Rounding rounding;
    unsigned is_sized;
    unsigned exclude_outside;
    unsigned antialias;
    float cubic_coefficient;
    float extrapolation;
};

__device__ inline float source_of(const Resize& p, float position, float scale) {
    const float from = p.from, to = p.to;
    switch (p.coordinates) {
    case HALF_PIXEL: return (position + 0.5f) / scale - 0.5f;
    case HALF_PIXEL_SYMMETRIC:
        return double(from / 2 * (1 - to / (scale * from))) + (position + 0.5) / scale - 0.5;
    case PYTORCH_HALF_PIXEL: return p.to == 1 ? 0 : (position + 0.5f) / scale - 0.5f;
    case TF_HALF_PIXEL: return (position + 0.5f) / scale;
    case ALIGN_CORNERS: return p.to == 1 ? 0 : position * (from - 1) / (to - 1);
    case ASYMMETRIC: return position / scale;
    default:
        const float start = p.parameters.load_float(1), end = p.parameters.load_float(2);
        if (p.to == 1) return product(0.5f * (start + end), from - 1);
        return product(start, from - 1) + position * (end - start) * (from - 1) / (to - 1);
    }
}

__device__ inline float rounded(Rounding rounding, float source, float scale) {
    constexpr float TIE = 1e-6f;
    switch (rounding) {
    case HALF_DOWN: return ceilf(source - 0.5f - TIE);
    case HALF_UP: return floorf(source + 0.5f + TIE);
    case FLOOR: return floorf(source);
    case CEIL: return ceilf(source);
    default: return scale < 1 ? ceilf(source) : floorf(source);
    }
}

// The `WIDTH` neighbouring elements from `index` on. `read` fetches as many of the input.
template <class T, int WIDTH, class Read>
__device__ Pack<T, WIDTH> resized(const Resize& p, unsigned index, Read read) {
    const unsigned column = p.inner.take(index), position = p.lines.take(index);
    const float scale = p.is_sized ? float(p.to) / p.from : p.parameters.load_float(0);
    const float end = float(p.from) - 1;
    float source = source_of(p, position, scale);
    Pack<T, WIDTH> sums = {};
    if (p.coordinates == CROP && !(source >= 0 && source <= end)) {
        for (T& sum : sums.at) sum = p.extrapolation;
        return sums;
    }

    const auto entry = [&](float at) {
        return read((index * p.from + clamped(at, p.from)) * p.inner.value + column);
    };
    if (p.filter == NEAREST) return entry(rounded(p.rounding, source, scale));
    if (p.filter == LINEAR && !p.antialias) source = least(greatest(source, 0.0f), end);

    const float narrowing = p.antialias ? fminf(fmaxf(scale, (p.to - 0.5f) / p.from), 1) : 1;
    const unsigned reach = ceilf((p.filter == LINEAR ? 1 : 2) / narrowing);
    const float first = floorf(source) + 1 - reach;
    T total = 0;
#pragma unroll 2
    for (unsigned tap = 0; tap < 2 * reach; tap++) {
        const float at = first + tap, distance = fabsf(at - source) * narrowing;
        const Pack<T, WIDTH> entries = entry(at);
        const bool is_excluded = p.exclude_outside && !(at >= 0 && at <= end);
        const float weight =
            is_excluded ? 0 : filter_weight(p.filter, distance, p.cubic_coefficient);
        if (weight == 0 && (p.antialias || p.coordinates == CROP)) continue;
        for (int lane = 0; lane < WIDTH; lane++) sums.at[lane] += entries.at[lane] * weight;
        total += weight;
    }
    if (p.antialias || p.exclude_outside) {
        for (T& sum : sums.at) sum /= total;
    }
    return sums;
}

template <class T> __device__ void resize_element(const Resize& p, unsigned index) {
    const auto read = [&](unsigned at) { return Pack<T, 1>{p.input.load<T>(at)}; };
    p.output.store(index, resized<T, 1>(p, index, read).at[0]);
}

KERNEL(resize, Resize) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements) return;

    if (p.output.type == F64) resize_element<double>(p, index);
    else resize_element<float>(p, index);
}

// For `float16` whose `inner` is a multiple of 8.
KERNEL(resize_f16_by_8, Resize) {
    await_previous_kernel();
    const unsigned index = thread_in_row() * 8;
    if (index >= p.output.row_elements) return;

    const auto read = [&](unsigned at) {
        return convert_pack<float>(load_pack<8>(p.input.row<Half>() + at));
    };
    store_pack(p.output.row<Half>() + index, convert_pack<Half>(resized<float, 8>(p, index, read)));
}

enum Padding : unsigned { ZEROS, BORDER, REFLECTION };

struct GridSample {
    Tensor input;
    Tensor grid;
    Tensor output;
    unsigned channels;
    unsigned pixels;
    unsigned points;
    unsigned axes;
    unsigned sizes[3];  // The last axis first, as a point's coordinates are.
    Filter filter;
    Padding padding;
    unsigned align_corners;
};

template <class T> __device__ T sampled(const GridSample& p, unsigned index) {
    const unsigned plane = index / p.points, width = 1 << p.filter;
    const unsigned point = plane / p.channels * p.points + index % p.points;

    T sum = 0;
    for (unsigned tap = 0; tap < 1 << p.filter * p.axes; tap++) {
        T weight = 1;
        bool is_zero = false;
        unsigned offset = 0, stride = 1;
        for (unsigned axis = 0, rest = tap; axis < p.axes; axis++, rest /= width) {
            const unsigned size = p.sizes[axis];
            const T edge = p.align_corners ? 0 : T(-0.5), span = size - p.align_corners;
            const T at = product(p.grid.row<T>()[point * p.axes + axis] + 1, span / 2) + edge;

            const int step = int(rest % width) - (p.filter == CUBIC);
            T pixel = p.filter == NEAREST ? rint(at) : floor(at) + step;
            weight *= filter_weight(p.filter, fabs(pixel - at), T(-0.75));
            if (p.padding == REFLECTION && span > 0) {
                pixel = edge + span - fabs(fmod(fabs(pixel - edge), 2 * span) - span);
            }
            const unsigned inside = clamped(pixel, size);
            is_zero |= p.padding == ZEROS && inside != pixel;
            offset += inside * stride;
            stride *= size;
        }
        sum += weight * (is_zero ? 0 : p.input.load<T>(plane * p.pixels + offset));
    }
    return sum;
}

KERNEL(grid_sample, GridSample) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements) return;

    if (p.output.type == F64) return p.output.store(index, sampled<double>(p, index));
    p.output.store(index, sampled<float>(p, index));
}

// Both images are channels-last.
struct RoiAlign {
    Fault* faults;
    Tensor input;
    Tensor boxes;
    Tensor indices;
    Tensor output;
    unsigned images;
    unsigned channels;
    unsigned height;
    unsigned width;
    unsigned rows;
    unsigned columns;
    unsigned bins_per_thread;
    unsigned sampling_ratio;
    unsigned takes_max;
    unsigned half_pixel;
    float spatial_scale;
};

// The samples of one bin along one side of a box.
struct Samples {
    float start;
    float length;
    unsigned size;
    unsigned count;
    // Those that may be on the image. Leaving out the others bounds a huge box's work.
    unsigned first;
    unsigned end;

    __device__ Samples(const RoiAlign& p, unsigned corner, unsigned bin, unsigned bins,
                       unsigned size)
        : size(size) {
        const float shift = p.half_pixel ? 0.5f : 0;
        const float low = product(p.boxes.load_float(corner), p.spatial_scale) - shift;
        const float high = product(p.boxes.load_float(corner + 2), p.spatial_scale) - shift;
        length = (high - low < 1 && !p.half_pixel ? 1 : high - low) / bins;
        start = low + product(float(bin), length);
        count = p.sampling_ratio ? p.sampling_ratio : to_integer<unsigned>(ceilf(length));

        first = 0;
        end = count;
        if (p.sampling_ratio == 0 && count > 2) {
            const float step = length / count;
            first = to_integer<unsigned>((-1 - start) / step - 1);
            end = min(to_integer<unsigned>((size - start) / step + 2), count);
            end = min(u64(end), first + 2 * u64(size) + 8);
        }
    }

    // Whether a sample is on the image, and if so the pixel before it and how far it is past that.
    __device__ bool locate(unsigned sample, unsigned& pixel, float& fraction) const {
        const float at = start + (sample + 0.5f) * length / count;
        const float inside = least(greatest(at, 0.0f), float(size - 1));
        pixel = clamped(inside, size);
        fraction = inside - pixel;
        return !(at < -1 || at > size);
    }
};

template <class T> __device__ T pooled(const RoiAlign& p, unsigned roi, unsigned bin, unsigned origin) {
    const Samples down(p, 4 * roi + 1, bin / p.columns, p.rows, p.height);
    const Samples across(p, 4 * roi, bin % p.columns, p.columns, p.width);
    const u64 samples = max(u64(down.count) * across.count, u64(1));

    T result = p.takes_max ? -INFINITE : 0;
    u64 inside = 0;
    for (unsigned i = down.first, y; i < down.end; i++) {
        float dy, dx;
        if (!down.locate(i, y, dy)) continue;
        for (unsigned j = across.first, x; j < across.end; j++) {
            if (!across.locate(j, x, dx)) continue;
            inside++;
#pragma unroll 1
            for (unsigned corner = 0; corner < 4; corner++) {
                const unsigned below = corner / 2, right = corner % 2;
                const unsigned pixel =
                    min(y + below, p.height - 1) * p.width + min(x + right, p.width - 1);
                const float weight = (below ? dy : 1 - dy) * (right ? dx : 1 - dx);
                const T term = p.input.load<T>(origin + pixel * p.channels) * weight;
                result = p.takes_max ? greatest(result, term) : result + term;
            }
        }
    }
    // A sample outside the image counts as zero.
    if (!p.takes_max) return result / samples;
    return inside < samples ? greatest(result, T(0)) : result;
}

KERNEL(roi_align, RoiAlign) {
    await_previous_kernel();
    const unsigned thread = thread_in_row(), bins = p.rows * p.columns;
    if (thread >= p.output.row_elements / p.bins_per_thread) return;

    const unsigned channel = thread % p.channels, first = thread / p.channels * p.bins_per_thread;
    const unsigned roi = first / bins;
    const i64 image = p.indices.row<i64>()[roi];
    if (u64(image) >= p.images) return report(p.faults, INDEX_OUT_OF_RANGE, image, p.images);

    const unsigned origin = image * p.height * p.width * p.channels + channel;
    for (unsigned bin = first; bin < first + p.bins_per_thread; bin++) {
        const unsigned index = bin * p.channels + channel;
        if (p.output.type == F64) {
            p.output.store(index, pooled<double>(p, roi, bin % bins, origin));
        } else {
            p.output.store(index, pooled<float>(p, roi, bin % bins, origin));
        }
    }
}
