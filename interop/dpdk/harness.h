// What the cases share. They know the driver only through DPDK's headers.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_bus_vdev.h>
#include <rte_malloc.h>
#include <rte_mldev.h>

// Defines a case. It starts with no device, and its device is removed when it returns.
#define CASE(name) DEFINE_CASE(name, false)
#define VF_CASE(name) DEFINE_CASE(name, true)

#define DEFINE_CASE(name, needs_vf)                                                                \
    static void name(void);                                                                        \
    RTE_INIT(add_##name) {                                                                         \
        add_case(#name, name, needs_vf);                                                           \
    }                                                                                              \
    static void name(void)

#define CHECK(condition) check_equal(!!(condition), true, #condition, __FILE__, __LINE__)
#define EQUAL(actual, expected) check_equal((actual), (expected), #actual, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)

// Checks that DPDK's log has said this since the last such check.
#define LOGGED(text) CHECK(take_log(text))

// Checks that a call fails with an errno, and logs its cause.
#define REFUSED(call, error, cause) (EQUAL(call, -(error)), LOGGED(cause))

void add_case(const char* name, void (*body)(void), bool needs_vf);
void check_equal(int64_t actual, int64_t expected, const char* what, const char* file, int line);
bool take_log(const char* text);

#define DEVICE_NAME "ml_microtome"

enum { DEVICE = 0, QUEUE = 0, DEPTH = 16 };

// Where ops run. The command line chooses.
extern enum way { INLINE, THREAD, VF } way;

// `probe` creates the device. `start_device` also configures and starts it, with one queue pair.
int probe(const char* devargs);
void start_device(const char* devargs, rte_ml_dev_stop_flush_t flush);

// A file that test_dpdk_driver.py has written. Like all memory here, it lasts until the case ends.
struct rte_ml_model_params read_file(const char* name);
uint16_t load(const char* name);
uint16_t serve(const char* name);
struct rte_ml_model_info describe(uint16_t model);

enum memory { HEAP, MALLOC };

// The bytes are UNTOUCHED.
void* allocate(enum memory memory, size_t bytes);

enum { UNTOUCHED = 0xee };

// A chain of `bytes` bytes, in segments of `piece` that lie apart at odd addresses. Its last
// segment is longer by `slack`.
struct rte_ml_buff_seg* new_chain(enum memory memory, size_t bytes, size_t piece, size_t slack);
struct rte_ml_buff_seg* new_segment(void* bytes, size_t length);
void write_chain(struct rte_ml_buff_seg* chain, const void* source, size_t bytes);

// Whether a chain holds these bytes, and all else in it and just after each segment is untouched.
bool chain_holds(const struct rte_ml_buff_seg* chain, const void* expected, size_t bytes);

// An op with room for two chains on each side, whose status is no valid one.
struct rte_ml_op* new_op(uint16_t model, uint16_t batches);

// Enqueues and dequeues them all, and checks their order.
void run(struct rte_ml_op** ops, int count);
void collect(struct rte_ml_op** ops, int count);

// Whether an op has failed with this code, and a message that holds `cause`.
bool failed_with(struct rte_ml_op* op, uint64_t code, const char* cause);

// The codes of docs/dpdk.md.
enum {
    NOT_PROCESSED = 1,
    UNKNOWN_MODEL,
    MODEL_NOT_STARTED,
    BAD_BATCHES,
    INPUT_TOO_SHORT,
    OUTPUT_TOO_SHORT,
    BAD_SEGMENTS,
    BAD_INDEX,
    DEVICE_LOST = 10,
    OVER_CAPACITY = 12,
    STAGE_FAILED,
};

// How the buffers of an op of pair.onnx lie. All zeros is one segment of the heap for each side.
struct arrangement {
    bool split;
    enum memory memory;
    size_t piece;
    size_t slack;
};

// An op for the rows of pair.onnx's reference data from `first`.
struct rte_ml_op* pair_op(uint16_t model, size_t first, uint16_t batches, struct arrangement how);

// Whether it has succeeded with ONNX Runtime's outputs, which are in the files named by `prefix`.
bool has_pair_outputs(const struct rte_ml_op* op, const char* prefix);
bool serves_pair(uint16_t model, const char* prefix);
