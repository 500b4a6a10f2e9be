// The commands of a library graph that are neither a model nor a copy. Their memory may have any
// alignment.

#include "common.cuh"

struct Fill {
    char* target;
    u64 bytes;
    Pack<char, 8> pattern[2];
};

// Each thread writes the pattern once.
KERNEL(fill, Fill) {
    await_previous_kernel();
    const u64 start = thread_in_long_row() * sizeof(p.pattern);
    if (start >= p.bytes) return;

    char* target = p.target + start;
    const u64 left = p.bytes - start;
    if (left >= sizeof(p.pattern) && u64(target) % alignof(Pack<char, 8>) == 0) {
        reinterpret_cast<Pack<char, 8>*>(target)[0] = p.pattern[0];
        reinterpret_cast<Pack<char, 8>*>(target)[1] = p.pattern[1];
        return;
    }
    for (unsigned at = 0; at < sizeof(p.pattern) && at < left; at++) {
        target[at] = p.pattern[at / 8].at[at % 8];
    }
}

// One of the two types is `F32`.
struct Convert {
    const char* source;
    char* target;
    u64 count;
    i64 zero_point;
    Type source_type;
    Type target_type;
    float scale;
};

template <class T> __device__ T read(const char* elements, u64 index) {
    if (u64(elements) % sizeof(T) == 0) return reinterpret_cast<const T*>(elements)[index];

    T value;
    memcpy(&value, elements + index * sizeof(T), sizeof(T));
    return value;
}

template <class T> __device__ void write(char* elements, u64 index, T value) {
    if (u64(elements) % sizeof(T) == 0) {
        reinterpret_cast<T*>(elements)[index] = value;
    } else {
        memcpy(elements + index * sizeof(T), &value, sizeof(T));
    }
}

template <class T> __device__ float from_steps(const Convert& p, u64 index) {
    return float(read<T>(p.source, index) - p.zero_point) * p.scale;
}

// Ties go to even, and NaN becomes the zero point.
template <class T> __device__ void to_steps(const Convert& p, u64 index, float value) {
    constexpr i64 count = i64(1) << 8 * sizeof(T);
    constexpr i64 lowest = T(-1) < 0 ? -count / 2 : 0;

    const i64 steps = min(max(to_integer<i64>(rintf(value / p.scale)), -count), count);
    write(p.target, index, T(min(max(steps + p.zero_point, lowest), lowest + count - 1)));
}

// The card's own conversions give every NaN the same bits. A CPU keeps the sign and the payload.

__device__ inline float from_half(Half half) {
    const float value = half;
    const unsigned sign = unsigned(half.bits & 0x8000) << 16, payload = (half.bits & 0x3ff) << 13;
    return value == value ? value : __uint_as_float(sign | 0x7fc00000 | payload);
}

__device__ inline unsigned short to_half(float value) {
    const unsigned bits = __float_as_uint(value);
    return value == value ? Half(value).bits : (bits >> 16 & 0x8000) | 0x7e00 | (bits >> 13 & 0x3ff);
}

__device__ inline float widen(const Convert& p, u64 index) {
    switch (p.source_type) {
    case F16: return from_half(read<Half>(p.source, index));
    case BF16: return __uint_as_float(unsigned(read<unsigned short>(p.source, index)) << 16);
    case U8: return from_steps<unsigned char>(p, index);
    case I8: return from_steps<signed char>(p, index);
    case U16: return from_steps<unsigned short>(p, index);
    case I16: return from_steps<short>(p, index);
    case U32: return from_steps<unsigned>(p, index);
    case I32: return from_steps<int>(p, index);
    default: return read<float>(p.source, index);
    }
}

KERNEL(convert, Convert) {
    await_previous_kernel();
    const u64 index = thread_in_long_row();
    if (index >= p.count) return;

    const float value = widen(p, index);
    switch (p.target_type) {
    case F16: return write(p.target, index, to_half(value));
    case BF16: return write(p.target, index, to_brain_float(value));
    case U8: return to_steps<unsigned char>(p, index, value);
    case I8: return to_steps<signed char>(p, index, value);
    case U16: return to_steps<unsigned short>(p, index, value);
    case I16: return to_steps<short>(p, index, value);
    case U32: return to_steps<unsigned>(p, index, value);
    case I32: return to_steps<int>(p, index, value);
    default: return write(p.target, index, value);
    }
}
