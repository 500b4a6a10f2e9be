// Kernels that only tests launch. A release build does not hold them.

#include "common.cuh"

struct Census {
    unsigned char* seen;
    unsigned size;
};

// Marks the SM that each block runs on. Blocks linger, so that they spread over all that they may.
KERNEL(census, Census) {
    await_previous_kernel();

    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    if (threadIdx.x == 0 && sm < p.size) p.seen[sm] = 1;
    __nanosleep(20000);
}

struct Trap {
    unsigned unused;
};

// Aborts, so that a test sees what follows a real fault.
KERNEL(trap, Trap) {
    await_previous_kernel();
    __trap();
}
