// The queue group that only copies, beside the one that takes every command.

#include "work.h"

CASE(the_second_queue_group_only_copies) {
    start();
    uint32_t count = 0;
    OK(zeDeviceGetCommandQueueGroupProperties(device, &count, NULL));
    CHECK(count == 2);

    ze_command_queue_group_properties_t groups[2] = {0};
    OK(zeDeviceGetCommandQueueGroupProperties(device, &count, groups));
    CHECK(groups[COPY_GROUP].flags == ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY);

    ze_command_queue_desc_t description = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                           .ordinal = COPY_GROUP,
                                           .index = groups[COPY_GROUP].numQueues};
    ze_command_queue_handle_t queue;
    FAILS(INVALID_ARGUMENT, zeCommandQueueCreate(context, device, &description, &queue));
    description.index--;
    OK(zeCommandQueueCreate(context, device, &description, &queue));

    uint32_t ordinal;
    OK(zeCommandQueueGetOrdinal(queue, &ordinal));
    CHECK(ordinal == COPY_GROUP);

    list_t lists[] = {immediate_list_in(COPY_GROUP), regular_list_in(COPY_GROUP)};
    for (size_t index = 0; index < COUNT_OF(lists); index++) {
        OK(zeCommandListGetOrdinal(lists[index], &ordinal));
        CHECK(ordinal == COPY_GROUP);
        FAILS(INVALID_COMMAND_LIST_TYPE,
              increment(lists[index], host_memory(ROW_BYTES), NO_EVENTS));
        CHECK(error_says("only copies"));
    }
}

CASE(a_list_runs_only_in_the_group_that_it_was_made_for) {
    start();
    for (uint32_t made_for = 0; made_for < 2; made_for++) {
        char *memory = host_memory(4);
        list_t list = regular_list_in(made_for);
        OK(zeCommandListAppendMemoryFill(list, memory, "x", 1, 3, NO_EVENTS));
        OK(zeCommandListClose(list));

        ze_command_queue_handle_t other =
            new_queue_in(!made_for, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
        FAILS(INVALID_COMMAND_LIST_TYPE, zeCommandQueueExecuteCommandLists(other, 1, &list, NULL));
        FAILS(INVALID_COMMAND_LIST_TYPE, zeCommandListImmediateAppendCommandListsExp(
                                             immediate_list_in(!made_for), 1, &list, NO_EVENTS));
        CHECK(memory[0] == 0);

        ze_command_queue_handle_t own = new_queue_in(made_for, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
        OK(zeCommandQueueExecuteCommandLists(own, 1, &list, NULL));
        CHECK(strcmp(memory, "xxx") == 0);
    }
}

CASE(a_copy_list_feeds_a_compute_list_directly_and_in_a_graph) {
    start();
    list_t compute = immediate_list(), copy = immediate_list_in(COPY_GROUP);
    float *row = host_memory(ROW_BYTES), *on_device = device_memory(ROW_BYTES);

    for (int is_captured = 0; is_captured < 2; is_captured++) {
        event_t began = ordinary_event(), sent = ordinary_event();
        event_t computed = ordinary_event(), received = ordinary_event();
        if (is_captured) begin_capture(compute);

        OK(zeCommandListAppendSignalEvent(compute, began));
        OK(zeCommandListAppendMemoryCopy(copy, on_device, row, ROW_BYTES, BETWEEN(began, sent)));
        OK(increment(compute, on_device, BETWEEN(sent, computed)));
        OK(zeCommandListAppendMemoryCopy(copy, row, on_device, ROW_BYTES,
                                         BETWEEN(computed, received)));
        OK(zeCommandListAppendWaitOnEvents(compute, 1, &received));

        if (is_captured) replay(compute, instantiate(end_capture(compute)));
        finish(compute);
        CHECK(row_is(row, 1 + is_captured));
    }
}
