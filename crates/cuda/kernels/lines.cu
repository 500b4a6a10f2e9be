// Kernels that look along one axis, with a team of lanes for each line.

#include "common.cuh"

struct Lines {
    Tensor input;
    Tensor output;
    unsigned count;
    unsigned size;
    unsigned inner;  // The distance between the elements of a line.
    unsigned team;
    unsigned mode;  // A `Reduction`, whether a softmax is logarithmic, or whether a norm centres.
    float epsilon;
};

enum Reduction : unsigned { SUM, MEAN, PRODUCT, MINIMUM, MAXIMUM, ARG_MIN, ARG_MAX };

template <class T> struct Line {
    const Lines& p;
    Team team;
    unsigned start;

    __device__ explicit Line(const Lines& p)
        : p(p), team(p.team), start(team.item / p.inner * p.size * p.inner + team.item % p.inner) {}

    __device__ T operator[](unsigned step) const {
        return p.input.load<T>(start + step * p.inner);
    }

    // Combines `term` of every element.
    template <class Total, class Term, class Combine>
    __device__ Total fold(Total total, Term term, Combine combine) const {
#pragma unroll 1
        for (unsigned step = team.member; step < p.size; step += team.size) {
            total = combine(total, Total(term((*this)[step])));
        }
        return team.fold(total, combine);
    }

    template <class Total, class Term> __device__ Total sum(Term term) const {
        return fold(Total(0), term, [](Total a, Total b) { return a + b; });
    }

    // Writes `function` of every element to the same place in the output.
    template <class Map> __device__ void write(Map function) const {
#pragma unroll 1
        for (unsigned step = team.member; step < p.size; step += team.size) {
            p.output.store(start + step * p.inner, T(function((*this)[step])));
        }
    }
};

template <class T> __device__ i64 first_extreme(const Line<T>& line, bool highest) {
    T best = line[0];
    unsigned position = 0;
    const auto consider = [&](T value, unsigned step) {
        if ((highest ? value > best : value < best) || (value == best && step < position)) {
            best = value;
            position = step;
        }
    };

    const Team& team = line.team;
#pragma unroll 1
    for (unsigned step = team.member; step < line.p.size; step += team.size) {
        consider(line[step], step);
    }
    for (unsigned distance = team.size / 2; distance > 0; distance /= 2) {
        const T value = team.exchange(best, distance);
        consider(value, team.exchange(position, distance));
    }
    return position;
}

// `Wide` holds sums and products: it wraps for integers, and loses little for floats.
template <class T, class Wide> __device__ void reduce(const Lines& p) {
    await_previous_kernel();
    const Line<T> line(p);
    if (line.team.item >= p.count) return;

    const auto same = [](T x) { return x; };
    const auto give = [&](auto result) {
        if (line.team.member == 0) p.output.store(line.team.item, result);
    };

    T result;
    switch (p.mode) {
    case SUM: result = line.template sum<Wide>(same); break;
    case MEAN: result = line.template sum<double>(same) / p.size; break;
    case PRODUCT: result = line.fold(Wide(1), same, [](Wide a, Wide b) { return a * b; }); break;
    case MINIMUM: result = line.fold(line[0], same, [](T a, T b) { return least(a, b); }); break;
    case MAXIMUM: result = line.fold(line[0], same, [](T a, T b) { return greatest(a, b); }); break;
    default: return give(first_extreme(line, p.mode == ARG_MAX));
    }
    give(result);
}

KERNEL(reduce_float, Lines) {
    reduce<double, double>(p);
}
KERNEL(reduce_integer, Lines) {
    reduce<i64, u64>(p);
}

template <class T> __device__ void softmax(const Lines& p) {
    await_previous_kernel();
    const Line<T> line(p);
    if (line.team.item >= p.count) return;

    const T peak =
        line.fold(line[0], [](T x) { return x; }, [](T a, T b) { return greatest(a, b); });
    if (!p.mode) {
        const T total = line.template sum<double>([&](T x) { return exp(x - peak); });
        return line.write([&](T x) { return exp(x - peak) / total; });
    }

    // A sum with the peak's 1 in it would lose the small terms, which are all that the peak's
    // own logarithm has.
    const auto is_peak = [&](T x) { return x - peak == 0; };
    const double ties = line.template sum<double>(is_peak) - 1;
    const auto lesser = [&](T x) { return is_peak(x) ? 0 : exp(x - peak); };
    const T offset = log1p(ties + line.template sum<double>(lesser));
    line.write([&](T x) { return x - peak - offset; });
}

KERNEL(softmax_f32, Lines) {
    softmax<float>(p);
}
KERNEL(softmax_f64, Lines) {
    softmax<double>(p);
}

KERNEL(standardize, Lines) {
    await_previous_kernel();
    const Line<double> line(p);
    if (line.team.item >= p.count) return;

    const double mean = p.mode ? line.sum<double>([](double x) { return x; }) / p.size : 0;
    const double squares = line.sum<double>([&](double x) { return (x - mean) * (x - mean); });
    const double scale = rsqrt(squares / p.size + p.epsilon);
    line.write([&](double x) { return (x - mean) * scale; });
}
