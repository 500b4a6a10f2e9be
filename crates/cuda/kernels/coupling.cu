// The probabilities of classes from those of their pairs, in libsvm's steps. A thread has one sample.

#include "common.cuh"

constexpr int MAX_ROUNDS = 100;

struct Coupling {
    Tensor wins;
    Tensor scratch;  // Two numbers for each class of each sample.
    Tensor output;
    unsigned samples;
    unsigned classes;
};

KERNEL(couple, Coupling) {
    await_previous_kernel();
    const unsigned sample = thread_in_row(), classes = p.classes;
    if (sample >= p.samples) return;

    const float* wins = p.wins.row<float>() + sample * (classes * (classes - 1) / 2);
    float* estimates = p.output.row<float>() + sample * classes;
    float* diagonal = p.scratch.row<float>() + 2 * sample * classes;
    float* gradient = diagonal + classes;

    // The probability that the earlier of two classes beats the later.
    const auto win = [&](unsigned a, unsigned b) {
        const unsigned first = min(a, b), second = max(a, b);
        return wins[first * (2 * classes - first - 1) / 2 + second - first - 1];
    };
    // Of the quadratic form that the estimates minimise.
    const auto entry = [&](unsigned a, unsigned b) {
        return a == b ? diagonal[a] : -win(a, b) * (1 - win(a, b));
    };

    for (unsigned a = 0; a < classes; a++) {
        float squares = 0;
        for (unsigned b = 0; b < classes; b++) {
            const float loss = a == b ? 0 : a < b ? 1 - win(a, b) : win(a, b);
            squares += loss * loss;
        }
        diagonal[a] = squares;
        estimates[a] = 1.0f / classes;
    }

    for (int round = 0; round < MAX_ROUNDS; round++) {
        float value = 0;
        for (unsigned a = 0; a < classes; a++) {
            float slope = 0;
            for (unsigned b = 0; b < classes; b++) slope += entry(a, b) * estimates[b];
            gradient[a] = slope;
            value += slope * estimates[a];
        }

        bool is_close = true;
        for (unsigned a = 0; a < classes; a++) {
            is_close &= fabsf(gradient[a] - value) < 0.005f / classes;
        }
        if (is_close) return;

        for (unsigned a = 0; a < classes; a++) {
            const float step = (value - gradient[a]) / diagonal[a], total = 1 + step;
            estimates[a] += step;
            value = (value + step * (step * diagonal[a] + 2 * gradient[a])) / total / total;
            for (unsigned b = 0; b < classes; b++) {
                gradient[b] = (gradient[b] + step * entry(a, b)) / total;
                estimates[b] /= total;
            }
        }
    }
}
