// A small dense network that stays on one SM and takes its work from pinned host memory.
//
// Loading a module waits for every running kernel on the card, so this one leaves when it is idle,
// when it is asked to, and after a fixed time in any case. The host starts it again when needed.

#include "functions.cuh"

constexpr int MAX_LAYERS = 8;
constexpr unsigned RESIDENT_THREADS = 256;

constexpr u64 IDLE_NANOSECONDS = 200'000;
constexpr u64 LIFE_NANOSECONDS = 2'000'000;

// A few numbers travel as words that hold the request's sequence in their upper half. Each vouches
// for itself, which saves a trip across the bus for an input, and a fence for an output.
constexpr unsigned TAGGED_WORDS = 2 * WARP;

// The host writes all of it at once.
struct Request {
    unsigned sequence;
    unsigned short launch_id;  // Which launch is to serve. Any other exits.
    unsigned short rows;
};

// Offsets count floats from the start of the parameters.
struct DenseLayer {
    unsigned weights;
    unsigned pitch;
    unsigned bias;
    unsigned inputs;
    unsigned outputs;
    unsigned team;
    Function activation;
};

struct Resident {
    const u64* request;
    volatile unsigned* served;
    volatile unsigned* exited;
    const volatile float* input;
    volatile float* output;
    const volatile u64* tagged_input;
    volatile u64* tagged_output;
    const float4* parameters;
    unsigned launch_id;
    unsigned last_served;
    unsigned parameter_packs;
    unsigned buffer_floats;
    unsigned softmax;
    unsigned layer_count;
    DenseLayer layers[MAX_LAYERS];
};

__device__ inline bool has_tagged_input(const Resident& p, unsigned rows) {
    return rows == 1 && p.layers[0].inputs <= TAGGED_WORDS;
}

// The next request, or one of no rows when it is time to leave. A whole warp calls it, and puts a
// tagged input in `input`.
__device__ inline Request await_request(const Resident& p, unsigned served, u64 arrival,
                                        float* input) {
    const unsigned count = has_tagged_input(p, 1) ? p.layers[0].inputs : 0;
    const unsigned low = threadIdx.x, high = threadIdx.x + WARP;
    const u64 idle_since = nanoseconds();
    for (;;) {
        const u64 low_word = low < count ? p.tagged_input[low] : 0;
        const u64 high_word = high < count ? p.tagged_input[high] : 0;
        u64 word = 0;
        if (threadIdx.x == 0) {
            asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(word) : "l"(p.request) : "memory");
        }
        word = __shfl_sync(ALL_LANES, word, 0);
        const Request request = {unsigned(word), (unsigned short)(word >> 32),
                                 (unsigned short)(word >> 48)};

        // The request that it was started for is served however late the start was.
        const u64 now = nanoseconds();
        const bool overdue = served != p.last_served && now - arrival > LIFE_NANOSECONDS;
        const bool is_idle = request.sequence == served && now - idle_since > IDLE_NANOSECONDS;
        if (__any_sync(ALL_LANES, request.launch_id != p.launch_id || overdue || is_idle)) return {};
        if (request.sequence == served) continue;
        if (!has_tagged_input(p, request.rows)) return request;

        if (low < count) input[low] = __uint_as_float(unsigned(low_word));
        if (high < count) input[high] = __uint_as_float(unsigned(high_word));
        const bool is_fresh = (low >= count || low_word >> 32 == request.sequence) &&
                              (high >= count || high_word >> 32 == request.sequence);
        if (__all_sync(ALL_LANES, is_fresh)) return request;
        if (__any_sync(ALL_LANES, now - idle_since > LIFE_NANOSECONDS)) return {};
    }
}

__device__ inline void run_layer(const DenseLayer& layer, const float* parameters,
                                 const float* input, float* output, unsigned rows) {
    const Team team(layer.team);
    for (unsigned row = 0; row < rows; row++) {
        const float* x = input + row * layer.inputs;
        for (unsigned unit = team.item; unit < layer.outputs;
             unit += RESIDENT_THREADS / team.size) {
            const float* weights = parameters + layer.weights + unit * layer.pitch;

            float sum = 0;
#pragma unroll 8
            for (unsigned at = team.member; at < layer.inputs; at += team.size) {
                sum += weights[at] * x[at];
            }
            sum = apply(layer.activation, team.sum(sum) + parameters[layer.bias + unit]);
            if (team.member == 0) output[row * layer.outputs + unit] = sum;
        }
    }
}

__device__ inline void normalize(float* scores, unsigned size, unsigned rows) {
    const Team team(WARP);
    for (unsigned row = team.item; row < rows; row += RESIDENT_THREADS / WARP) {
        float* x = scores + row * size;

        float peak = -INFINITE, total = 0;
        for (unsigned at = team.member; at < size; at += WARP) peak = greatest(peak, x[at]);
        peak = team.fold(peak, [](float a, float b) { return greatest(a, b); });
        for (unsigned at = team.member; at < size; at += WARP) total += x[at] = expf(x[at] - peak);
        total = team.sum(total);
        for (unsigned at = team.member; at < size; at += WARP) x[at] /= total;
    }
}

KERNEL(resident, Resident) {
    extern __shared__ float4 packs[];
    __shared__ Request request;

    const u64 arrival = nanoseconds();
#pragma unroll 8
    for (unsigned at = threadIdx.x; at < p.parameter_packs; at += RESIDENT_THREADS) {
        packs[at] = p.parameters[at];
    }
    float* parameters = reinterpret_cast<float*>(packs);
    const auto buffer = [&](unsigned layer) {
        return parameters + 4 * p.parameter_packs + layer % 2 * p.buffer_floats;
    };

    for (unsigned served = p.last_served;;) {
        if (threadIdx.x < WARP) {
            const Request next = await_request(p, served, arrival, buffer(0));
            if (threadIdx.x == 0) request = next;
        }
        __syncthreads();
        const unsigned rows = request.rows;
        served = request.sequence;
        if (rows == 0) break;

        if (!has_tagged_input(p, rows)) {
            const unsigned count = rows * p.layers[0].inputs;
            for (unsigned at = threadIdx.x; at < count; at += RESIDENT_THREADS) {
                buffer(0)[at] = p.input[at];
            }
            __syncthreads();
        }

        for (unsigned layer = 0; layer < p.layer_count; layer++) {
            run_layer(p.layers[layer], parameters, buffer(layer), buffer(layer + 1), rows);
            __syncthreads();
        }

        float* result = buffer(p.layer_count);
        const unsigned size = p.layers[p.layer_count - 1].outputs;
        if (p.softmax) {
            normalize(result, size, rows);
            __syncthreads();
        }

        const bool is_tagged = rows * size <= TAGGED_WORDS;
        for (unsigned at = threadIdx.x; at < rows * size; at += RESIDENT_THREADS) {
            if (is_tagged) {
                p.tagged_output[at] = u64(served) << 32 | __float_as_uint(result[at]);
            } else {
                p.output[at] = result[at];
            }
        }
        __syncthreads();

        if (!is_tagged && threadIdx.x == 0) {
            __threadfence_system();
            *p.served = served;
        }
    }

    if (threadIdx.x == 0) {
        __threadfence_system();
        *p.exited = p.launch_id;
    }
}
