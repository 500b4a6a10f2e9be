// The two ends of every graph: copies between pinned host memory and the device, and completion.

#include "common.cuh"

constexpr int MAX_SEGMENTS = 8;

struct Segment {
    const char* source;
    char* target;
    u64 bytes;
};

// For small copies a kernel is quicker than the copy engine. The grid's y index is the segment.
struct Transfer {
    Segment segments[MAX_SEGMENTS];
};

// Each thread moves 16 bytes: as one word if it can, and else with all its loads in flight at once.
KERNEL(transfer, Transfer) {
    await_previous_kernel();
    const Segment& segment = p.segments[blockIdx.y];
    const u64 start = thread_in_long_row() * sizeof(uint4);
    if (start >= segment.bytes) return;

    const char* source = segment.source + start;
    char* target = segment.target + start;
    const u64 left = segment.bytes - start;
    if (left >= sizeof(uint4) && (u64(source) | u64(target)) % sizeof(uint4) == 0) {
        *reinterpret_cast<uint4*>(target) = *reinterpret_cast<const uint4*>(source);
        return;
    }

    char bytes[sizeof(uint4)];
#pragma unroll
    for (unsigned at = 0; at < sizeof(uint4); at++) bytes[at] = at < left ? source[at] : 0;
#pragma unroll
    for (unsigned at = 0; at < sizeof(uint4); at++) {
        if (at < left) target[at] = bytes[at];
    }
}

enum Status : unsigned { RUNNING, DONE, FAULTED };

struct Finish {
    Fault* faults;
    Fault* host_faults;
    volatile unsigned* status;
    unsigned rows;
};

// Hands the faults to the host, leaves none for the next batch, and then tells the host.
KERNEL(finish, Finish) {
    await_previous_kernel();

    bool faulted = false;
    for (unsigned row = threadIdx.x; row < p.rows; row += blockDim.x) {
        if (p.faults[row].kind != NO_FAULT) {
            p.host_faults[row] = p.faults[row];
            p.faults[row].kind = NO_FAULT;
            faulted = true;
        }
    }

    faulted = __syncthreads_or(faulted);
    if (threadIdx.x == 0) {
        __threadfence_system();
        *p.status = faulted ? FAULTED : DONE;
    }
}

struct Stamp {
    u64* time;
};

// Notes when the kernel ahead of it ended.
KERNEL(stamp, Stamp) {
    await_previous_kernel();
    *p.time = nanoseconds();
}
