// `softmax(scale * Q K' + mask) V` in float16 on the tensor cores, with float32 sums.
//
// A block takes 64 queries of one head, 16 to a warp, and passes over the keys 64 at a time. The
// scores stay in registers: each tile rescales what was summed under a lower maximum.
//
// In a fragment of `mma`, a lane holds pairs of neighbouring columns, from column `2 * (lane % 4)`,
// of rows `lane / 4` and `lane / 4 + 8`. Each 16 keys are shuffled so that a lane's two pairs are
// four neighbouring keys, whose mask is one load.

#include "common.cuh"

constexpr int TILE = 64;
constexpr int ATTENTION_THREADS = 128;

struct Heads {
    Tensor tensor;
    unsigned offset;
    unsigned image_stride;
    unsigned head_stride;
    unsigned token_stride;

    template <class T> __device__ T* token(unsigned image, unsigned head, unsigned token) const {
        return tensor.row<T>() +
               (offset + image * image_stride + head * head_stride + token * token_stride);
    }
};

// Which queries give zeros where their weights are NaN.
enum NanGuard : unsigned { GUARD_OFF, GUARD_NO_KEYS, GUARD_ALWAYS };

struct Attention {
    Heads queries;
    Heads keys;
    Heads values;
    Heads output;
    Heads mask;  // Float32. Its tokens are queries.
    unsigned mask_key_stride;
    unsigned heads;
    unsigned group_size;  // The heads that share their keys and values.
    unsigned query_count;
    unsigned key_count;
    float scale;
    unsigned guard;  // A `NanGuard`.
};

// `sums += a b`, for 16 by 16 times 16 by 8.
__device__ inline void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    // Turing's instruction takes half the depth at once.
    for (int part = 0; part < 2; part++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part == 0 ? b0 : b1));
    }
#endif
}

__device__ inline unsigned pair_at(const Half* first) {
    return *reinterpret_cast<const unsigned*>(first);
}

__device__ inline unsigned pair_of(float first, float second) {
    return Half(first).bits | unsigned(Half(second).bits) << 16;
}

// The column of the fragments that a key of the tile takes.
__device__ inline unsigned column_of(unsigned key) {
    return (key & ~14) | (key & 2) << 2 | (key & 12) >> 1;
}

// The mask of one query for four keys from `key`. Keys that do not exist are masked out.
__device__ inline float4 mask_of(const Attention& p, const float* mask, unsigned key) {
    const auto one = [&](unsigned at) {
        return at >= p.key_count ? -INFINITE : mask ? mask[at * p.mask_key_stride] : 0;
    };
    return {one(key), one(key + 1), one(key + 2), one(key + 3)};
}

// Two neighbouring columns of `V`, summed with weights of zero: NaN if a column is not finite.
__device__ __noinline__ unsigned weigh_by_zeros(const Half* values, unsigned count,
                                                unsigned stride) {
    float first = 0, second = 0;
    for (unsigned key = 0; key < count; key++, values += stride) {
        first += 0 * float(values[0]);
        second += 0 * float(values[1]);
    }
    return pair_of(first, second);
}

template <int DEPTH> __device__ void attend(const Attention& p) {
    constexpr int TURNS = TILE * DEPTH / 8 / ATTENTION_THREADS;

    // The padding spreads the rows of a fragment over all the banks.
    __shared__ alignas(16) Half keys[TILE][DEPTH + 8], values[TILE][DEPTH + 8];

    const unsigned tiles = (p.query_count + TILE - 1) / TILE;
    const unsigned head = blockIdx.x / tiles % p.heads, image = blockIdx.x / tiles / p.heads;
    const unsigned shared_head = head / p.group_size;
    const unsigned lane = threadIdx.x % WARP, column = lane % 4 * 2;
    const unsigned upper = blockIdx.x % tiles * TILE + threadIdx.x / WARP * 16 + lane / 4;
    const Team quad(4);

    // A lane past the last query repeats it, and writes nothing.
    const unsigned query[2] = {min(upper, p.query_count - 1), min(upper + 8, p.query_count - 1)};

    const float* masks[2] = {};
    if (p.mask.tensor.data) {
        for (int half = 0; half < 2; half++) {
            masks[half] = p.mask.token<float>(image, head, query[half]);
        }
    }
    const bool is_mask_packed = masks[0] && p.mask_key_stride == 1 &&
                                (u64(masks[0]) | u64(masks[1])) % sizeof(float4) == 0;

    // Each tile is fetched while the one before it is computed.
    uint4 key_packs[TURNS], value_packs[TURNS];
    const auto fetch = [&](unsigned first) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const unsigned pack = turn * ATTENTION_THREADS + threadIdx.x;
            const unsigned key = first + pack / (DEPTH / 8), at = pack % (DEPTH / 8) * 8;
            const auto from = [&](const Heads& source) {
                const Half* token = source.token<Half>(image, shared_head, key);
                return key < p.key_count ? *reinterpret_cast<const uint4*>(token + at) : uint4{};
            };
            key_packs[turn] = from(p.keys);
            value_packs[turn] = from(p.values);
        }
    };

    await_previous_kernel();
    fetch(0);
    unsigned q[DEPTH / 16][4];
#pragma unroll
    for (int part = 0; part < DEPTH / 4; part++) {
        const Half* token = p.queries.token<Half>(image, head, query[part % 2]);
        q[part / 4][part % 4] = pair_at(token + part / 2 * 8 + column);
    }

    float sums[DEPTH / 8][4] = {}, peak[2] = {-INFINITE, -INFINITE}, total[2] = {};
    for (unsigned first = 0; first < p.key_count; first += TILE) {
        float scores[TILE / 8][4];
        const auto start_from = [&](auto mask_at) {
#pragma unroll
            for (int at = 0; at < TILE / 8; at++) {
                const int step = at / 2, half = at % 2;
                const float4 mask = mask_at(masks[half], first + step * 16 + 2 * column);
                scores[2 * step][2 * half] = mask.x;
                scores[2 * step][2 * half + 1] = mask.y;
                scores[2 * step + 1][2 * half] = mask.z;
                scores[2 * step + 1][2 * half + 1] = mask.w;
            }
        };
        if (is_mask_packed && first + TILE <= p.key_count) {
            start_from([](const float* mask, unsigned key) {
                return *reinterpret_cast<const float4*>(mask + key);
            });
        } else {
            start_from([&](const float* mask, unsigned key) { return mask_of(p, mask, key); });
        }

        __syncthreads();
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const unsigned pack = turn * ATTENTION_THREADS + threadIdx.x;
            const unsigned key = column_of(pack / (DEPTH / 8)), at = pack % (DEPTH / 8) * 8;
            *reinterpret_cast<uint4*>(&keys[key][at]) = key_packs[turn];
            *reinterpret_cast<uint4*>(&values[key][at]) = value_packs[turn];
        }
        __syncthreads();
        fetch(first + TILE);

#pragma unroll
        for (int group = 0; group < TILE / 8; group++) {
            float products[4] = {};
            const Half* key = &keys[group * 8 + lane / 4][column];
#pragma unroll
            for (int step = 0; step < DEPTH / 16; step++) {
                multiply(products, q[step], pair_at(key + step * 16), pair_at(key + step * 16 + 8));
            }
            for (int at = 0; at < 4; at++) scores[group][at] += products[at] * p.scale;
        }

#pragma unroll
        for (int half = 0; half < 2; half++) {
            // `fmaxf` skips a NaN score, which still reaches the total through its exponential.
            float highest = peak[half];
            for (auto& group : scores) {
                highest = fmaxf(highest, fmaxf(group[2 * half], group[2 * half + 1]));
            }
            highest = quad.fold(highest, [](float a, float b) { return fmaxf(a, b); });

            // While every key so far is masked out, there is nothing to measure from.
            const float origin = highest == -INFINITE ? 0 : highest;
            const float fade = __expf(peak[half] - origin);
            peak[half] = highest;
            total[half] *= fade;

#pragma unroll
            for (int at = 2 * half; at < 2 * half + 2; at++) {
                for (auto& group : sums) group[at] *= fade;
                for (auto& group : scores) total[half] += group[at] = __expf(group[at] - origin);
            }
        }

#pragma unroll
        for (int step = 0; step < TILE / 16; step++) {
            const auto &left = scores[2 * step], &right = scores[2 * step + 1];
            const unsigned weights[4] = {pair_of(left[0], left[1]), pair_of(left[2], left[3]),
                                         pair_of(right[0], right[1]), pair_of(right[2], right[3])};
#pragma unroll
            for (int group = 0; group < DEPTH / 8; group++) {
                const Half* line = &values[step * 16 + lane % 16][group * 8];
                unsigned b0, b1;
                asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                             : "=r"(b0), "=r"(b1)
                             : "r"(unsigned(__cvta_generic_to_shared(line)))
                             : "memory");
                multiply(sums[group], weights, b0, b1);
            }
        }
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        // If every key is masked out, the divisor is zero and the sums already have weights of zero.
        // If it is NaN, so are the sums, whatever the values were.
        const float divisor = quad.sum(total[half]);
        const float factor = p.guard != GUARD_OFF && divisor == 0 ? 0 : 1 / divisor;
        const bool needs_zeros = p.guard == GUARD_ALWAYS && divisor != divisor;
        if (upper + 8 * half >= p.query_count) continue;

        Half* token = p.output.token<Half>(image, head, query[half]) + column;
#pragma unroll
        for (int group = 0; group < DEPTH / 8; group++) {
            const float first = sums[group][2 * half], second = sums[group][2 * half + 1];
            const Half* columns = p.values.token<Half>(image, shared_head, 0) + column + group * 8;
            *reinterpret_cast<unsigned*>(token + group * 8) =
                needs_zeros ? weigh_by_zeros(columns, p.key_count, p.values.token_stride)
                            : pair_of(first * factor, second * factor);
        }
    }
}

KERNEL(attention_32, Attention) {
    attend<32>(p);
}
KERNEL(attention_64, Attention) {
    attend<64>(p);
}
