// A tree ensemble. A block takes one sample: each thread walks a tree, and then each adds up one
// target's votes in the order of the trees, so that the sum is the same on every device.

#include "common.cuh"

constexpr unsigned FOREST_THREADS = 128;

// Set in a child that is a position among the votes.
constexpr unsigned LEAF = 1u << 31;

struct Branch {
    double threshold;
    unsigned feature;
    unsigned short tests_equality;
    unsigned short nan_passes;
    unsigned pass;
    unsigned fail;
};

struct Tree {
    unsigned root;
    unsigned first_target;
    unsigned target_count;
};

enum Aggregate : unsigned { VOTE_SUM, VOTE_MIN, VOTE_MAX };

struct Forest {
    Tensor input;
    Tensor output;
    const Tree* trees;
    const Branch* branches;
    const void* votes;  // Of the output's type, as the base is.
    const void* base;
    unsigned tree_count;
    unsigned features;
    unsigned targets;
    Aggregate aggregate;
};

__device__ inline unsigned find_leaf(const Forest& p, unsigned child) {
    while (!(child & LEAF)) {
        const Branch branch = p.branches[child];
        const double x = p.input.load<double>(blockIdx.x * p.features + branch.feature);
        const bool passes = x != x                  ? branch.nan_passes
                            : branch.tests_equality ? x == branch.threshold
                                                    : x <= branch.threshold;
        child = passes ? branch.pass : branch.fail;
    }
    return child & ~LEAF;
}

template <class T> __device__ void score_sample(const Forest& p) {
    // Trees whose roots have become the leaves that the sample reached.
    __shared__ Tree reached[FOREST_THREADS];

    await_previous_kernel();
    const T *votes = static_cast<const T*>(p.votes), *base = static_cast<const T*>(p.base);
    T* scores = p.output.row<T>() + blockIdx.x * p.targets;
    const T start = p.aggregate == VOTE_SUM ? 0 : p.aggregate == VOTE_MIN ? INFINITE : -INFINITE;

    for (unsigned first = 0; first < p.tree_count; first += FOREST_THREADS) {
        const unsigned count = min(FOREST_THREADS, p.tree_count - first);
        if (threadIdx.x < count) {
            Tree tree = p.trees[first + threadIdx.x];
            tree.root = find_leaf(p, tree.root);
            reached[threadIdx.x] = tree;
        }
        __syncthreads();

        for (unsigned target = threadIdx.x; target < p.targets; target += FOREST_THREADS) {
            T score = first == 0 ? start : scores[target];
#pragma unroll 16
            for (unsigned at = 0; at < count; at++) {
                const Tree tree = reached[at];
                const unsigned offset = target - tree.first_target;
                const T vote = offset < tree.target_count ? votes[tree.root + offset] : start;
                score = p.aggregate == VOTE_SUM   ? score + vote
                        : p.aggregate == VOTE_MIN ? least(score, vote)
                                                  : greatest(score, vote);
            }
            scores[target] = first + count == p.tree_count ? score + base[target] : score;
        }
        __syncthreads();
    }
}

KERNEL(forest_f32, Forest) {
    score_sample<float>(p);
}
KERNEL(forest_f64, Forest) {
    score_sample<double>(p);
}
