// The rules of the extension that records and replays graphs.

#include "work.h"

#define IS_CAPTURING(list) RETURNS(QUERY_TRUE, zeCommandListIsGraphCaptureEnabledExt(list))
#define IS_NOT_CAPTURING(list) RETURNS(QUERY_FALSE, zeCommandListIsGraphCaptureEnabledExt(list))

static ze_graph_handle_t new_graph(void) {
    ze_graph_handle_t graph;
    OK(zeGraphCreateExt(context, NULL, &graph));
    return graph;
}

CASE(the_extension_is_advertised_and_all_its_functions_can_be_asked_for) {
    const char *names[] = {
        "zeGraphCreateExt",
        "zeGraphDestroyExt",
        "zeGraphDumpContentsExt",
        "zeGraphGetIdExt",
        "zeGraphGetPrimaryCommandListExt",
        "zeGraphInstantiateExt",
        "zeGraphIsEmptyExt",
        "zeGraphPauseCaptureExt",
        "zeGraphResumeCaptureExt",
        "zeGraphSetDestructionCallbackExt",
        "zeCommandListAppendGraphExt",
        "zeCommandListBeginCaptureIntoGraphExt",
        "zeCommandListBeginGraphCaptureExt",
        "zeCommandListEndGraphCaptureExt",
        "zeCommandListGetGraphExt",
        "zeCommandListIsGraphCaptureEnabledExt",
        "zeExecutableGraphDestroyExt",
        "zeExecutableGraphGetSourceGraphExt",
    };
    start();
    void *function;
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        OK(zeDriverGetExtensionFunctionAddress(driver, names[index], &function));
    }
    OK(zeDriverGetExtensionFunctionAddress(driver, "zeGraphIsEmptyExt", &function));
    RETURNS(QUERY_TRUE, ((typeof(zeGraphIsEmptyExt) *)function)(new_graph()));

    ze_record_replay_graph_ext_properties_t graphs = {
        .stype = ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_PROPERTIES};
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                                         .pNext = &graphs};
    OK(zeDeviceGetProperties(device, &properties));
    CHECK(properties.pNext == &graphs);
    CHECK(graphs.graphFlags == (ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_IMMUTABLE_GRAPH |
                                ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_APPEND_COMMANDLIST));
}

CASE(only_an_asynchronous_immediate_list_captures) {
    start();
    list_t others[] = {regular_list(), synchronous_list()};
    for (size_t index = 0; index < COUNT_OF(others); index++) {
        FAILS(INVALID_COMMAND_LIST_TYPE, zeCommandListBeginGraphCaptureExt(others[index], NULL));
        FAILS(INVALID_COMMAND_LIST_TYPE,
              zeCommandListBeginCaptureIntoGraphExt(others[index], new_graph(), NULL));
        IS_NOT_CAPTURING(others[index]);
    }

    list_t list = immediate_list();
    event_t captured = ordinary_event();
    begin_capture(list);
    FAILS(INVALID_ARGUMENT, zeCommandListBeginGraphCaptureExt(list, NULL));
    OK(zeCommandListAppendSignalEvent(list, captured));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeCommandListAppendWaitOnEvents(others[1], 1, &captured));

    OK(zeCommandListAppendWaitOnEvents(others[0], 1, &captured));
    OK(zeCommandListClose(others[0]));
    ze_command_queue_handle_t queue = new_queue(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeCommandQueueExecuteCommandLists(queue, 1, others, NULL));
    end_capture(list);
}

CASE(nothing_runs_and_no_event_fires_until_a_replay) {
    start();
    list_t list = immediate_list();
    event_t done = ordinary_event();
    float *row = host_memory(ROW_BYTES);

    begin_capture(list);
    IS_CAPTURING(list);
    OK(increment(list, row, SIGNALS(done)));
    ze_graph_handle_t graph = end_capture(list);
    IS_NOT_CAPTURING(list);
    finish(list);
    RETURNS(NOT_READY, zeEventQueryStatus(done));
    CHECK(row_is(row, 0));

    replay(list, instantiate(graph));
    OK(zeEventQueryStatus(done));
    CHECK(row_is(row, 1));

    // The event forks nothing now, and the list runs its commands again.
    list_t other = immediate_list();
    OK(increment(other, row, AFTER(done)));
    IS_NOT_CAPTURING(other);
    finish(other);
    CHECK(row_is(row, 2));
}

CASE(a_capture_goes_into_an_empty_graph_and_gives_the_same_one_back) {
    start();
    list_t list = immediate_list(), primary;
    ze_graph_handle_t graph = new_graph(), found = graph, source;
    ze_executable_graph_handle_t executable;
    RETURNS(QUERY_TRUE, zeGraphIsEmptyExt(graph));
    FAILS(COMMAND_LIST_NOT_CAPTURING, zeCommandListGetGraphExt(list, &found));
    CHECK(found == NULL);
    FAILS(COMMAND_LIST_NOT_CAPTURING, zeCommandListEndGraphCaptureExt(list, NULL, &found));

    OK(zeCommandListBeginCaptureIntoGraphExt(list, graph, NULL));
    FAILS(INVALID_ARGUMENT, zeCommandListBeginCaptureIntoGraphExt(immediate_list(), graph, NULL));
    OK(zeCommandListGetGraphExt(list, &found));
    OK(zeGraphGetPrimaryCommandListExt(graph, &primary));
    CHECK(found == graph && primary == list);
    OK(increment(list, host_memory(ROW_BYTES), NO_EVENTS));
    FAILS(INVALID_ARGUMENT, zeGraphInstantiateExt(graph, NULL, &executable));
    CHECK(end_capture(list) == graph);

    RETURNS(QUERY_FALSE, zeGraphIsEmptyExt(graph));
    FAILS(INVALID_ARGUMENT, zeCommandListBeginCaptureIntoGraphExt(list, graph, NULL));
    OK(zeGraphGetPrimaryCommandListExt(graph, &primary));
    OK(zeExecutableGraphGetSourceGraphExt(instantiate(graph), &source));
    CHECK(primary == list && source == graph);
}

CASE(a_graph_that_was_never_captured_cannot_be_instantiated) {
    start();
    ze_graph_handle_t graph = new_graph();
    ze_executable_graph_handle_t executable;
    FAILS(INVALID_ARGUMENT, zeGraphInstantiateExt(graph, NULL, &executable));
    CHECK(error_says("never been captured"));

    list_t list = immediate_list();
    OK(zeCommandListBeginCaptureIntoGraphExt(list, graph, NULL));
    instantiate(end_capture(list));
}

CASE(an_empty_graph_replays_and_signals) {
    start();
    list_t list = immediate_list();
    event_t done = ordinary_event();
    begin_capture(list);
    ze_graph_handle_t graph = end_capture(list);

    RETURNS(QUERY_TRUE, zeGraphIsEmptyExt(graph));
    OK(zeCommandListAppendGraphExt(list, instantiate(graph), NULL, SIGNALS(done)));
    OK(zeEventHostSynchronize(done, FOREVER));
}

CASE(ids_rise_and_are_never_used_again) {
    start();
    uint64_t last = 0, id;
    for (int made = 0; made < 5; made++, last = id) {
        ze_graph_handle_t graph = new_graph();
        OK(zeGraphGetIdExt(graph, &id));
        CHECK(id > last);
        OK(zeGraphDestroyExt(graph));
        FAILS(INVALID_NULL_HANDLE, zeGraphGetIdExt(graph, &id));
    }
}

CASE(a_list_that_waits_for_a_captured_event_forks_and_is_joined) {
    start();
    list_t primary = immediate_list(), child = immediate_list(), grandchild = immediate_list();
    event_t fork = internal_event(), deeper = ordinary_event(), back = internal_event(),
            join = internal_event();
    float *row = host_memory(ROW_BYTES);
    ze_graph_handle_t graph, childs;

    begin_capture(primary);
    OK(increment(primary, row, SIGNALS(fork)));
    OK(increment(child, row, BETWEEN(fork, deeper)));
    OK(increment(grandchild, row, BETWEEN(deeper, back)));
    IS_CAPTURING(grandchild);
    OK(zeCommandListGetGraphExt(primary, &graph));
    OK(zeCommandListGetGraphExt(grandchild, &childs));
    CHECK(childs == graph);
    FAILS(INVALID_ARGUMENT, zeCommandListEndGraphCaptureExt(child, NULL, &childs));

    OK(zeCommandListAppendBarrier(child, BETWEEN(back, join)));
    OK(increment(primary, row, BETWEEN(join, fork)));

    // Waiting and signalling are not work, so they may follow the join.
    OK(zeCommandListAppendWaitOnEvents(child, 1, &fork));
    OK(zeCommandListAppendSignalEvent(child, pooled_event(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP)));
    CHECK(end_capture(primary) == graph);
    IS_NOT_CAPTURING(child);
    IS_NOT_CAPTURING(grandchild);

    replay(primary, instantiate(graph));
    CHECK(row_is(row, 4));
}

static void check_unjoined(list_t primary, list_t child) {
    ze_graph_handle_t graph;
    ze_executable_graph_handle_t executable;
    FAILS(GRAPH_UNJOINED_FORKS, zeCommandListEndGraphCaptureExt(primary, NULL, &graph));
    IS_NOT_CAPTURING(primary);
    IS_NOT_CAPTURING(child);
    FAILS(INVALID_GRAPH, zeGraphIsEmptyExt(graph));
    FAILS(INVALID_GRAPH, zeGraphInstantiateExt(graph, NULL, &executable));
    OK(zeGraphDestroyExt(graph));
}

CASE(a_fork_that_is_open_or_works_after_its_join_spoils_the_graph) {
    start();
    list_t primary = immediate_list(), child = immediate_list();
    event_t fork = ordinary_event(), join = ordinary_event();
    float *row = host_memory(ROW_BYTES);

    begin_capture(primary);
    OK(zeCommandListAppendSignalEvent(primary, fork));
    OK(increment(child, row, BETWEEN(fork, join)));
    check_unjoined(primary, child);

    begin_capture(primary);
    OK(zeCommandListAppendSignalEvent(primary, fork));
    OK(increment(child, row, BETWEEN(fork, join)));
    OK(zeCommandListAppendWaitOnEvents(primary, 1, &join));
    OK(increment(child, row, NO_EVENTS));
    check_unjoined(primary, child);
}

CASE(what_a_capture_cannot_hold_is_refused_and_does_it_no_harm) {
    start();
    list_t list = immediate_list(), child = immediate_list();
    event_t fork = ordinary_event(), join = ordinary_event();
    float *row = host_memory(ROW_BYTES);
    begin_capture(list);
    ze_executable_graph_handle_t subgraph = instantiate(end_capture(list));

    begin_capture(list);
    OK(increment(list, row, SIGNALS(fork)));
    OK(zeCommandListAppendBarrier(child, BETWEEN(fork, join)));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeCommandListHostSynchronize(list, FOREVER));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeCommandListHostSynchronize(child, FOREVER));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeEventHostSynchronize(fork, FOREVER));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeDeviceSynchronize(device));
    FAILS(GRAPH_CAPTURE_UNSUPPORTED, zeCommandListAppendGraphExt(list, subgraph, NULL, NO_EVENTS));
    OK(zeCommandListAppendWaitOnEvents(list, 1, &join));

    replay(list, instantiate(end_capture(list)));
    CHECK(row_is(row, 1));
}

CASE(a_regular_list_can_be_appended_to_a_capture) {
    start();
    list_t list = immediate_list(), inner = regular_list();
    float *row = host_memory(ROW_BYTES);
    OK(increment(inner, row, NO_EVENTS));
    OK(zeCommandListClose(inner));

    begin_capture(list);
    OK(zeCommandListImmediateAppendCommandListsExp(list, 1, &inner, NO_EVENTS));
    OK(zeCommandListDestroy(inner));
    replay(list, instantiate(end_capture(list)));
    CHECK(row_is(row, 1));
}

CASE(two_captures_cannot_be_merged) {
    start();
    list_t first = immediate_list(), second = immediate_list();
    event_t firsts = ordinary_event();
    float row[WIDTH];

    begin_capture(first);
    begin_capture(second);
    OK(zeCommandListAppendSignalEvent(first, firsts));
    FAILS(GRAPH_CAPTURE_MERGE_ATTEMPT, zeCommandListAppendWaitOnEvents(second, 1, &firsts));

    // This is three commands to the library, of which only the last signals.
    FAILS(GRAPH_CAPTURE_MERGE_ATTEMPT, increment(second, row, SIGNALS(firsts)));
    RETURNS(QUERY_TRUE, zeGraphIsEmptyExt(end_capture(second)));
    RETURNS(QUERY_FALSE, zeGraphIsEmptyExt(end_capture(first)));
}

CASE(an_internal_counter_stays_inside_its_graph_until_the_capture_ends) {
    start();
    list_t list = immediate_list(), outside = immediate_list();
    event_t internal = internal_event();
    float *row = host_memory(ROW_BYTES);

    begin_capture(list);
    OK(increment(list, row, SIGNALS(internal)));
    FAILS(GRAPH_INTERNAL_EVENT, zeCommandListAppendSignalEvent(outside, internal));
    FAILS(GRAPH_INTERNAL_EVENT, zeCommandListAppendWaitOnEvents(synchronous_list(), 1, &internal));
    FAILS(GRAPH_INTERNAL_EVENT, zeCommandListAppendWaitOnEvents(regular_list(), 1, &internal));
    ze_executable_graph_handle_t executable = instantiate(end_capture(list));
    FAILS(GRAPH_INTERNAL_EVENT, zeEventHostSynchronize(internal, 0));

    // Used again, it has nothing more to do with the graph.
    event_t never = ordinary_event();
    OK(zeCommandListAppendBarrier(outside, BETWEEN(never, internal)));
    replay(list, executable);
    RETURNS(NOT_READY, zeEventQueryStatus(internal));
    CHECK(row_is(row, 1));
}

CASE(external_counters_join_each_replay_to_the_outside) {
    start();
    list_t list = immediate_list(), producer = immediate_list();
    event_t input = external_event(), output = external_event(), go = ordinary_event();
    float *row = host_memory(ROW_BYTES);

    begin_capture(list);
    OK(increment(list, row, BETWEEN(input, output)));
    ze_executable_graph_handle_t executable = instantiate(end_capture(list));

    for (int round = 1; round <= 3; round++) {
        OK(zeEventHostReset(go));
        OK(increment(producer, row, BETWEEN(go, input)));
        OK(zeCommandListAppendGraphExt(list, executable, NULL, NO_EVENTS));
        RETURNS(NOT_READY, zeEventHostSynchronize(output, 1000000));

        OK(zeEventHostSignal(go));
        OK(zeEventHostSynchronize(output, FOREVER));
        CHECK(row_is(row, 2 * round));
    }
}

CASE(a_pause_frees_the_list_and_only_a_running_capture_can_pause) {
    start();
    list_t list = immediate_list();
    float *captured = host_memory(ROW_BYTES), *direct = host_memory(ROW_BYTES);
    ze_graph_handle_t graph = new_graph();
    ze_executable_graph_handle_t executable;
    FAILS(INVALID_ARGUMENT, zeGraphPauseCaptureExt(graph));

    OK(zeCommandListBeginCaptureIntoGraphExt(list, graph, NULL));
    FAILS(INVALID_ARGUMENT, zeGraphResumeCaptureExt(graph));
    OK(increment(list, captured, NO_EVENTS));
    OK(zeGraphPauseCaptureExt(graph));
    FAILS(INVALID_ARGUMENT, zeGraphPauseCaptureExt(graph));
    FAILS(INVALID_ARGUMENT, zeGraphInstantiateExt(graph, NULL, &executable));
    IS_NOT_CAPTURING(list);

    begin_capture(list);
    OK(increment(list, direct, NO_EVENTS));
    FAILS(INVALID_ARGUMENT, zeGraphResumeCaptureExt(graph));
    replay(list, instantiate(end_capture(list)));

    OK(zeGraphResumeCaptureExt(graph));
    OK(increment(list, captured, NO_EVENTS));
    replay(list, instantiate(end_capture(list)));
    CHECK(row_is(captured, 2) && row_is(direct, 1));
}

CASE(replays_of_one_executable_queue_up_and_instances_do_not) {
    start();
    list_t first = immediate_list(), second = immediate_list(), third = immediate_list();
    event_t go = ordinary_event(), done = ordinary_event();
    float *row = host_memory(ROW_BYTES);

    begin_capture(first);
    OK(increment(first, row, NO_EVENTS));
    ze_graph_handle_t graph = end_capture(first);
    ze_executable_graph_handle_t executable = instantiate(graph);

    OK(zeCommandListAppendGraphExt(first, executable, NULL, AFTER(go)));
    OK(zeCommandListAppendGraphExt(second, executable, NULL, SIGNALS(done)));
    replay(third, instantiate(graph));
    RETURNS(NOT_READY, zeEventHostSynchronize(done, 5000000));
    CHECK(row_is(row, 1));

    OK(zeEventHostSignal(go));
    OK(zeEventHostSynchronize(done, FOREVER));
    CHECK(row_is(row, 3));
}

CASE(instances_share_ordinary_events) {
    start();
    list_t lists[] = {immediate_list(), immediate_list()};
    event_t go = ordinary_event(), inner = internal_event();

    begin_capture(lists[0]);
    OK(zeCommandListAppendBarrier(lists[0], BETWEEN(go, inner)));
    OK(zeCommandListAppendWaitOnEvents(lists[0], 1, &inner));
    ze_graph_handle_t graph = end_capture(lists[0]);

    for (int index = 0; index < 2; index++) {
        OK(zeCommandListAppendGraphExt(lists[index], instantiate(graph), NULL, NO_EVENTS));
        RETURNS(NOT_READY, zeCommandListHostSynchronize(lists[index], 1000000));
    }
    OK(zeEventHostSignal(go));
    OK(zeDeviceSynchronize(device));
}

static char called[4];

static void note(void *letter) {
    strcat(called, letter);
}

CASE(every_callback_runs_when_the_graph_is_destroyed_after_its_executables) {
    start();
    list_t list = immediate_list();
    ze_graph_handle_t graph = new_graph();

    OK(zeCommandListBeginCaptureIntoGraphExt(list, graph, NULL));
    OK(zeGraphSetDestructionCallbackExt(graph, note, "a", NULL));
    OK(increment(list, host_memory(ROW_BYTES), NO_EVENTS));
    FAILS(HANDLE_OBJECT_IN_USE, zeGraphDestroyExt(graph));
    ze_executable_graph_handle_t executable = instantiate(end_capture(list));
    OK(zeGraphSetDestructionCallbackExt(graph, note, "b", NULL));
    FAILS(INVALID_NULL_POINTER, zeGraphSetDestructionCallbackExt(graph, NULL, NULL, NULL));
    replay(list, executable);

    FAILS(HANDLE_OBJECT_IN_USE, zeGraphDestroyExt(graph));
    OK(zeExecutableGraphDestroyExt(executable));
    FAILS(INVALID_NULL_HANDLE, zeCommandListAppendGraphExt(list, executable, NULL, NO_EVENTS));
    CHECK(strcmp(called, "") == 0);
    OK(zeGraphDestroyExt(graph));
    CHECK(strcmp(called, "ab") == 0);
}

// Writes detailed.dot and simple.dot, and prints the kernel's two arguments.
PROGRAM(dump_a_graph) {
    start();
    list_t list = immediate_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("odd_names", NULL));
    float *input = host_memory(3 * ROW_BYTES), *output = device_memory(3 * ROW_BYTES), own[WIDTH];
    SET_ARGUMENTS(kernel, input, output);

    begin_capture(list);
    OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(3), NO_EVENTS));
    OK(zeCommandListAppendMemoryCopy(list, own, output, sizeof own, NO_EVENTS));
    ze_graph_handle_t graph = end_capture(list);

    ze_record_replay_graph_ext_dump_desc_t simple = {
        .stype = ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_DUMP_DESC,
        .mode = ZE_RECORD_REPLAY_GRAPH_EXT_DUMP_MODE_SIMPLE,
    };
    OK(zeGraphDumpContentsExt(graph, "detailed.dot", NULL));
    OK(zeGraphDumpContentsExt(graph, "simple.dot", &simple));
    FAILS(INVALID_ARGUMENT, zeGraphDumpContentsExt(graph, "missing/graph.dot", NULL));
    CHECK(error_says("missing/graph.dot"));
    printf("%p %p\n", (void *)input, (void *)output);
}
