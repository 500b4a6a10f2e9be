// `softmax(edits(scale * Q K')) V` in float16 on the tensor cores, with float32 sums.
//
// A block takes some queries of one head, and passes over the keys a tile at a time. The scores stay
// in registers: each tile rescales what was summed under a lower maximum. Where queries are few, the
// warps of a block share the keys between them instead, and join their sums at the end.
//
// In a fragment, a lane holds pairs of neighbouring columns of two lines. Each 16 keys are shuffled so
// that a lane's two pairs are four neighbouring keys, whose mask is one load.

#pragma once

#include "maps.cuh"

// Each warp has `BANDS` times 16 queries, and `KEYS` keys of each tile.
template <int KEY_WARPS_, int BANDS_, int KEYS_> struct AttentionTile : Bounds<128, 2> {
    static constexpr int KEY_WARPS = KEY_WARPS_, BANDS = BANDS_, KEYS = KEYS_;
    static constexpr int BLOCK_QUERIES = 4 / KEY_WARPS * BANDS * 16, BLOCK_KEYS = KEY_WARPS * KEYS;
};

// A tensor [image][head][token][column]. The columns of an edit's operand are the keys.
struct Heads {
    Tensor tensor;
    unsigned offset;
    unsigned strides[4];

    template <class T> __device__ T* token(unsigned image, unsigned head, unsigned token) const {
        return tensor.row<T>() +
               (offset + image * strides[0] + head * strides[1] + token * strides[2]);
    }
};

// Four neighbouring scores. Some of their keys may not exist.
struct Scores {
    unsigned image, head, query, first_key, key_count;

    // Their part of an edit's operand. It is `PACKED` only if the keys are a multiple of 4.
    template <class T, Access ACCESS> __device__ Pack<T, 4> load(const Heads& operand) const {
        const T* line = operand.token<T>(image, head, query);
        if constexpr (ACCESS == PACKED) {
            return load_pack<4>(line + min(first_key, key_count - 4));
        } else {
            Pack<T, 4> pack;
            for (int at = 0; at < 4; at++) {
                pack.at[at] = line[min(first_key + at, key_count - 1) * operand.strides[3]];
            }
            return pack;
        }
    }
};

// Which queries give zeros where their weights are NaN.
enum NanGuard : unsigned { GUARD_OFF, GUARD_NO_KEYS, GUARD_ALWAYS };

struct Attention {
    Heads queries;
    Heads keys;
    Heads values;
    Heads output;
    Heads position;  // Of the first query among the keys. It is absent if there is no window.
    i64 keys_before;
    i64 keys_after;
    unsigned skips_far_keys;  // Whether no later edit can bring back a key outside the window.
    unsigned heads;
    unsigned group_size;  // The heads that share their keys and values.
    unsigned query_count;
    unsigned key_count;
    float scale;
    NanGuard guard;
};

// The least and the greatest `key - query` of the keys in a window.
struct Reach {
    static constexpr int FAR = 1 << 30;
    int low = -FAR, high = FAR;

    __device__ Reach(const Attention& p, unsigned image, unsigned head) {
        if (!p.position.tensor.data) return;
        const auto within = [](i64 x, i64 limit) { return max(-limit, min(x, limit)); };
        const i64 position = within(*p.position.token<i64>(image, head, 0), 1ll << 40);
        low = within(position - p.keys_before, FAR);
        high = within(position + p.keys_after, FAR);
    }

    __device__ bool has(int distance) const {
        return distance >= low && distance <= high;
    }
};

// The line of shared memory that a key of the tile takes.
__device__ inline unsigned line_of_key(unsigned key) {
    return (key & ~14) | (key & 2) << 2 | (key & 12) >> 1;
}

// The keys or the values of one tile. Zeros pad a line to whole fragments, and the pitch spreads a
// fragment over all the banks.
template <int COUNT, int DEPTH> struct Tokens {
    static constexpr int PADDED = (DEPTH + 15) / 16 * 16, PIECES = PADDED / 8;
    alignas(16) Half at[COUNT][PADDED + 8];

    // Starts to fetch those from `first` on.
    template <class T>
    __device__ void fetch(const T* tokens, unsigned stride, unsigned first, unsigned end) {
#pragma unroll
        for (int turn = 0; turn < (COUNT * PIECES + 127) / 128; turn++) {
            const unsigned index = turn * 128 + threadIdx.x;
            const unsigned key = index / PIECES, column = index % PIECES * 8;
            if (COUNT * PIECES % 128 != 0 && key >= COUNT) break;
            const bool exists = first + key < end && column < DEPTH;
            const T* source = tokens + (exists ? (first + key) * stride + column : 0);
            Half* target = &at[line_of_key(key)][column];
            if constexpr (IS_SAME<T, Half>) {
                start_copy<16>(target, source, exists);
            } else {
                store_pack(target, convert_pack<Half>(exists ? load_pack<8>(source) : Pack<T, 8>{}));
            }
        }
    }
};

// Two neighbouring columns of `V`, summed with weights of zero: NaN if a column is not finite.
template <class T>
__device__ __noinline__ unsigned weigh_by_zeros(const T* values, unsigned count, unsigned stride) {
    float first = 0, second = 0;
#pragma unroll 1
    for (unsigned key = 0; key < count; key++, values += stride) {
        first += 0 * float(values[0]);
        second += 0 * float(values[1]);
    }
    return pair_of(first, second);
}

// What a lane has of 16 queries: two lines, which it shares with three other lanes.
template <int GROUPS, bool IS_IN_BITS> struct Band {
    float sums[GROUPS][4] = {}, peak[2] = {-INFINITE, -INFINITE}, total[2] = {};

    // The weight of a score. Scores `IS_IN_BITS` have been multiplied by the logarithm of e.
    static __device__ float weigh(float score, float peak) {
        // While every key so far is masked out, there is nothing to measure from.
        const float difference = score - (peak == -INFINITE ? 0 : peak);
        return quick_exp2(IS_IN_BITS ? difference : difference * 1.44269504f);
    }

    // Measures the sums of one line from a peak that is no lower than their own.
    __device__ void raise(int half, float highest) {
        const float fade = weigh(peak[half], highest);
        peak[half] = highest;
        total[half] *= fade;
#pragma unroll
        for (auto& group : sums) {
            group[2 * half] *= fade;
            group[2 * half + 1] *= fade;
        }
    }

    // Turns a tile's scores into weights.
    template <int COUNT> __device__ void admit(float (&scores)[COUNT][4]) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            // `fmaxf` skips a NaN score, which still reaches the total through its exponential.
            float highest = peak[half];
#pragma unroll
            for (auto& group : scores) {
                highest = fmaxf(highest, fmaxf(group[2 * half], group[2 * half + 1]));
            }
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 1));
            raise(half, fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 2)));
#pragma unroll
            for (int at = 0; at < 2 * COUNT; at++) {
                float& score = scores[at / 2][2 * half + at % 2];
                total[half] += score = weigh(score, peak[half]);
            }
        }
    }

    // Takes in the same queries' sums over other keys.
    __device__ void join(Band other) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float highest = fmaxf(peak[half], other.peak[half]);
            raise(half, highest);
            other.raise(half, highest);
            total[half] += other.total[half];
        }
#pragma unroll
        for (int at = 0; at < 4 * GROUPS; at++) sums[at / 4][at % 4] += other.sums[at / 4][at % 4];
    }
};

// `Q`, `K` and `V` are the types in which those are stored. `Edits` is generated.
template <class Tile, class Q, class K, class V, int DEPTH, int VALUE_DEPTH, class Edits>
__device__ void attend(const Attention& p, const Edits& edits, unsigned block) {
    constexpr int BANDS = Tile::BANDS, SIXTEENS = Tile::KEYS / 16;
    struct Stage {
        Tokens<Tile::BLOCK_KEYS, DEPTH> keys;
        Tokens<Tile::BLOCK_KEYS, VALUE_DEPTH> values;
    };
    constexpr int STEPS = decltype(Stage::keys)::PADDED / 16;
    constexpr int GROUPS = decltype(Stage::values)::PADDED / 8;
    Stage* const stages = reinterpret_cast<Stage*>(shared_memory());

    // Under a causal window the last queries have the most work, so they start first.
    const unsigned tiles = (p.query_count + Tile::BLOCK_QUERIES - 1) / Tile::BLOCK_QUERIES;
    const unsigned first_query = (tiles - 1 - block % tiles) * Tile::BLOCK_QUERIES;
    const unsigned head = block / tiles % p.heads, image = block / tiles / p.heads;
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, column = lane % 4 * 2;
    const unsigned top = first_query + warp / Tile::KEY_WARPS * BANDS * 16;
    const unsigned own_keys = warp % Tile::KEY_WARPS * Tile::KEYS;
    // A lane past the last query repeats it, and writes nothing.
    const auto query_of = [&](int eight) {
        return min(top + eight * 8 + lane / 4, p.query_count - 1);
    };
    const K* const keys = p.keys.token<K>(image, head / p.group_size, 0);
    const V* const values = p.values.token<V>(image, head / p.group_size, 0);
    const auto fetch = [&](Stage& stage, unsigned first) {
        stage.keys.fetch(keys, p.keys.strides[2], first, p.key_count);
        stage.values.fetch(values, p.values.strides[2], first, p.key_count);
        commit_copies();
    };
    await_previous_kernel();

    const Reach reach(p, image, head);
    int start = 0, end = p.key_count;
    if (p.skips_far_keys) {
        start = max(int(first_query) + reach.low, 0) / 16 * 16;
        end = min(i64(first_query) + Tile::BLOCK_QUERIES + reach.high, i64(end));
    }
    if (start < end) fetch(stages[0], start);

    unsigned queries[BANDS][STEPS][4] = {};
#pragma unroll
    for (int eight = 0; eight < 2 * BANDS; eight++) {
        const Q* token = p.queries.token<Q>(image, head, query_of(eight)) + column;
#pragma unroll
        for (int piece = 0; piece < DEPTH / 8; piece++) {
            const Pack<Q, 2> pair = load_pack<2>(token + piece * 8);
            unsigned& word = queries[eight / 2][piece / 2][piece % 2 * 2 + eight % 2];
            if constexpr (IS_SAME<Q, Half>) word = reinterpret<unsigned>(pair);
            else word = pair_of(pair.at[0], pair.at[1]);
        }
    }

    using OwnBand = Band<GROUPS, Edits::ARE_NONE>;
    OwnBand bands[BANDS];
    const float scale = Edits::ARE_NONE ? p.scale * 1.44269504f : p.scale;
#pragma unroll 1
    for (int first = start, turn = 0; first < end; first += Tile::BLOCK_KEYS, turn ^= 1) {
        const auto key_of = [&](int sixteen) {
            return first + own_keys + sixteen * 16 + 2 * column;
        };
        typename Edits::Loaded operands[2 * BANDS][SIXTEENS];
#pragma unroll
        for (int at = 0; at < 2 * BANDS * SIXTEENS; at++) {
            const int eight = at / SIXTEENS, sixteen = at % SIXTEENS;
            operands[eight][sixteen] =
                edits.load(Scores{image, head, query_of(eight), key_of(sixteen), p.key_count});
        }

        await_copies<0>();
        __syncthreads();
        if (first + Tile::BLOCK_KEYS < end) fetch(stages[turn ^ 1], first + Tile::BLOCK_KEYS);
        if (top >= p.query_count || first + own_keys >= p.key_count) continue;
        const Stage& stage = stages[turn];

        float scores[BANDS][2 * SIXTEENS][4] = {};
#pragma unroll
        for (int at = 0; at < STEPS * SIXTEENS; at++) {
            const int step = at / SIXTEENS, sixteen = at % SIXTEENS;
            const unsigned line = own_keys + sixteen * 16 + lane / 16 * 8 + lane % 8;
            unsigned b[4];
            load_matrices(b, &stage.keys.at[line][step * 16 + lane / 8 % 2 * 8]);
#pragma unroll
            for (int band = 0; band < BANDS; band++) {
                multiply_add<Half>(scores[band][2 * sixteen], queries[band][step], b[0], b[1]);
                multiply_add<Half>(scores[band][2 * sixteen + 1], queries[band][step], b[2], b[3]);
            }
        }

        const auto for_each_score = [&](auto visit) {
#pragma unroll
            for (int index = 0; index < 8 * BANDS * SIXTEENS; index++) {
                const int at = index % 4, sixteen = index / 4 % SIXTEENS;
                const int eight = index / 4 / SIXTEENS;
                float& score = scores[eight / 2][2 * sixteen + at / 2][eight % 2 * 2 + at % 2];
                visit(score, eight, sixteen, at);
            }
        };
        for_each_score([&](float& score, int eight, int sixteen, int at) {
            const bool is_near = reach.has(key_of(sixteen) + at - query_of(eight));
            score = edits.apply(score * scale, operands[eight][sixteen], at, is_near);
        });
        if (first + Tile::BLOCK_KEYS > p.key_count) {
            for_each_score([&](float& score, int, int sixteen, int at) {
                if (key_of(sixteen) + at >= p.key_count) score = -INFINITE;
            });
        }
#pragma unroll
        for (int band = 0; band < BANDS; band++) bands[band].admit(scores[band]);

#pragma unroll
        for (int sixteen = 0; sixteen < SIXTEENS; sixteen++) {
            unsigned weights[BANDS][4], b[4];
#pragma unroll
            for (int at = 0; at < 4 * BANDS; at++) {
                const float* pair = &scores[at / 4][2 * sixteen + at % 4 / 2][at % 2 * 2];
                weights[at / 4][at % 4] = pair_of(pair[0], pair[1]);
            }
#pragma unroll
            for (int group = 0; group < GROUPS; group += 2) {
                const unsigned line = own_keys + sixteen * 16 + lane % 16;
                load_matrices<true>(b, &stage.values.at[line][(group + lane / 16) * 8]);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    multiply_add<Half>(bands[band].sums[group], weights[band], b[0], b[1]);
                    multiply_add<Half>(bands[band].sums[group + 1], weights[band], b[2], b[3]);
                }
            }
        }
    }

    if constexpr (Tile::KEY_WARPS > 1) {
        static_assert(BANDS == 1 && 3 * WARP * sizeof(OwnBand) <= 2 * sizeof(Stage));
        OwnBand* const others = reinterpret_cast<OwnBand*>(stages);
        __syncthreads();
        if (own_keys > 0) others[threadIdx.x - WARP] = bands[0];
        __syncthreads();
        if (own_keys > 0) return;
#pragma unroll
        for (int other = 0; other < Tile::KEY_WARPS - 1; other++) {
            bands[0].join(others[threadIdx.x + other * WARP]);
        }
    }

#pragma unroll
    for (int eight = 0; eight < 2 * BANDS; eight++) {
        // If every key is masked out, the divisor is zero and the sums already have weights of zero.
        // If it is NaN, so are the sums, whatever the values were.
        const OwnBand& band = bands[eight / 2];
        float divisor = band.total[eight % 2];
        divisor += __shfl_xor_sync(ALL_LANES, divisor, 1);
        divisor += __shfl_xor_sync(ALL_LANES, divisor, 2);
        const float factor = p.guard != GUARD_OFF && divisor == 0 ? 0 : 1 / divisor;
        if (top + eight * 8 + lane / 4 >= p.query_count) continue;

        Half* token = p.output.token<Half>(image, head, query_of(eight)) + column;
        const auto write = [&](int group, unsigned pair) {
            *reinterpret_cast<unsigned*>(token + group * 8) = pair;
        };
#pragma unroll
        for (int group = 0; group < VALUE_DEPTH / 8; group++) {
            const float* pair = &band.sums[group][eight % 2 * 2];
            write(group, pair_of(pair[0] * factor, pair[1] * factor));
        }
        if (p.guard == GUARD_ALWAYS && divisor != divisor) {
#pragma unroll 1
            for (int group = 0; group < VALUE_DEPTH / 8; group++) {
                const V* columns = values + column + group * 8;
                write(group, weigh_by_zeros(columns, p.key_count, p.values.strides[2]));
            }
        }
    }
}
