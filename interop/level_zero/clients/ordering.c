// Queues, lists, fences, events and timestamps.

#include "work.h"

#define MILLISECOND 1000000

CASE(a_regular_list_runs_each_time_that_a_queue_is_given_it) {
    start();
    ze_command_queue_handle_t queue = new_queue(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    list_t list = regular_list();
    float row[WIDTH] = {0};

    OK(increment(list, row, NO_EVENTS));
    FAILS(INVALID_ARGUMENT, zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    OK(zeCommandListClose(list));
    FAILS(INVALID_ARGUMENT, increment(list, row, NO_EVENTS));

    OK(zeCommandQueueExecuteCommandLists(queue, 2, (list_t[]){list, list}, NULL));
    OK(zeCommandQueueSynchronize(queue, FOREVER));
    CHECK(row_is(row, 2));

    OK(zeCommandQueueExecuteCommandLists(new_queue(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS), 1, &list,
                                         NULL));
    CHECK(row_is(row, 3));

    OK(zeCommandListImmediateAppendCommandListsWithParameters(synchronous_list(), 1, &list, NULL,
                                                              NO_EVENTS));
    CHECK(row_is(row, 4));

    OK(zeCommandListReset(list));
    OK(zeCommandListClose(list));
    OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    OK(zeCommandQueueSynchronize(queue, FOREVER));
    CHECK(row_is(row, 4));

    list = immediate_list();
    FAILS(INVALID_COMMAND_LIST_TYPE, zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
}

CASE(a_fence_follows_the_lists_that_it_was_given_with) {
    start();
    ze_command_queue_handle_t queue = new_queue(ZE_COMMAND_QUEUE_MODE_DEFAULT);
    ze_fence_handle_t fence = new_fence(queue, 0);
    OK(zeFenceQueryStatus(new_fence(queue, ZE_FENCE_FLAG_SIGNALED)));

    list_t list = regular_list();
    event_t go = ordinary_event();
    float *row = host_memory(ROW_BYTES);
    OK(increment(list, row, AFTER(go)));
    OK(zeCommandListAppendEventReset(list, go));
    OK(zeCommandListClose(list));

    for (int round = 1; round <= 2; round++) {
        OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, fence));
        RETURNS(NOT_READY, zeFenceHostSynchronize(fence, 5 * MILLISECOND));
        RETURNS(NOT_READY, zeCommandQueueSynchronize(queue, 0));
        OK(zeEventHostSignal(go));
        OK(zeFenceHostSynchronize(fence, FOREVER));
        CHECK(row_is(row, round));
    }
    OK(zeFenceReset(fence));
    RETURNS(NOT_READY, zeFenceQueryStatus(fence));

    FAILS(INVALID_SYNCHRONIZATION_OBJECT,
          zeCommandQueueExecuteCommandLists(new_queue(ZE_COMMAND_QUEUE_MODE_DEFAULT), 1, &list,
                                            fence));
}

CASE(a_wait_holds_up_only_its_own_list) {
    start();
    list_t waiting = immediate_list(), free = immediate_list();
    event_t ready = ordinary_event(), done = ordinary_event();
    float *row = host_memory(ROW_BYTES);

    OK(increment(waiting, row, BETWEEN(ready, done)));
    OK(increment(free, row, NO_EVENTS));
    finish(free);
    RETURNS(NOT_READY, zeEventHostSynchronize(done, 5 * MILLISECOND));
    CHECK(row_is(row, 1));

    OK(zeCommandListAppendSignalEvent(free, ready));
    OK(zeEventHostSynchronize(done, FOREVER));
    CHECK(row_is(row, 2));

    OK(zeEventHostReset(done));
    RETURNS(NOT_READY, zeEventQueryStatus(done));
}

static void check_counter(event_t counter) {
    list_t held = immediate_list(), free = immediate_list();
    event_t go = ordinary_event();
    OK(zeEventQueryStatus(counter));
    FAILS(INVALID_ARGUMENT, zeEventHostReset(counter));
    FAILS(INVALID_ARGUMENT, zeEventHostSignal(counter));

    OK(zeCommandListAppendBarrier(held, BETWEEN(go, counter)));
    RETURNS(NOT_READY, zeEventQueryStatus(counter));
    OK(zeCommandListAppendBarrier(free, SIGNALS(counter)));
    OK(zeEventHostSynchronize(counter, FOREVER));
}

CASE(a_counter_stands_for_its_latest_signal) {
    start();
    check_counter(internal_event());

    ze_event_pool_counter_based_exp_desc_t counters = {
        .stype = ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC};
    ze_event_pool_desc_t pool_description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .pNext = &counters, .count = 1};
    ze_event_pool_handle_t pool;
    OK(zeEventPoolCreate(context, &pool_description, 0, NULL, &pool));

    ze_event_desc_t description = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .index = 1};
    event_t event;
    FAILS(INVALID_ARGUMENT, zeEventCreate(pool, &description, &event));
    description.index = 0;
    OK(zeEventCreate(pool, &description, &event));
    check_counter(event);
}

static void pause_and_count(void *count) {
    sleep_milliseconds(20);
    ++*(int *)count;
}

CASE(timestamps_enclose_their_command_on_the_clock_of_the_device) {
    start();
    list_t list = immediate_list();
    event_t go = ordinary_event();
    event_t timed[] = {pooled_event(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP),
                       counter_event(ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP)};
    ze_kernel_timestamp_result_t first, second, copied[2];
    uint64_t host, before, written, after;
    int calls = 0;

    OK(zeCommandListAppendHostFunction(list, pause_and_count, &calls, NULL, BETWEEN(go, timed[0])));
    OK(increment(list, device_memory(ROW_BYTES), SIGNALS(timed[1])));
    OK(zeCommandListAppendWriteGlobalTimestamp(list, &written, NO_EVENTS));
    OK(zeCommandListAppendQueryKernelTimestamps(list, 2, timed, copied, NULL, NO_EVENTS));
    RETURNS(NOT_READY, zeEventQueryKernelTimestamp(timed[0], &first));

    OK(zeDeviceGetGlobalTimestamps(device, &host, &before));
    OK(zeEventHostSignal(go));
    finish(list);
    OK(zeDeviceGetGlobalTimestamps(device, &host, &after));
    OK(zeEventQueryKernelTimestamp(timed[0], &first));
    OK(zeEventQueryKernelTimestamp(timed[1], &second));

    CHECK(calls == 1 && before <= first.global.kernelStart);
    CHECK(first.global.kernelStart + 20 * MILLISECOND <= first.global.kernelEnd);
    CHECK(first.global.kernelEnd <= second.global.kernelStart);
    CHECK(second.global.kernelStart < second.global.kernelEnd);
    CHECK(second.global.kernelEnd <= written && written <= after);
    CHECK(memcmp(copied, (ze_kernel_timestamp_result_t[]){first, second}, sizeof copied) == 0);

    FAILS(INVALID_SYNCHRONIZATION_OBJECT, zeEventQueryKernelTimestamp(go, &first));
}

CASE(a_list_says_how_it_was_made) {
    start();
    list_t list = synchronous_list();
    ze_context_handle_t its_context;
    ze_command_queue_mode_t mode;
    ze_bool_t is_immediate;

    OK(zeCommandListGetContextHandle(list, &its_context));
    OK(zeCommandListImmediateGetMode(list, &mode));
    OK(zeCommandListIsImmediate(list, &is_immediate));
    CHECK(its_context == context && mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS && is_immediate);

    OK(zeCommandListIsImmediate(regular_list(), &is_immediate));
    CHECK(!is_immediate);
    FAILS(INVALID_ARGUMENT, zeCommandListHostSynchronize(regular_list(), 0));
}

CASE(a_queue_and_an_event_say_how_they_were_made) {
    start();
    ze_command_queue_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        .index = 5,
        .flags = ZE_COMMAND_QUEUE_FLAG_EXPLICIT_ONLY,
        .priority = ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
    };
    ze_command_queue_handle_t queue;
    OK(zeCommandQueueCreate(context, device, &description, &queue));

    uint32_t index, flags;
    ze_command_queue_priority_t priority;
    OK(zeCommandQueueGetIndex(queue, &index));
    OK(zeCommandQueueGetFlags(queue, &flags));
    OK(zeCommandQueueGetPriority(queue, &priority));
    CHECK(index == 5 && flags == description.flags && priority == description.priority);

    ze_event_pool_handle_t pool;
    OK(zeEventGetEventPool(pooled_event(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP), &pool));
    OK(zeEventPoolGetFlags(pool, &flags));
    CHECK(flags == ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP);
    OK(zeEventGetCounterBasedFlags(external_event(), &flags));
    CHECK(flags & ZE_EVENT_COUNTER_BASED_FLAG_GRAPH_EXTERNAL);

    description.ordinal = 2;
    FAILS(INVALID_ARGUMENT, zeCommandQueueCreate(context, device, &description, &queue));
}

CASE(there_are_as_many_queues_as_the_device_says_and_they_come_back) {
    start();
    uint32_t one = 1;
    ze_command_queue_group_properties_t group = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    OK(zeDeviceGetCommandQueueGroupProperties(device, &one, &group));

    list_t last = NULL;
    for (uint32_t made = 0; made < group.numQueues; made++) last = immediate_list();

    ze_command_queue_desc_t description = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC};
    list_t extra;
    FAILS(OUT_OF_DEVICE_MEMORY,
          zeCommandListCreateImmediate(context, device, &description, &extra));

    // Destroying one does not wait for a signal that will never come.
    event_t never = ordinary_event();
    OK(zeCommandListAppendWaitOnEvents(last, 1, &never));
    OK(zeCommandListDestroy(last));
    OK(zeCommandListCreateImmediate(context, device, &description, &extra));
}

CASE(a_stale_or_null_event_is_refused_before_anything_is_appended) {
    start();
    list_t list = immediate_list();
    float *row = host_memory(ROW_BYTES);
    event_t stale = ordinary_event(), null = NULL;
    OK(zeEventDestroy(stale));

    FAILS(INVALID_NULL_HANDLE, increment(list, row, SIGNALS(stale)));
    FAILS(INVALID_NULL_HANDLE, increment(list, row, AFTER(stale)));
    FAILS(INVALID_NULL_HANDLE, increment(list, row, AFTER(null)));
    FAILS(INVALID_SIZE, increment(list, row, NULL, 1, NULL));
    finish(list);
    CHECK(row_is(row, 0));
}
