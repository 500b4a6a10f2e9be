// Metric groups, queries and streamers.

#include "work.h"

#include <math.h>

enum { MAX_GROUPS = 32, MAX_METRICS = 16, MAX_VALUES = 4096 };

typedef zet_metric_group_handle_t group_t;

// Some reports of one group.
typedef struct {
    uint32_t metric_count, report_count;
    zet_metric_properties_t metrics[MAX_METRICS];
    zet_typed_value_t values[MAX_VALUES];
} table_t;

static uint32_t all_groups(group_t *groups) {
    uint32_t count = 0;
    OK(zetMetricGroupGet(device, &count, NULL));
    CHECK(count <= MAX_GROUPS);
    OK(zetMetricGroupGet(device, &count, groups));
    return count;
}

static zet_metric_group_properties_t describe(group_t group) {
    zet_metric_group_properties_t properties = {.stype =
                                                    ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES};
    OK(zetMetricGroupGetProperties(group, &properties));
    return properties;
}

static group_t group_named(const char *name) {
    group_t groups[MAX_GROUPS], found = NULL;
    for (uint32_t index = all_groups(groups); index--;) {
        if (strcmp(describe(groups[index]).name, name) == 0) found = groups[index];
    }
    CHECK(found != NULL);
    return found;
}

static group_t activated(const char *name) {
    group_t group = group_named(name);
    OK(zetContextActivateMetricGroups(context, device, 1, &group));
    return group;
}

static zet_metric_query_handle_t new_query(group_t group) {
    zet_metric_query_pool_desc_t description = {.stype = ZET_STRUCTURE_TYPE_METRIC_QUERY_POOL_DESC,
                                                .count = 1};
    zet_metric_query_pool_handle_t pool;
    zet_metric_query_handle_t query;
    OK(zetMetricQueryPoolCreate(context, device, group, &description, &pool));
    FAILS(INVALID_ARGUMENT, zetMetricQueryCreate(pool, 1, &query));
    OK(zetMetricQueryCreate(pool, 0, &query));
    return query;
}

static const table_t *calculate(group_t group, size_t size, const uint8_t *raw) {
    static table_t table;
    zet_metric_handle_t metrics[MAX_METRICS];
    table.metric_count = MAX_METRICS;
    OK(zetMetricGet(group, &table.metric_count, metrics));
    CHECK(table.metric_count == describe(group).metricCount);
    for (uint32_t index = 0; index < table.metric_count; index++) {
        table.metrics[index] =
            (zet_metric_properties_t){.stype = ZET_STRUCTURE_TYPE_METRIC_PROPERTIES};
        OK(zetMetricGetProperties(metrics[index], &table.metrics[index]));
    }

    const zet_metric_group_calculation_type_t kind =
        ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES;
    uint32_t count = 0;
    OK(zetMetricGroupCalculateMetricValues(group, kind, size, raw, &count, NULL));
    CHECK(count <= MAX_VALUES && count % table.metric_count == 0);
    OK(zetMetricGroupCalculateMetricValues(group, kind, size, raw, &count, table.values));
    table.report_count = count / table.metric_count;

    uint32_t sets = 0, total = 0;
    OK(zetMetricGroupCalculateMultipleMetricValuesExp(group, kind, size, raw, &sets, &total, NULL,
                                                      NULL));
    CHECK(sets == 1 && total == count);
    return &table;
}

static const table_t *read_query(group_t group, zet_metric_query_handle_t query) {
    size_t size = 0;
    OK(zetMetricQueryGetData(query, &size, NULL));
    uint8_t *raw = malloc(size);
    OK(zetMetricQueryGetData(query, &size, raw));
    return calculate(group, size, raw);
}

static double value_at(const table_t *table, uint32_t report, uint32_t metric) {
    zet_typed_value_t typed = table->values[report * table->metric_count + metric];
    double value = typed.type == ZET_VALUE_TYPE_UINT64 ? typed.value.ui64 : typed.value.fp64;
    CHECK(typed.type == table->metrics[metric].resultType || isnan(value));
    return value;
}

// The sum of one metric over the reports.
static double total(const table_t *table, const char *name) {
    uint32_t metric = 0;
    while (strcmp(table->metrics[metric].name, name)) CHECK(++metric < table->metric_count);

    double sum = 0;
    for (uint32_t report = 0; report < table->report_count; report++) {
        sum += value_at(table, report, metric);
    }
    return sum;
}

static void print_table(const table_t *table) {
    for (uint32_t report = 0; report < table->report_count; report++) {
        for (uint32_t metric = 0; metric < table->metric_count; metric++) {
            const char *before = metric ? ", " : report ? "}, {" : "{";
            double value = value_at(table, report, metric);
            printf("%s\"%s\": ", before, table->metrics[metric].name);
            isnan(value) ? printf("null") : printf("%.17g", value);
        }
    }
    if (table->report_count) printf("}");
}

// The steps of the specification's sample. It prints a JSON array of passes, each of which maps
// its groups' names to their reports. The work is three launches of five rows each.
PROGRAM(collect_every_group) {
    start();
    list_t list = immediate_list();
    ze_kernel_handle_t kernel = kernel_of(load_module("dense", NULL));
    float *x = host_memory(5 * ROW_BYTES);
    for (int index = 0; index < 5 * WIDTH; index++) x[index] = index / WIDTH - 1;
    SET_ARGUMENTS(kernel, x, host_memory(5 * ROW_BYTES));

    begin_capture(list);
    for (int launch = 0; launch < 3; launch++) {
        OK(zeCommandListAppendLaunchKernel(list, kernel, GROUPS(5), NO_EVENTS));
    }
    ze_executable_graph_handle_t workload = instantiate(end_capture(list));

    group_t all[MAX_GROUPS], *groups = all;
    uint32_t count = all_groups(all), pass_count = 0;
    OK(zetDeviceGetConcurrentMetricGroupsExp(device, count, groups, NULL, &pass_count));
    uint32_t *lengths = malloc(pass_count * sizeof *lengths);
    OK(zetDeviceGetConcurrentMetricGroupsExp(device, count, groups, lengths, &pass_count));

    for (uint32_t pass = 0; pass < pass_count; groups += lengths[pass++]) {
        OK(zetContextActivateMetricGroups(context, device, lengths[pass], groups));

        zet_metric_query_handle_t queries[MAX_GROUPS];
        for (uint32_t index = 0; index < lengths[pass]; index++) {
            queries[index] = new_query(groups[index]);
            OK(zetCommandListAppendMetricQueryBegin(list, queries[index]));
        }
        OK(zeCommandListAppendGraphExt(list, workload, NULL, NO_EVENTS));
        for (uint32_t index = 0; index < lengths[pass]; index++) {
            OK(zetCommandListAppendMetricQueryEnd(list, queries[index], NO_EVENTS));
        }
        finish(list);

        printf(pass ? ", {" : "[{");
        for (uint32_t index = 0; index < lengths[pass]; index++) {
            printf("%s\"%s\": [", index ? ", " : "", describe(groups[index]).name);
            print_table(read_query(groups[index], queries[index]));
            printf("]");
        }
        printf("}");
    }
    puts("]");
}

CASE(groups_that_conflict_cannot_be_active_together) {
    start();
    group_t groups[] = {group_named("latency"), group_named("layers"), group_named("queue")};
    CHECK(describe(groups[0]).domain != describe(groups[2]).domain);
    FAILS(INVALID_ARGUMENT, zetContextActivateMetricGroups(context, device, 2, groups));
    CHECK(error_says("end-to-end time") && error_says("latency") && error_says("layers"));
    FAILS(INVALID_ARGUMENT,
          zetContextActivateMetricGroups(context, device, 2, (group_t[]){groups[0], groups[0]}));

    uint32_t lengths[2] = {0}, passes = 1;
    FAILS(INVALID_SIZE, zetDeviceGetConcurrentMetricGroupsExp(device, 3, groups, lengths, &passes));
    CHECK(passes == 2 && lengths[0] == 0);

    // The specification's sample has these two the wrong way round.
    FAILS(INVALID_NULL_POINTER,
          zetDeviceGetConcurrentMetricGroupsExp(device, 3, groups, &passes, NULL));
}

CASE(groups_of_one_domain_conflict_and_those_of_one_pass_have_different_domains) {
    start();
    CHECK(describe(group_named("layers")).domain == describe(group_named("values")).domain);

    group_t groups[MAX_GROUPS];
    uint32_t count = all_groups(groups), lengths[MAX_GROUPS], passes = MAX_GROUPS;
    OK(zetDeviceGetConcurrentMetricGroupsExp(device, count, groups, lengths, &passes));

    for (uint32_t pass = 0, first = 0, end = 0; pass < passes; pass++) {
        for (end += lengths[pass]; first < end; first++) {
            for (uint32_t second = first + 1; second < count; second++) {
                group_t pair[] = {groups[first], groups[second]};
                if (describe(pair[0]).domain != describe(pair[1]).domain) continue;
                CHECK(second >= end);
                FAILS(INVALID_ARGUMENT, zetContextActivateMetricGroups(context, device, 2, pair));
            }
        }
    }
}

// This is how the conformance tests choose groups. They know no PMU's size, so `cpu-*` stay out.
CASE(the_first_groups_of_the_domains_can_be_active_together) {
    start();
    group_t groups[MAX_GROUPS], firsts[MAX_GROUPS];
    uint32_t count = all_groups(groups), chosen = 0;
    bool is_taken[MAX_GROUPS + 1] = {0};
    for (uint32_t index = 0; index < count; index++) {
        zet_metric_group_properties_t group = describe(groups[index]);
        CHECK(group.domain < COUNT_OF(is_taken));
        if (is_taken[group.domain] || strncmp(group.name, "cpu-", 4) == 0) continue;
        is_taken[group.domain] = true;
        firsts[chosen++] = groups[index];
    }
    CHECK(chosen > 1);
    OK(zetContextActivateMetricGroups(context, device, chosen, firsts));
}

CASE(a_query_needs_the_queue_group_that_has_metrics) {
    start();
    zet_metric_query_handle_t query = new_query(activated("queue"));
    list_t list = immediate_list_in(COPY_GROUP);
    FAILS(INVALID_COMMAND_LIST_TYPE, zetCommandListAppendMetricQueryBegin(list, query));
    FAILS(INVALID_COMMAND_LIST_TYPE, zetCommandListAppendMetricQueryEnd(list, query, NO_EVENTS));
}

CASE(a_query_in_a_regular_list_measures_what_it_encloses) {
    start();
    group_t group = activated("queue");
    zet_metric_query_handle_t query = new_query(group);
    ze_command_queue_handle_t queue = new_queue(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    list_t list = regular_list();
    event_t done = internal_event();
    float *row = host_memory(ROW_BYTES);

    OK(increment(list, row, NO_EVENTS));
    OK(zetCommandListAppendMetricQueryBegin(list, query));
    for (int launch = 0; launch < 7; launch++) OK(increment(list, row, NO_EVENTS));
    OK(zetCommandListAppendMetricQueryEnd(list, query, SIGNALS(done)));
    OK(zetCommandListAppendMetricMemoryBarrier(list));
    OK(increment(list, row, NO_EVENTS));
    OK(zeCommandListClose(list));

    size_t size = 0;
    for (int round = 0; round < 2; round++) {
        RETURNS(NOT_READY, zetMetricQueryGetData(query, &size, NULL));
        OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
        OK(zeEventHostSynchronize(done, FOREVER));
        CHECK(total(read_query(group, query), "rows") == 7);
        OK(zetMetricQueryReset(query));
    }

    OK(zetContextActivateMetricGroups(context, device, 0, NULL));
    OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    OK(zeCommandQueueSynchronize(queue, FOREVER));
    FAILS(INVALID_ARGUMENT, zetMetricQueryGetData(query, &size, NULL));
    CHECK(error_says("active"));
}

CASE(a_captured_query_is_collected_by_each_replay_and_is_of_its_own_group) {
    start();
    group_t group = activated("queue");
    zet_metric_query_handle_t query = new_query(group);
    list_t list = immediate_list();

    begin_capture(list);
    OK(zetCommandListAppendMetricQueryBegin(list, query));
    OK(increment(list, host_memory(ROW_BYTES), NO_EVENTS));
    OK(zetCommandListAppendMetricQueryEnd(list, query, NO_EVENTS));
    ze_executable_graph_handle_t executable = instantiate(end_capture(list));
    for (int round = 0; round < 2; round++) {
        replay(list, executable);
        CHECK(total(read_query(group, query), "rows") == 1);
    }

    uint8_t raw[1024] = {0};
    size_t size = sizeof raw;
    uint32_t count = 0;
    OK(zetMetricQueryGetData(query, &size, raw));
    FAILS(INVALID_ARGUMENT,
          zetMetricGroupCalculateMetricValues(group, 0, size - 1, raw, &count, NULL));
    FAILS(INVALID_ARGUMENT,
          zetMetricGroupCalculateMetricValues(group_named("latency"), 0, size, raw, &count, NULL));

    // Sharing a domain does not make it the same group, whatever the length of the data.
    group_t other = group_named("values");
    size_t report_bytes = (1 + describe(other).metricCount) * sizeof(uint64_t);
    CHECK(describe(other).domain == describe(group).domain && report_bytes <= sizeof raw);
    FAILS(INVALID_ARGUMENT,
          zetMetricGroupCalculateMetricValues(other, 0, report_bytes, raw, &count, NULL));
}

CASE(a_streamer_notifies_and_its_reports_add_up_to_the_work) {
    start();
    zet_metric_streamer_desc_t description = {
        .stype = ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC,
        .notifyEveryNReports = 3,
        .samplingPeriod = 1,
    };
    zet_metric_streamer_handle_t streamer;
    event_t ready = ordinary_event();

    group_t group = activated("layers");
    CHECK(describe(group).samplingType == ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED);
    CHECK(zetMetricStreamerOpen(context, device, group, &description, ready, &streamer) !=
          ZE_RESULT_SUCCESS);

    group = activated("queue");
    CHECK(describe(group).samplingType & ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED);
    OK(zetMetricStreamerOpen(context, device, group, &description, ready, &streamer));
    CHECK(description.samplingPeriod == 1000000);

    list_t lists[] = {synchronous_list(), synchronous_list()};
    float *row = host_memory(ROW_BYTES);
    for (int launch = 0; launch < 100; launch++) OK(increment(lists[launch % 2], row, NO_EVENTS));

    size_t room = 0, size;
    OK(zetMetricStreamerReadData(streamer, 3, &room, NULL));
    uint8_t raw[room + 1];

    double rows = 0;
    while (rows < 100) {
        OK(zeEventHostSynchronize(ready, FOREVER));
        size = sizeof raw;
        OK(zetMetricStreamerReadData(streamer, UINT32_MAX, &size, raw));
        OK(zeEventHostReset(ready));

        const table_t *table = calculate(group, size, raw);
        CHECK(table->report_count == 3 && total(table, "elapsed_ns") > 0);
        rows += total(table, "rows");
    }
    CHECK(rows == 100);

    OK(zetMetricStreamerClose(streamer));
    FAILS(INVALID_NULL_HANDLE, zetMetricStreamerReadData(streamer, 1, &size, raw));
}
