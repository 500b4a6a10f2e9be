// Who uses a device, and resetting it.

#include "work.h"

#include <unistd.h>

#define MAX_PROCESSES 8

static zes_device_handle_t managed_device(uint32_t position) {
    zes_driver_handle_t manager;
    zes_device_handle_t devices[2];
    uint32_t count = COUNT_OF(devices);
    OK(zesInit(0));
    OK(zesDriverGet(&(uint32_t){1}, &manager));
    OK(zesDeviceGet(manager, &count, devices));
    CHECK(position < count);
    return devices[position];
}

static zes_process_state_t only_process(void) {
    uint32_t count = MAX_PROCESSES;
    zes_process_state_t processes[MAX_PROCESSES] = {0};
    OK(zesDeviceProcessesGetState(managed_device(0), &count, processes));
    CHECK(count == 1);
    return processes[0];
}

static void check_that_a_new_context_works(void) {
    start();
    float row[WIDTH] = {0};
    ze_kernel_handle_t kernel = kernel_of(load_module("increment", NULL));
    SET_ARGUMENTS(kernel, row, row);
    OK(zeCommandListAppendLaunchKernel(synchronous_list(), kernel, GROUPS(1), NO_EVENTS));
    CHECK(row_is(row, 1));
}

CASE(a_process_finds_itself_with_the_memory_that_it_has_allocated) {
    start();
    zes_process_state_t before = only_process();
    CHECK(before.processId == (uint32_t)getpid() && before.engines == ZES_ENGINE_TYPE_FLAG_COMPUTE);

    void *memory = device_memory(1 << 20);
    CHECK((only_process().memSize - before.memSize) >> 20 == 1);
    OK(zeMemFree(context, memory));
    CHECK(only_process().memSize == before.memSize);
}

CASE(a_reset_ends_all_work_and_frees_all_memory) {
    start();
    uint64_t before = memory_in_use();

    for (zes_reset_type_t type = ZES_RESET_TYPE_WARM; type <= ZES_RESET_TYPE_FLR; type++) {
        list_t list = immediate_list();
        event_t never = ordinary_event();
        device_memory(1 << 20);
        OK(zeCommandListAppendWaitOnEvents(list, 1, &never));

        zes_reset_properties_t reset = {.stype = ZES_STRUCTURE_TYPE_RESET_PROPERTIES,
                                        .resetType = ZES_RESET_TYPE_FLR + 1};
        FAILS(INVALID_ENUMERATION, zesDeviceResetExt(managed_device(0), &reset));
        OK(zeContextGetStatus(context));

        reset.resetType = type;
        OK(zesDeviceResetExt(managed_device(0), &reset));
        FAILS(DEVICE_LOST, zeCommandListHostSynchronize(list, FOREVER));
        FAILS(DEVICE_LOST, zeContextGetStatus(context));
        CHECK(memory_in_use() == before);
        OK(zeContextDestroy(context));
        start();
    }
    OK(zesDeviceReset(managed_device(0), false));
    check_that_a_new_context_works();
}

// Prints the id, the own bytes and the shared bytes of each process of the first device.
PROGRAM(list_processes) {
    zes_device_handle_t function = managed_device(0);
    zes_process_state_t processes[MAX_PROCESSES] = {0};
    uint32_t count = 0;
    OK(zesDeviceProcessesGetState(function, &count, NULL));
    CHECK(count <= MAX_PROCESSES);

    if (count > 1) {
        FAILS(INVALID_SIZE, zesDeviceProcessesGetState(function, &(uint32_t){1}, processes));
        CHECK(processes[0].processId != 0 && processes[1].processId == 0);
    }
    OK(zesDeviceProcessesGetState(function, &count, processes));

    printf("[");
    for (uint32_t index = 0; index < count; index++) {
        printf("%s[%u, %lu, %lu]", index ? ", " : "", processes[index].processId,
               processes[index].memSize, processes[index].sharedSize);
    }
    puts("]");
}

// Takes a number of MiB. Allocates them, says so, and holds the device until its input ends. Then
// prints whether it still has the device.
PROGRAM(hold_memory) {
    start();
    device_memory((size_t)atoi(arguments[0]) << 20);
    puts("holding");
    while (getchar() != EOF) continue;
    puts(zeContextGetStatus(context) == ZE_RESULT_ERROR_DEVICE_LOST ? "lost" : "kept");
}

// Takes 1 to force the reset of the first device. Prints "reset", or why the device is in use.
PROGRAM(reset_first_device) {
    OK(zeInit(0));
    OK(zeDriverGet(&(uint32_t){1}, &driver));
    ze_result_t result = zesDeviceReset(managed_device(0), atoi(arguments[0]));
    if (result == ZE_RESULT_SUCCESS) {
        puts("reset");
        return;
    }
    FAILS(HANDLE_OBJECT_IN_USE, result);
    puts(last_error());
}

PROGRAM(reset_the_physical_function_as_its_only_tenant) {
    start();
    OK(zesDeviceReset(managed_device(1), false));
    FAILS(DEVICE_LOST, zeContextGetStatus(context));
    check_that_a_new_context_works();
}
