// Joins tensors whose lines lie side by side in the output's. All lengths are in words.

#include "common.cuh"

constexpr int MAX_PIECES = 16;

struct Piece {
    Tensor tensor;
    unsigned start;  // Among the words that this launch writes of each line.
    unsigned length;
};

struct Concat {
    Tensor output;
    Piece pieces[MAX_PIECES];
    Divisor span;  // The length of all pieces together.
    unsigned start;
    unsigned line_length;
    unsigned words;
    unsigned word_bytes;
};

template <class Word> __device__ void join(const Concat& p, unsigned line) {
    const unsigned column = p.span.take(line);
    const Piece* piece = p.pieces;
    while (column - piece->start >= piece->length) piece++;

    p.output.row<Word>()[line * p.line_length + p.start + column] =
        piece->tensor.row<Word>()[line * piece->length + column - piece->start];
}

KERNEL(concat, Concat) {
    await_previous_kernel();
    const unsigned index = thread_in_row();
    if (index >= p.words) return;

    switch (p.word_bytes) {
    case 1: return join<unsigned char>(p, index);
    case 2: return join<unsigned short>(p, index);
    case 4: return join<unsigned>(p, index);
    case 8: return join<u64>(p, index);
    default: return join<uint4>(p, index);
    }
}
