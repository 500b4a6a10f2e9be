// Kernels whose addresses come from a row's own data, and so are checked.

#include "common.cuh"

// Sizes count words, each as wide as the layout allows.
struct Gather {
    Fault* faults;
    Tensor data;
    Tensor indices;
    Tensor output;
    unsigned word_bytes;
    unsigned index_count;
    unsigned size;
    unsigned inner;
};

template <class Word>
__device__ void move(const Gather& p, unsigned from, unsigned to, bool valid) {
    p.output.row<Word>()[to] = valid ? p.data.row<Word>()[from] : Word{};
}

KERNEL(gather, Gather) {
    await_previous_kernel();
    const unsigned word = thread_in_row();
    if (word >= p.output.row_elements) return;

    const unsigned line = word / p.inner;
    const i64 index = p.indices.load<i64>(line % p.index_count);
    const bool valid = index >= -i64(p.size) && index < i64(p.size);
    if (!valid) report(p.faults, INDEX_OUT_OF_RANGE, index, p.size);

    const unsigned entry = index < 0 ? index + p.size : index;
    const unsigned from = (line / p.index_count * p.size + entry) * p.inner + word % p.inner;
    switch (p.word_bytes) {
    case 1: return move<unsigned char>(p, from, word, valid);
    case 2: return move<unsigned short>(p, from, word, valid);
    case 4: return move<unsigned>(p, from, word, valid);
    case 8: return move<u64>(p, from, word, valid);
    default: return move<uint4>(p, from, word, valid);
    }
}

__device__ inline void move_element(unsigned bytes, Tensor from, unsigned source, Tensor to,
                                    unsigned target) {
    switch (bytes) {
    case 1: to.row<unsigned char>()[target] = from.row<unsigned char>()[source]; break;
    case 2: to.row<unsigned short>()[target] = from.row<unsigned short>()[source]; break;
    case 4: to.row<unsigned>()[target] = from.row<unsigned>()[source]; break;
    default: to.row<u64>()[target] = from.row<u64>()[source];
    }
}

struct GatherElements {
    Fault* faults;
    Tensor data;
    Tensor indices;
    Tensor output;
    unsigned element_bytes;
    unsigned count;
    unsigned size;
    unsigned inner;
    unsigned sharing;  // How many neighbouring elements have one index.
};

KERNEL(gather_elements, GatherElements) {
    await_previous_kernel();
    const unsigned element = thread_in_row();
    if (element >= p.output.row_elements) return;

    const i64 index = p.indices.load<i64>(element / p.sharing);
    const u64 entry = index < 0 ? index + p.size : index;
    if (entry >= p.size) return report(p.faults, INDEX_OUT_OF_RANGE, index, p.size);

    const unsigned line = element / p.inner / p.count * p.size + entry;
    move_element(p.element_bytes, p.data, line * p.inner + element % p.inner, p.output, element);
}

enum Combination : unsigned { REPLACE, ADD, MUL, MIN, MAX };

// The output starts as a copy of the data. Each of its elements is then written by one thread.
struct Scatter {
    Fault* faults;
    Tensor positions;
    Tensor order;  // The updates by position, and in their own order where positions are equal.
    Tensor updates;
    Tensor output;
    unsigned element_bytes;
    unsigned count;
    unsigned size;
    unsigned width;
    Combination combination;

    __device__ bool has_position(unsigned slot, i64 position) const {
        return slot < count && positions.row<i64>()[order.row<unsigned>()[slot]] == position;
    }
};

template <class T, class Wrapping = T>
__device__ void combine(const Scatter& p, unsigned slot, i64 position, unsigned column) {
    T& target = p.output.row<T>()[position * p.width + column];
    T total = target;
    for (; p.has_position(slot, position); slot++) {
        const T update = p.updates.row<T>()[p.order.row<unsigned>()[slot] * p.width + column];
        switch (p.combination) {
        case ADD: total = Wrapping(total) + Wrapping(update); break;
        case MUL: total = Wrapping(total) * Wrapping(update); break;
        case MIN: total = least(total, update); break;
        default: total = greatest(total, update);
        }
    }
    target = total;
}

KERNEL(scatter, Scatter) {
    await_previous_kernel();
    const unsigned threads = gridDim.x * blockDim.x;
    for (unsigned item = thread_in_row(); item < p.count * p.width; item += threads) {
        const unsigned slot = item / p.width, column = item % p.width;
        const unsigned update = p.order.row<unsigned>()[slot];
        const i64 position = p.positions.row<i64>()[update];

        if (u64(position) >= p.size) {
            report(p.faults, INDEX_OUT_OF_RANGE, position, p.size);
        } else if (p.combination == REPLACE) {
            if (p.has_position(slot + 1, position)) continue;
            move_element(p.element_bytes, p.updates, update * p.width + column, p.output,
                         position * p.width + column);
        } else if (slot == 0 || !p.has_position(slot - 1, position)) {
            switch (p.output.type) {
            case F32: combine<float>(p, slot, position, column); break;
            case F64: combine<double>(p, slot, position, column); break;
            case I32: combine<int, unsigned>(p, slot, position, column); break;
            default: combine<i64, u64>(p, slot, position, column);
            }
        }
    }
}

struct Lookup {
    Fault* faults;
    Tensor input;
    Tensor keys;
    Tensor output;
    unsigned key_count;
    unsigned strict;
};

template <class T> __device__ void search(const Lookup& p, unsigned index) {
    const T value = p.input.row<T>()[index];
    const T* keys = p.keys.row<T>();

    // NaN sorts last.
    unsigned low = 0, high = p.key_count;
    while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (keys[middle] < value || (value != value && keys[middle] == keys[middle])) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    const bool found = low < p.key_count && (keys[low] == value || value != value);
    if (!found && p.strict) report(p.faults, INVALID_VALUE, to_integer<i64>(value));
    p.output.row<i64>()[index] = found ? low : p.key_count;
}

KERNEL(lookup, Lookup) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.output.row_elements) return;

    p.input.type == F64 ? search<double>(p, index) : search<i64>(p, index);
}
