// The head for dense layers, convolutions and matrix products, on the tensor cores.
//
// Each is `pixels` by `depth` times `depth` by `width`. A convolution gathers its left factor as it
// loads it: the depth runs through the taps, and through the channels within each. The pixels of all
// rows of the batch follow each other, so that a tile may span rows.
//
// A block computes one tile. It passes through the depth 128 bytes at a time, with the next steps on
// their way into shared memory. The blocks of a cluster share the depth of one tile between them.

#pragma once

#include "maps.cuh"

// A factor whose lines have their elements side by side.
struct Factor {
    Tensor tensor;
    unsigned offset;
    unsigned line_stride;
    unsigned group_stride;

    __device__ unsigned index(unsigned group, unsigned line) const {
        return offset + group * group_stride + line * line_stride;
    }
};

// Where a transposed convolution puts its results along one axis.
struct Spread {
    Divisor phases;
    unsigned cropped;
    unsigned output;
};

struct Product {
    Factor input;
    Factor weights;
    Tensor library_sums;
    unsigned depth;
    unsigned width;  // Of one group.
    unsigned output_pixel_stride;
    unsigned output_group_stride;
    unsigned padding;  // A word of what lies outside the image, if that is bytes.
    Divisor pixels;    // Of one row.
    Divisor channels;  // Of one tap.
    Divisor taps_across;
    Slide down;
    Slide across;
    Divisor filters;  // Of one phase of a transposed convolution.
    Spread spread_down;
    Spread spread_across;
};

// How the grid covers the product. The grid's y index counts rows only if each has its own weights.
struct Tiling {
    unsigned pixels;  // Of all the rows that share their weights.
    Divisor split;    // The blocks of a cluster.
    Divisor column_tiles;
    Divisor groups;
};

enum ProductKind { POINTWISE, WINDOWED, TRANSPOSED };

constexpr int STEP_BYTES = 128;

template <int HEIGHT_, int WIDTH_, int STAGES_> struct Tile : Bounds<2 * HEIGHT_, 256 / HEIGHT_> {
    static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_, STAGES = STAGES_;
    static constexpr int STAGE_BYTES = (HEIGHT + WIDTH) * STEP_BYTES;
    // Between the lines of sums in shared memory. It spreads a fragment over all the banks.
    static constexpr int PITCH = WIDTH + 8;
};

// Stands for a tile where a library has computed the sums, and only the maps are left.
struct Tail : Bounds<256, 2> {};

// Where 16 bytes of a line are in a stage. Lines that are read together fall on different banks.
__device__ inline unsigned swizzled(unsigned line, unsigned piece) {
    return line * STEP_BYTES + (piece ^ line % 8) * 16;
}

// What one thread copies of each step: the same 16 bytes of several lines, in parts of `BYTES`.
template <class Tile, class T, ProductKind KIND, int BYTES> struct Loader {
    static constexpr int LINES = Tile::THREADS / 8;
    static constexpr int PIXELS = Tile::HEIGHT / LINES, FILTERS = (Tile::WIDTH + LINES - 1) / LINES;
    // No tap brings this position into an image.
    static constexpr unsigned NOWHERE = 1u << 31;

    const Product& p;
    const unsigned line = threadIdx.x / 8, piece = threadIdx.x % 8;
    // A filter past the last repeats it, and its sums are never stored.
    const T* filters[FILTERS];
    struct {
        const T* start;        // Of its line, or of its row if it has a window.
        unsigned index, y, x;  // Of the first tap. They wrap where it is outside the image.
    } pixels[PIXELS];

    __device__ Loader(const Product& p, unsigned first_pixel, unsigned pixel_count, unsigned group,
                      unsigned first_filter)
        : p(p) {
#pragma unroll
        for (int turn = 0; turn < FILTERS; turn++) {
            const unsigned filter = min(first_filter + turn * LINES + line, p.width - 1);
            filters[turn] = p.weights.tensor.row<T>() + p.weights.index(group, filter);
        }

#pragma unroll
        for (int turn = 0; turn < PIXELS; turn++) {
            auto& own = pixels[turn];
            unsigned row = first_pixel + turn * LINES + line;
            const bool exists = row < pixel_count;
            row = exists ? row : 0;
            unsigned pixel = p.pixels.take(row);
            own.y = own.x = 0;
            if constexpr (KIND != POINTWISE) {
                own.x = p.across.source(p.across.output.take(pixel), 0);
                own.y = p.down.source(p.down.output.take(pixel), 0);
                pixel = (pixel * p.down.input + own.y) * p.across.input + own.x;
            }
            own.y = exists ? own.y : NOWHERE;
            own.index = p.input.index(group, pixel);
            const T* start = p.input.tensor.template row<T>(blockIdx.y + row);
            own.start = computed_now(KIND == POINTWISE ? start + own.index : start);
        }
    }

    __device__ unsigned depth_of(unsigned step, int part) const {
        return (step * STEP_BYTES + piece * 16 + part * BYTES) / sizeof(T);
    }

    __device__ void copy_weights(unsigned step, char* stage) const {
        char* target = stage + swizzled(Tile::HEIGHT + line, piece);
        if (Tile::WIDTH < LINES && line >= Tile::WIDTH) return;
#pragma unroll
        for (int part = 0; part < 16 / BYTES; part++) {
            const unsigned at = depth_of(step, part);
#pragma unroll
            for (int turn = 0; turn < FILTERS; turn++) {
                start_copy<BYTES>(target + turn * LINES * STEP_BYTES + part * BYTES,
                                  filters[turn] + at, at < p.depth);
            }
        }
    }

    // Brings the weights of some steps as far as the L2 cache.
    __device__ void prefetch_weights(unsigned first, unsigned end) const {
#pragma unroll 1
        for (unsigned step = first + piece; step < end; step += 8) {
            for (const T* filter : filters) prefetch(filter + step * (STEP_BYTES / sizeof(T)));
        }
    }

    __device__ void copy_pixels(unsigned step, char* stage) const {
#pragma unroll
        for (int part = 0; part < 16 / BYTES; part++) {
            const unsigned at = depth_of(step, part);
            unsigned distance = at, down = 0, across = 0;
            if constexpr (KIND != POINTWISE) {
                unsigned tap = at;
                const unsigned channel = p.channels.take(tap);
                across = p.taps_across.take(tap) * p.across.dilation;
                down = tap * p.down.dilation;
                distance = (down * p.across.input + across) * p.input.line_stride + channel;
            }

#pragma unroll
            for (int turn = 0; turn < PIXELS; turn++) {
                const auto& own = pixels[turn];
                const bool is_inside = KIND == POINTWISE ? own.y != NOWHERE
                                                         : own.y + down < p.down.input &&
                                                               own.x + across < p.across.input;
                const bool exists = is_inside && at < p.depth;
                char* target = stage + swizzled(line, piece) + turn * LINES * STEP_BYTES;
                target += part * BYTES;
                if (sizeof(T) == 1 && KIND != POINTWISE && !exists) {
                    Pack<unsigned, BYTES / 4> padding;
                    for (unsigned& word : padding.at) word = p.padding;
                    store_pack(reinterpret_cast<unsigned*>(target), padding);
                } else {
                    const T* source = own.start + (KIND == POINTWISE ? at : own.index + distance);
                    start_copy<BYTES, KIND != POINTWISE>(target, source, exists);
                }
            }
        }
    }
};

template <class T> struct SumOf {
    using Type = int;
};
template <> struct SumOf<Half> {
    using Type = float;
};

// A warp's part of the tile's sums, in its registers.
template <class Tile, class T> struct Accumulator {
    using Sum = typename SumOf<T>::Type;
    static constexpr bool IS_WARPGROUP = HAS_WARPGROUPS && IS_SAME<T, Half>;
    // Of 16 lines each. A squarer part reads less of shared memory.
    static constexpr int BANDS = IS_WARPGROUP || Tile::WIDTH < 32 ? 1 : 2;
    static constexpr int GROUPS = Tile::WIDTH / BANDS / 8;

    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const unsigned top = warp / BANDS * BANDS * 16, left = warp % BANDS * GROUPS * 8;
    // The shuffle tells the compiler that all lanes have the same.
    const unsigned warpgroup = Tile::HEIGHT > 64 ? __shfl_sync(ALL_LANES, warp / 4, 0) : 0;
    Sum sums[BANDS][GROUPS][4] = {};

    // Once a thread's copies have arrived, this waits for all the others'.
    __device__ void await_stage() const {
        if constexpr (IS_WARPGROUP) publish_to_warpgroups();
        __syncthreads();
    }

    // Adds the product of a stage, and calls `meanwhile` once.
    template <class Action> __device__ void add(const char* stage, Action meanwhile) {
        const char* weights = stage + Tile::HEIGHT * STEP_BYTES;
        if constexpr (IS_WARPGROUP) {
            start_warpgroup_product(sums[0], stage + warpgroup * 64 * STEP_BYTES, weights);
            meanwhile();
            await_warpgroup_product(sums[0]);
        } else {
            meanwhile();
#pragma unroll
            for (int piece = 0; piece < 8; piece += 2) add_pieces(stage, weights, piece);
        }
    }

    __device__ void add_pieces(const char* pixels, const char* weights, unsigned piece) {
        unsigned a[BANDS][4], b[4];
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const unsigned line = top + band * 16 + lane % 16;
            load_matrices(a[band], pixels + swizzled(line, piece + lane / 16));
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group += 2) {
            const unsigned line = left + group * 8 + lane / 16 * 8 + lane % 8;
            load_matrices(b, weights + swizzled(line, piece + lane / 8 % 2));
#pragma unroll
            for (int band = 0; band < BANDS; band++) {
                multiply_add<T>(sums[band][group], a[band], b[0], b[1]);
                multiply_add<T>(sums[band][group + 1], a[band], b[2], b[3]);
            }
        }
    }

    __device__ void write(Sum* tile) const {
        Sum* first = tile + (top + lane / 4) * Tile::PITCH + left + lane % 4 * 2;
#pragma unroll
        for (int eight = 0; eight < 2 * BANDS; eight++) {
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const Sum* pair = &sums[eight / 2][group][eight % 2 * 2];
                store_pack(first + eight * 8 * Tile::PITCH + group * 8,
                           Pack<Sum, 2>{pair[0], pair[1]});
            }
        }
    }
};

// Which element of a row a sum is. False if a transposed convolution crops it.
template <ProductKind KIND>
__device__ bool find_element(const Product& p, unsigned pixel, unsigned group, unsigned column,
                             unsigned& element) {
    if constexpr (KIND == TRANSPOSED) {
        const auto spread = [&](const Slide& slide, const Spread& axis) {
            const unsigned step = slide.output.take(pixel), phase = axis.phases.take(column);
            return step * axis.phases.value + phase - axis.cropped;
        };
        const unsigned filter = p.filters.take(column);
        const unsigned x = spread(p.across, p.spread_across), y = spread(p.down, p.spread_down);
        pixel = (pixel * p.spread_down.output + y) * p.spread_across.output + x;
        element = pixel * p.filters.value + filter;
        return y < p.spread_down.output && x < p.spread_across.output;
    } else {
        element = pixel * p.output_pixel_stride + group * p.output_group_stride + column;
        return true;
    }
}

// Adds the sums that the other blocks of the cluster have at `own`, with several loads on their way.
template <class Sum, int WIDTH>
__device__ void add_other_parts(Pack<Sum, WIDTH>& sums, const Sum* own, unsigned rank,
                                unsigned split) {
#pragma unroll 1
    for (unsigned first = 1; first < split; first += 3) {
        Pack<Sum, WIDTH> parts[3] = {};
#pragma unroll
        for (int turn = 0; turn < 3; turn++) {
            const unsigned other = first + turn;
            if (other < split) parts[turn] = load_pack<WIDTH>(in_block(own, rank ^ other));
        }
#pragma unroll
        for (int at = 0; at < 3 * WIDTH; at++) {
            sums.at[at % WIDTH] = plus(sums.at[at % WIDTH], parts[at / WIDTH].at[at % WIDTH]);
        }
    }
}

template <class Tile, class T, ProductKind KIND, int BYTES, class Maps>
__device__ void multiply_tile(const Product& p, const Tiling& tiling, const Maps& maps,
                              unsigned block) {
    using Sum = typename SumOf<T>::Type;
    constexpr int AHEAD = Tile::STAGES - 1;
    char* const stages = shared_memory();
    const auto stage = [&](unsigned index) { return stages + index * Tile::STAGE_BYTES; };

    const unsigned split = tiling.split.value, rank = tiling.split.take(block);
    const unsigned first_filter = tiling.column_tiles.take(block) * Tile::WIDTH;
    const unsigned group = tiling.groups.take(block), first_pixel = block * Tile::HEIGHT;
    const unsigned all_steps = (p.depth * unsigned(sizeof(T)) + STEP_BYTES - 1) / STEP_BYTES;
    const unsigned first_step = all_steps * rank >> tiling.split.shift;
    const unsigned steps = (all_steps * (rank + 1) >> tiling.split.shift) - first_step;
    const Loader<Tile, T, KIND, BYTES> loader(p, first_pixel, tiling.pixels, group, first_filter);

    // Constant weights need not wait for the kernel ahead of this one.
    const bool are_constant = p.weights.tensor.row_elements == 0;
    const unsigned early_steps = min(steps, AHEAD);
    if (!are_constant) await_previous_kernel();
#pragma unroll 1
    for (unsigned step = 0; step < early_steps; step++) {
        loader.copy_weights(first_step + step, stage(step));
    }
    if (are_constant) {
        if (first_pixel == 0) loader.prefetch_weights(first_step + AHEAD, first_step + steps);
        await_previous_kernel();
    }
#pragma unroll 1
    for (unsigned step = 0; step < AHEAD; step++) {
        if (step < steps) loader.copy_pixels(first_step + step, stage(step));
        commit_copies();
    }

    // Each thread finishes the same pack of several lines, a few lines at once. The blocks of a
    // cluster take the lines in turns.
    constexpr int PACKS = Tile::WIDTH / Maps::WIDTH, LINES = Tile::THREADS / PACKS;
    constexpr int TURNS = Tile::HEIGHT / LINES, AT_ONCE = TURNS < 4 ? TURNS : 4;
    const unsigned column = threadIdx.x % PACKS * Maps::WIDTH;
    const auto line_of = [&](int turn) {
        return (turn * LINES + threadIdx.x / PACKS) * split + rank;
    };
    struct {
        typename Maps::Loaded operands;
        unsigned row;
        bool exists;
    } packs[AT_ONCE];
    const auto load_packs = [&](int first_turn) {
#pragma unroll
        for (int turn = 0; turn < AT_ONCE; turn++) {
            const unsigned line = line_of(first_turn + turn), filter = first_filter + column;
            unsigned row = first_pixel + line, element;
            auto& pack = packs[turn];
            pack.exists = line < Tile::HEIGHT && row < tiling.pixels && filter < p.width;
            pack.exists &= find_element<KIND>(p, p.pixels.take(row), group, filter, element);
            pack.row = blockIdx.y + row;
            if (pack.exists) pack.operands = maps.load(maps.find(pack.row, element));
        }
    };
    if constexpr (TURNS == AT_ONCE) load_packs(0);

    Accumulator<Tile, T> accumulator;
#pragma unroll 1
    for (unsigned step = 0, current = 0, spare = AHEAD; step < steps; step++) {
        await_copies<AHEAD - 1>();
        accumulator.await_stage();
        accumulator.add(stage(current), [&] {
            if (step + AHEAD < steps) {
                loader.copy_weights(first_step + step + AHEAD, stage(spare));
                loader.copy_pixels(first_step + step + AHEAD, stage(spare));
            }
            commit_copies();
        });
        spare = current;
        current = current == AHEAD ? 0 : current + 1;
    }

    Sum* const tile = reinterpret_cast<Sum*>(stages);
    __syncthreads();
    accumulator.write(tile);
    synchronize_cluster(split);

#pragma unroll 1
    for (int first_turn = 0; first_turn < TURNS; first_turn += AT_ONCE) {
        if constexpr (TURNS > AT_ONCE) load_packs(first_turn);
#pragma unroll
        for (int turn = 0; turn < AT_ONCE; turn++) {
            if (!packs[turn].exists) continue;
            const Sum* own = tile + line_of(first_turn + turn) * Tile::PITCH + column;
            Pack<Sum, Maps::WIDTH> sums = load_pack<Maps::WIDTH>(own);
            if (split > 1) add_other_parts(sums, own, rank, split);
            maps.store(packs[turn].row, packs[turn].operands, sums);
        }
    }
    // No block may leave while another reads its sums.
    if (split > 1) meet_cluster();
}

// `T` is the type of the input, and `BYTES` is how much of a line may be copied at once.
template <class Variant, class T, ProductKind KIND, int BYTES, class Maps>
__device__ void multiply(const Product& p, const Tiling& tiling, const Maps& maps, unsigned block) {
    if constexpr (IS_SAME<Variant, Tail>) {
        const unsigned element = (block * blockDim.x + threadIdx.x) * Maps::WIDTH;
        await_previous_kernel();
        if (element >= maps.space.elements) return;
        const auto sums = load_pack<Maps::WIDTH>(p.library_sums.row<T>() + element);
        maps.store(blockIdx.y, maps.load(maps.find(blockIdx.y, element)),
                   convert_pack<float>(sums));
    } else {
        multiply_tile<Variant, T, KIND, BYTES>(p, tiling, maps, block);
    }
}
