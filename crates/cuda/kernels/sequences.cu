// Kernels in which each element of a line depends on many others: sorts, scans and transforms.

#include "common.cuh"

constexpr unsigned MERGED_RUNS = 8;

// One pass of a stable merge sort of the positions in each line. Only the best `kept` of a run are
// kept. A position's new place is the number of those that precede it in the runs being merged.
struct Merge {
    Tensor keys;
    Tensor input;  // Absent in the first pass, where each position is a run.
    Tensor output;
    unsigned elements;
    unsigned size;
    unsigned inner;
    unsigned output_size;
    unsigned run;
    unsigned kept;
    unsigned descending;
};

template <class T> __device__ void merge(const Merge& p, unsigned index) {
    const unsigned slot = index / p.inner % p.size, line = index - slot * p.inner;
    const auto position_at = [&](unsigned slot) {
        return p.input.data ? p.input.row<unsigned>()[line + slot * p.inner] : slot;
    };
    const auto key_of = [&](unsigned position) {
        const T key = p.keys.load<T>(line + position * p.inner);
        if constexpr (IS_FLOAT<T>) return key == key ? key : T(INFINITE);
        else return key;
    };

    unsigned rank = slot % p.run;
    if (rank >= p.kept) return;
    const unsigned position = position_at(slot), own = slot - rank;
    const T key = key_of(position);

    const unsigned first = slot / p.run / MERGED_RUNS * MERGED_RUNS * p.run;
    const unsigned end = min(u64(p.size), first + u64(p.run) * MERGED_RUNS);
    for (unsigned start = first; start < end; start += p.run) {
        unsigned low = 0, high = start == own ? 0 : min(min(p.run, p.kept), p.size - start);
        while (low < high) {
            const unsigned middle = (low + high) / 2;
            const T other = key_of(position_at(start + middle));
            const bool precedes = other == key ? start < own : (other > key) == bool(p.descending);
            if (precedes) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        rank += low;
    }

    const unsigned place = index / p.inner / p.size * p.output_size + first + rank;
    if (rank < p.kept) p.output.store(place * p.inner + index % p.inner, position);
}

KERNEL(merge_runs, Merge) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.elements) return;

    p.keys.type == I32 || p.keys.type == I64 ? merge<i64>(p, index) : merge<double>(p, index);
}

enum Accumulation : unsigned { SUM, PRODUCT, LOG_SUM_EXP };

struct Scan {
    Tensor input;
    Tensor output;
    unsigned size;
    unsigned inner;
    unsigned team;
    Accumulation accumulation;
    unsigned reverse;
    unsigned exclusive;
};

template <class T> __device__ T accumulate(Accumulation accumulation, T a, T b) {
    if constexpr (IS_FLOAT<T>) {
        if (accumulation == LOG_SUM_EXP) {
            return greatest(a, b) + log1p(exp(a == b ? T(0) : -fabs(a - b)));
        }
    }
    return accumulation == SUM ? a + b : a * b;
}

// A team loads as many elements as it has members, and each member then adds them all, in order.
template <class T> __device__ void scan_line(const Scan& p, const Team& team) {
    const unsigned line = team.item / p.inner * p.size * p.inner + team.item % p.inner;
    T total = p.accumulation == PRODUCT;
    if constexpr (IS_FLOAT<T>) {
        if (p.accumulation == LOG_SUM_EXP) total = -INFINITE;
    }

    for (unsigned first = 0; first < p.size; first += team.size) {
        const unsigned step = min(first + team.member, p.size - 1);
        const unsigned index = line + (p.reverse ? p.size - 1 - step : step) * p.inner;
        const T own = p.input.load<T>(index);

        T result = 0;
        for (unsigned member = 0; member < team.size; member++) {
            const T before = total;
            total = accumulate(p.accumulation, total, team.exchange(own, member ^ team.member));
            if (member == team.member) result = p.exclusive ? before : total;
        }
        if (first + team.member < p.size) p.output.store(index, result);
    }
}

KERNEL(scan, Scan) {
    await_previous_kernel();
    const Team team(p.team);
    if (team.item >= p.output.row_elements / p.size) return;

    switch (p.output.type) {
    case F32: return scan_line<float>(p, team);
    case F64: return scan_line<double>(p, team);
    default: return scan_line<u64>(p, team);
    }
}

// One Stockham pass, from `[radix, groups, done]` to `[groups, radix, done]`.
struct FourierPass {
    Tensor input;
    Tensor output;
    unsigned length;
    unsigned given;  // If it is less than the length, the rest is its mirror image.
    unsigned input_parts;
    unsigned wanted;
    unsigned output_parts;
    unsigned radix;
    unsigned done;
    unsigned inverse;
    unsigned divisor;
};

template <class T> __device__ void transform(const FourierPass& p, unsigned index) {
    const unsigned line = index / p.wanted, place = index % p.wanted, stride = p.length / p.radix;
    const unsigned result = place / p.done % p.radix, start = place / p.done / p.radix * p.done;

    T real = 0, imaginary = 0;
    unsigned turn = result * start;
    for (unsigned at = start + place % p.done; at < p.length; at += stride) {
        const bool is_mirrored = at >= p.given;
        const unsigned from = (line * p.given + (is_mirrored ? p.length - at : at)) * p.input_parts;
        const T a = p.input.load<T>(from), stored = p.input_parts == 2 ? p.input.load<T>(from + 1) : 0;
        const T b = is_mirrored ? -stored : stored;

        T sine, cosine;
        const T half_turns = (p.inverse ? 2 : -2) * T(turn) / p.length;
        if constexpr (sizeof(T) == sizeof(float)) {
            sincospif(half_turns, &sine, &cosine);
        } else {
            sincospi(half_turns, &sine, &cosine);
        }
        real += a * cosine - b * sine;
        imaginary += a * sine + b * cosine;
        turn = (turn + result * stride) % p.length;
    }

    T* target = p.output.row<T>() + index * p.output_parts;
    target[0] = real / p.divisor;
    if (p.output_parts == 2) target[1] = imaginary / p.divisor;
}

KERNEL(fourier_pass, FourierPass) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements / p.output_parts) return;

    p.output.type == F64 ? transform<double>(p, index) : transform<float>(p, index);
}
