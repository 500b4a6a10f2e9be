// How the driver behaves in somebody else's process: its threads, and its use of the allocator.

#include "harness.h"

#include <dirent.h>
#include <sched.h>

#include <rte_lcore.h>

// Counts the threads whose names start with `prefix`, and checks that no lcore shares their cores.
static int threads_off_the_lcore(const char* prefix) {
    rte_cpuset_t lcore = rte_lcore_cpuset(rte_lcore_id()), cores;
    DIR* tasks = opendir("/proc/self/task");
    int count = 0;

    for (struct dirent* task; (task = readdir(tasks));) {
        char path[300], name[32] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE* file = fopen(path, "r");
        if (!file) continue;

        bool is_ours = fgets(name, sizeof name, file) && strstr(name, prefix) == name;
        fclose(file);
        if (!is_ours || sched_getaffinity(atoi(task->d_name), sizeof cores, &cores) != 0) continue;

        CPU_AND(&cores, &cores, &lcore);
        EQUAL(CPU_COUNT(&cores), 0);
        count++;
    }

    closedir(tasks);
    return count;
}

CASE(threads_stay_off_the_lcores) {
    start_device("", NULL);
    CHECK(serves_pair(serve("pair.onnx"), "pair.output"));

    EQUAL(threads_off_the_lcore("microtome-0"), way == THREAD);
    EQUAL(threads_off_the_lcore("microtome-admin"), way == THREAD);
    EQUAL(threads_off_the_lcore("microtome-watch"), way == VF);

    rte_cpuset_t lcore = rte_lcore_cpuset(rte_lcore_id()), own;
    OK(sched_getaffinity(0, sizeof own, &own));
    CHECK(CPU_EQUAL(&own, &lcore));
}

CASE(an_engine_on_an_lcores_core_is_warned_of) {
    char devargs[32];
    snprintf(devargs, sizeof devargs, "cores=[%d]", sched_getcpu());
    OK(rte_vdev_init(DEVICE_NAME, devargs));
    LOGGED("with an lcore");
}

CASE(two_devices_keep_their_own_settings) {
    struct rte_ml_dev_config config = {.nb_models = 1, .nb_queue_pairs = 1};
    struct rte_ml_model_params file = read_file("pair.onnx");
    struct rte_ml_model_info info;
    uint16_t model;

    start_device("", NULL);
    OK(rte_vdev_init(DEVICE_NAME "1", "inline=1,layout=split"));
    OK(rte_ml_dev_configure(1, &config));
    OK(rte_ml_model_load(1, &file, &model));
    OK(rte_ml_model_info_get(1, model, &info));
    CHECK(info.device_id == 1 && info.io_layout == RTE_ML_IO_LAYOUT_SPLIT);

    OK(rte_vdev_uninit(DEVICE_NAME "1"));
    CHECK(serves_pair(serve("pair.onnx"), "pair.output"));
}

// These take the place of the C library's functions, for the driver too.
static __thread int allocator_calls;
extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
extern void __libc_free(void*);

void* malloc(size_t bytes) {
    allocator_calls++;
    return __libc_malloc(bytes);
}

void* calloc(size_t count, size_t bytes) {
    allocator_calls++;
    return __libc_calloc(count, bytes);
}

void* realloc(void* old, size_t bytes) {
    allocator_calls++;
    return __libc_realloc(old, bytes);
}

void free(void* block) {
    allocator_calls++;
    __libc_free(block);
}

CASE(the_data_path_allocates_nothing) {
    start_device("zero_copy=1", NULL);
    uint16_t models[] = {serve("pair.onnx"), serve("retrained.onnx")};

    struct rte_ml_op* ops[3 * DEPTH];
    for (int index = 0; index < 3 * DEPTH; index++) {
        struct arrangement how = {.memory = index % 3 ? HEAP : MALLOC, .piece = index % 5 * 300};
        ops[index] = pair_op(models[index % 2], 0, 1 + 20 * index, how);
    }

    // The engine may have old plans to let go of, and a thread's first conversion registers it.
    run(ops, 2);
    OK(rte_ml_io_dequantize(DEVICE, models[1], ops[1]->output, ops[2]->output));

    int before = allocator_calls;
    run(ops, 3 * DEPTH);
    OK(rte_ml_io_dequantize(DEVICE, models[1], ops[1]->output, ops[3]->output));
    EQUAL(allocator_calls, before);
    EQUAL(ops[3 * DEPTH - 1]->status, RTE_ML_OP_STATUS_SUCCESS);

    // The count does see the driver.
    OK(rte_ml_model_stop(DEVICE, models[0]));
    CHECK(allocator_calls > before);
}
