// Launching models.

#include "work.h"

#include <pthread.h>

CASE(a_kernel_takes_its_inputs_then_its_outputs_and_the_groups_are_the_batch) {
    enum { ROWS = 300, FLOATS = ROWS * WIDTH };
    static float y[FLOATS], difference[FLOATS], seen[FLOATS];

    start();
    list_t list = immediate_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("sum_and_difference", NULL));
    float *x = shared_memory(sizeof y), *sum = device_memory(sizeof y);
    for (int index = 0; index < FLOATS; index++) x[index] = 3 * (y[index] = index + 1);

    SET_ARGUMENTS(kernel, x, y, sum, difference);
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(ROWS - 1), NO_EVENTS));
    OK(zeCommandListAppendMemoryCopy(list, seen, sum, sizeof seen, NO_EVENTS));
    finish(list);

    for (int index = 0; index < FLOATS; index++) {
        float unit = index < FLOATS - WIDTH ? y[index] : 0;
        CHECK(seen[index] == 4 * unit && difference[index] == 2 * unit);
    }
}

CASE(a_model_that_mixes_its_batch_sees_all_of_it) {
    start();
    list_t list = synchronous_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("centre", NULL));
    float x[40][WIDTH], y[40][WIDTH];
    for (int index = 0; index < 40 * WIDTH; index++)
        x[index / WIDTH][index % WIDTH] = index / WIDTH;

    SET_ARGUMENTS(kernel, x, y);
    for (int rows = 1; rows <= 40; rows++) {
        OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(rows), NO_EVENTS));
        CHECK(__builtin_fabsf(y[0][0] + (rows - 1) / 2.0f) < 1e-4f);
    }
}

CASE(a_build_flag_binds_an_open_axis) {
    start();
    ze_kernel_handle_t kernel = kernel_of(load_module("sequence", "--shape x=1x3"));
    float x[7] = {1, 2, 3, 4, 5, 6, 7}, y[7] = {0};
    void *pointers[] = {x, y}, *values[] = {&pointers[0], &pointers[1]};

    OK(zeCommandListAppendLaunchKernelWithArguments(synchronous_list(), kernel, *GROUPS(2),
                                                    (ze_group_size_t){1, 1, 1}, values, NULL,
                                                    NO_EVENTS));
    CHECK(memcmp(y, (float[]){2, 3, 4, 5, 6, 7, 0}, sizeof y) == 0);
}

CASE(an_output_that_data_shapes_is_filled_up_with_zeros_and_followed_by_its_lengths) {
    start();
    list_t list = immediate_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("count_to", "--capacity numbers=3"));
    int64_t counts[2] = {4}, numbers[2][3], lengths[2][9];
    SET_ARGUMENTS(kernel, counts, numbers, lengths);

    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
    FAILS(INVALID_SIZE, zeCommandListHostSynchronize(list, FOREVER));
    CHECK(error_says("output 0 has 4 elements"));

    counts[0] = INT64_C(1) << 39;
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
    FAILS(OUT_OF_DEVICE_MEMORY, zeCommandListHostSynchronize(list, FOREVER));
    CHECK(error_says("quota"));

    counts[0] = 2, counts[1] = 3;
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(2), NO_EVENTS));
    finish(list);
    CHECK(memcmp(numbers, (int64_t[2][3]){{0, 1}, {0, 1, 2}}, sizeof numbers) == 0);
    CHECK(memcmp(lengths, (int64_t[2][9]){{1, 2}, {1, 3}}, sizeof lengths) == 0);
}

CASE(groups_are_refused_as_the_steps_of_a_time_major_lstm) {
    start();
    list_t list = synchronous_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("lstm", NULL));
    float x[3][WIDTH] = {{0}}, y[3][2];
    SET_ARGUMENTS(kernel, x, y);

    FAILS(INVALID_ARGUMENT, zeCommandListAppendLaunchKernel(list, kernel, GROUPS(3), NO_EVENTS));
    CHECK(error_says("no batch"));
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
}

CASE(a_build_flag_shows_the_integers_of_a_quantized_model) {
    start();
    ze_kernel_handle_t kernel = kernel_of(load_module("quantized", "--quantized-io"));
    int8_t x[WIDTH] = {6, 6, 6, 6};
    float y[WIDTH];

    SET_ARGUMENTS(kernel, x, y);
    OK(zeCommandListAppendLaunchKernelWithParameters(synchronous_list(), kernel, GROUPS(1), NULL,
                                                     NO_EVENTS));
    CHECK(row_is(y, -3));
}

CASE(a_launch_keeps_its_arguments_and_its_module) {
    start();
    list_t list = immediate_list();
    event_t go = ordinary_event();
    ze_module_handle_t module = load_module("increment", NULL);
    ze_kernel_handle_t kernel = kernel_of(module);
    float *rows = host_memory(3 * ROW_BYTES);

    SET_ARGUMENTS(kernel, rows, rows + WIDTH);
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), AFTER(go)));
    SET_ARGUMENTS(kernel, rows + WIDTH, rows + 2 * WIDTH);
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
    OK(zeKernelDestroy(kernel));
    OK(zeModuleDestroy(module));
    FAILS(INVALID_NULL_HANDLE, zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));

    OK(zeEventHostSignal(go));
    finish(list);
    CHECK(row_is(rows + WIDTH, 1) && row_is(rows + 2 * WIDTH, 2));
}

CASE(a_launch_that_does_not_fit_names_the_argument) {
    start();
    list_t list = immediate_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("increment", NULL));

    SET_ARGUMENTS(kernel, host_memory(2 * ROW_BYTES));
    FAILS(INVALID_ARGUMENT, zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
    CHECK(error_says("argument 1, \"y\": it is not set"));

    SET_ARGUMENTS(kernel, host_memory(2 * ROW_BYTES), device_memory(3 * ROW_BYTES));
    FAILS(INVALID_SIZE, zeCommandListAppendLaunchKernel(list, kernel, GROUPS(3), NO_EVENTS));
    CHECK(error_says("argument 0, \"x\": 48 bytes"));

    ze_group_count_t square = {2, 2, 1};
    FAILS(INVALID_GLOBAL_WIDTH_DIMENSION,
          zeCommandListAppendLaunchKernel(list, kernel, &square, NO_EVENTS));
}

CASE(a_launch_that_fails_is_reported_to_whoever_waits_for_it) {
    start();
    list_t list = immediate_list();
    event_t done = internal_event(), never = ordinary_event();
    ze_kernel_handle_t kernel = kernel_of(load_module("lookup", NULL));
    int64_t *index = host_memory(sizeof *index);
    float *row = host_memory(ROW_BYTES);
    SET_ARGUMENTS(kernel, index, row);

    *index = 77;
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), NO_EVENTS));
    FAILS(INVALID_ARGUMENT, zeCommandListHostSynchronize(list, FOREVER));
    CHECK(error_says("77"));

    for (int round = 0; round < 200; round++) {
        OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), SIGNALS(done)));
        FAILS(INVALID_ARGUMENT, zeEventHostSynchronize(done, FOREVER));
    }

    *index = 2;
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), SIGNALS(done)));
    OK(zeCommandListAppendWaitOnEvents(list, 1, &never));
    OK(zeEventHostSynchronize(done, FOREVER));
    CHECK(row[0] == 8);
}

static void *count_alone(void *unused) {
    list_t list = immediate_list();
    for (int round = 0; round < 50; round++) {
        float *row = shared_memory(ROW_BYTES);
        begin_capture(list);
        OK(increment(list, row, NO_EVENTS));
        ze_executable_graph_handle_t executable = instantiate(end_capture(list));

        OK(increment(list, row, NO_EVENTS));
        replay(list, executable);
        CHECK(row_is(row, 2));
        OK(zeExecutableGraphDestroyExt(executable));
        OK(zeMemFree(context, row));
    }
    return unused;
}

CASE(threads_share_a_context) {
    start();
    pthread_t threads[4];
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        CHECK(pthread_create(&threads[index], NULL, count_alone, NULL) == 0);
    }
    for (size_t index = 0; index < COUNT_OF(threads); index++) pthread_join(threads[index], NULL);
}

// Takes the path of the program `microtome`, and runs on VF 1.
PROGRAM(outlive_a_reset) {
    start();
    list_t list = immediate_list();
    event_t never = ordinary_event();
    begin_capture(list);
    OK(zeCommandListAppendWaitOnEvents(list, 1, &never));
    OK(zeCommandListAppendGraphExt(list, instantiate(end_capture(list)), NULL, NO_EVENTS));

    setenv("PROGRAM", arguments[0], true);
    CHECK(system("\"$PROGRAM\" vf reset 1 >&2") == 0);
    FAILS(DEVICE_LOST, zeCommandListHostSynchronize(list, FOREVER));
    FAILS(DEVICE_LOST, zeEventHostSynchronize(never, FOREVER));
    FAILS(DEVICE_LOST, zeContextGetStatus(context));

    start();
    float row[WIDTH] = {0};
    OK(increment(immediate_list(), row, NO_EVENTS));
    OK(zeDeviceSynchronize(device));
    CHECK(row_is(row, 1));
}

// Takes the batch. Runs the shipped classifier on the file `pixels`, and writes `labels` and
// `scores`.
PROGRAM(classify_digits) {
    start();
    size_t rows = atoi(arguments[0]), sizes[] = {rows * 64 * 4, rows * 8, rows * 10 * 4};
    const char *names[] = {"pixels", "labels", "scores"};
    void *pixels = host_memory(sizes[0]);
    const void *pointers[] = {pixels, host_memory(sizes[1]), host_memory(sizes[2])};
    CHECK(fread(pixels, sizes[0], 1, fopen(names[0], "rb")) == 1);

    ze_kernel_handle_t kernel = kernel_of(load_module("digits", NULL));
    set_arguments(kernel, pointers, COUNT_OF(pointers));
    OK(zeCommandListAppendLaunchKernel(synchronous_list(), kernel, GROUPS(rows), NO_EVENTS));

    for (int index = 1; index < 3; index++) {
        CHECK(fwrite(pointers[index], sizes[index], 1, fopen(names[index], "wb")) == 1);
    }
}
