// Allocations, copies and fills.

#include "work.h"

static void *own_memory(size_t bytes) {
    return calloc(bytes, 1);
}

static void *(*const KINDS[])(size_t) = {host_memory, shared_memory, device_memory, own_memory};

static const ze_device_mem_alloc_desc_t ON_DEVICE = {.stype =
                                                         ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
static const ze_host_mem_alloc_desc_t ON_HOST = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};

CASE(a_pointer_resolves_to_its_allocation) {
    const ze_memory_type_t types[] = {ZE_MEMORY_TYPE_HOST, ZE_MEMORY_TYPE_SHARED,
                                      ZE_MEMORY_TYPE_DEVICE};
    start();
    for (size_t kind = 0; kind < COUNT_OF(types); kind++) {
        char *memory = KINDS[kind](100);
        ze_memory_allocation_properties_t properties = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
        ze_device_handle_t owner;
        OK(zeMemGetAllocProperties(context, memory + 99, &properties, &owner));
        CHECK(properties.type == types[kind] && owner == (kind ? device : NULL));

        void *base;
        size_t size;
        OK(zeMemGetAddressRange(context, memory + 99, &base, &size));
        CHECK(base == memory && size == 100);
        FAILS(ADDRESS_NOT_FOUND, zeMemGetAddressRange(context, memory + 100, &base, &size));

        FAILS(INVALID_ARGUMENT, zeMemFree(context, memory + 1));
        OK(zeMemFree(context, memory));
        FAILS(INVALID_ARGUMENT, zeMemFree(context, memory));
        OK(zeMemGetAllocProperties(context, memory, &properties, NULL));
        CHECK(properties.type == ZE_MEMORY_TYPE_UNKNOWN);
    }
}

CASE(an_allocation_has_its_alignment_and_a_size_that_fits) {
    start();
    void *on_host, *on_device;
    for (size_t alignment = 1; alignment <= 1 << 21; alignment <<= 3) {
        OK(zeMemAllocHost(context, &ON_HOST, 10, alignment, &on_host));
        OK(zeMemAllocDevice(context, &ON_DEVICE, 10, alignment, device, &on_device));
        CHECK((uintptr_t)on_host % alignment == 0 && (uintptr_t)on_device % alignment == 0);
        memset(on_host, 1, 10);
    }

    FAILS(UNSUPPORTED_SIZE, zeMemAllocHost(context, &ON_HOST, 0, 0, &on_host));
    FAILS(UNSUPPORTED_ALIGNMENT, zeMemAllocHost(context, &ON_HOST, 8, 24, &on_host));
    FAILS(OUT_OF_HOST_MEMORY, zeMemAllocHost(context, &ON_HOST, SIZE_MAX, 1 << 20, &on_host));
    FAILS(OUT_OF_DEVICE_MEMORY,
          zeMemAllocDevice(context, &ON_DEVICE, SIZE_MAX, 0, device, &on_device));
}

CASE(device_memory_counts_against_the_quota_until_its_context_goes) {
    start();
    uint64_t before = memory_in_use();
    void *first = device_memory(1 << 20);
    device_memory(2 << 20);
    host_memory(8 << 20);
    CHECK((memory_in_use() - before) >> 20 == 3);

    OK(zeMemFree(context, first));
    CHECK((memory_in_use() - before) >> 20 == 2);
    OK(zeContextDestroy(context));
    CHECK(memory_in_use() == before);
}

CASE(bytes_are_copied_between_any_two_kinds_of_memory) {
    enum { BYTES = 70001 };
    static char sent[BYTES], received[BYTES + 2];
    for (int index = 0; index < BYTES; index++) sent[index] = index % 251 + 1;

    start();
    list_t list = immediate_list();
    for (size_t pair = 0; pair < 16; pair++) {
        char *from = KINDS[pair / 4](BYTES + 3), *to = KINDS[pair % 4](BYTES + 2);
        OK(zeCommandListAppendMemoryCopy(list, from + 3, sent, BYTES, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopy(list, to + 1, from + 3, BYTES, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopy(list, received, to, BYTES + 2, NO_EVENTS));
        finish(list);

        CHECK(memcmp(received + 1, sent, BYTES) == 0);
        CHECK(received[0] == 0 && received[BYTES + 1] == 0);
        memset(received, 0xff, sizeof received);
    }
}

CASE(a_pattern_fills_any_kind_of_memory) {
    const char *pattern = "0123456789abcdef";
    start();
    list_t list = synchronous_list();
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++) {
        for (size_t length = 1; length <= 16; length *= 2) {
            char *memory = KINDS[kind](96), seen[96];
            OK(zeCommandListAppendMemoryFill(list, memory + 16, pattern, length, 64, NO_EVENTS));
            OK(zeCommandListAppendMemoryCopy(list, seen, memory, sizeof seen, NO_EVENTS));
            for (size_t index = 0; index < sizeof seen; index++) {
                CHECK(seen[index] == (index >= 16 && index < 80 ? pattern[index % length] : 0));
            }
        }
    }
    FAILS(INVALID_SIZE,
          zeCommandListAppendMemoryFill(list, host_memory(9), pattern, 3, 9, NO_EVENTS));
}

// The conformance tests go up to 1,024 times the maximum that the copy group states.
CASE(a_pattern_may_be_any_power_of_two_long) {
    enum { LONGEST = 128 << 10 };
    static uint8_t pattern[LONGEST], seen[7 * LONGEST];

    start();
    ze_command_queue_group_properties_t groups[2] = {0};
    OK(zeDeviceGetCommandQueueGroupProperties(device, &(uint32_t){2}, groups));
    CHECK(groups[COMPUTE_GROUP].maxMemoryFillPatternSize >= 128);
    CHECK(groups[COPY_GROUP].maxMemoryFillPatternSize * 1024 == LONGEST);

    list_t list = immediate_list_in(COPY_GROUP);
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++) {
        for (size_t length = 32; length <= LONGEST; length *= 4) {
            for (size_t index = 0; index < length; index++) pattern[index] = index % 251 + 1;
            uint8_t *memory = KINDS[kind](7 * length);
            event_t go = ordinary_event();
            OK(zeCommandListAppendMemoryFill(list, memory + length, pattern, length, 5 * length,
                                             AFTER(go)));
            OK(zeCommandListAppendMemoryCopy(list, seen, memory, 7 * length, NO_EVENTS));

            // The pattern is taken when the fill is appended.
            memset(pattern, 0, length);
            OK(zeEventHostSignal(go));
            finish(list);
            for (size_t index = 0; index < 7 * length; index++) {
                bool is_inside = index >= length && index < 6 * length;
                CHECK(seen[index] == (is_inside ? index % length % 251 + 1 : 0));
            }
        }
    }
}

CASE(a_long_pattern_is_written_again_by_each_replay) {
    uint8_t pattern[256];
    for (size_t index = 0; index < sizeof pattern; index++) pattern[index] = index % 251 + 1;

    start();
    list_t list = immediate_list();
    uint8_t *memory = host_memory(1024);
    for (size_t length = 64; length <= sizeof pattern; length *= 2) {
        begin_capture(list);
        FAILS(INVALID_SIZE,
              zeCommandListAppendMemoryFill(list, memory, pattern, length, 300, NO_EVENTS));
        OK(zeCommandListAppendMemoryFill(list, memory, pattern, length, 768, NO_EVENTS));
        ze_executable_graph_handle_t fill = instantiate(end_capture(list));

        for (int round = 0; round < 2; round++) {
            memset(memory, 0, 1024);
            replay(list, fill);
            for (size_t index = 0; index < 1024; index++) {
                CHECK(memory[index] == (index < 768 ? pattern[index % length] : 0));
            }
        }
    }
}

CASE(a_box_is_copied_and_the_bytes_around_it_stay) {
    uint8_t sent[4][5][6], seen[3][4][8];
    for (size_t index = 0; index < sizeof sent; index++) ((uint8_t *)sent)[index] = index + 1;
    const ze_copy_region_t source = {1, 2, 1, 4, 3, 2}, target = {3, 0, 1, 4, 3, 2};

    start();
    list_t list = synchronous_list();
    for (size_t pair = 0; pair < 16; pair++) {
        void *from = KINDS[pair / 4](sizeof sent), *to = KINDS[pair % 4](sizeof seen);
        OK(zeCommandListAppendMemoryCopy(list, from, sent, sizeof sent, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopyRegion(list, to, &target, 8, 32, from, &source, 6, 30,
                                               NO_EVENTS));
        OK(zeCommandListAppendMemoryCopy(list, seen, to, sizeof seen, NO_EVENTS));

        for (size_t index = 0; index < sizeof seen; index++) {
            int z = index / 32, y = index / 8 % 4, x = index % 8;
            bool is_inside = z >= 1 && y < 3 && x >= 3 && x < 7;
            CHECK(seen[z][y][x] == (is_inside ? sent[z][y + 2][x - 2] : 0));
        }
    }
}

CASE(rectangles_of_one_buffer_may_interleave_but_not_overlap) {
    start();
    list_t list = synchronous_list();
    char *rows = strcpy(host_memory(16), "ab..cd..ef..");
    const ze_copy_region_t left = {0, 0, 0, 2, 2, 0}, right = {2, 0, 0, 2, 2, 0},
                           lower = {1, 1, 0, 2, 2, 0};

    OK(zeCommandListAppendMemoryCopyRegion(list, rows, &right, 4, 0, rows, &left, 4, 0, NO_EVENTS));
    CHECK(strcmp(rows, "ababcdcdef..") == 0);
    FAILS(OVERLAPPING_REGIONS, zeCommandListAppendMemoryCopyRegion(list, rows, &lower, 4, 0, rows,
                                                                   &left, 4, 0, NO_EVENTS));
}

CASE(the_clients_own_memory_is_read_when_the_command_runs) {
    start();
    list_t list = immediate_list();
    event_t go = ordinary_event();
    int sent = 1, received = 0;
    void *on_device = device_memory(sizeof sent);

    OK(zeCommandListAppendMemoryCopy(list, on_device, &sent, sizeof sent, AFTER(go)));
    OK(zeCommandListAppendMemoryCopy(list, &received, on_device, sizeof sent, NO_EVENTS));
    sent = 2;
    OK(zeEventHostSignal(go));

    // Nothing here helps the driver along.
    while (__atomic_load_n(&received, __ATOMIC_ACQUIRE) == 0) sleep_milliseconds(1);
    finish(list);
    CHECK(received == 2);
}

CASE(a_bad_range_is_refused_and_the_list_goes_on) {
    start();
    list_t list = synchronous_list();
    char *good = host_memory(64), *small = device_memory(8);
    char *freed[] = {device_memory(64), host_memory(64)};

    for (size_t index = 0; index < COUNT_OF(freed); index++) {
        OK(zeMemFree(context, freed[index]));
        FAILS(INVALID_ARGUMENT,
              zeCommandListAppendMemoryCopy(list, good, freed[index], 8, NO_EVENTS));
        CHECK(error_says("freed"));
    }
    FAILS(INVALID_SIZE, zeCommandListAppendMemoryCopy(list, good, small + 1, 8, NO_EVENTS));
    FAILS(INVALID_NULL_POINTER, zeCommandListAppendMemoryCopy(list, good, NULL, 8, NO_EVENTS));
    FAILS(OVERLAPPING_REGIONS, zeCommandListAppendMemoryCopy(list, good, good + 4, 8, NO_EVENTS));

    OK(zeCommandListAppendMemoryFillWithParameters(list, good, "!", 1, 6, NULL, NO_EVENTS));
    OK(zeCommandListAppendMemoryCopyWithParameters(list, good, "fine", 4, NULL, NO_EVENTS));
    CHECK(strcmp(good, "fine!!") == 0);
}

CASE(device_memory_belongs_to_its_context) {
    start();
    ze_context_handle_t first = context;
    char *theirs = device_memory(4), seen[4];
    OK(zeCommandListAppendMemoryCopy(synchronous_list(), theirs, "abc", 4, NO_EVENTS));

    start();
    list_t list = synchronous_list();
    FAILS(INVALID_ARGUMENT, zeCommandListAppendMemoryCopy(list, seen, theirs, 4, NO_EVENTS));
    OK(zeCommandListAppendMemoryCopyFromContext(list, seen, first, theirs, 4, NO_EVENTS));
    CHECK(strcmp(seen, "abc") == 0);
}

CASE(a_copy_from_a_context_goes_either_way_between_any_two_kinds_of_memory) {
    char *theirs[COUNT_OF(KINDS)], *ours[COUNT_OF(KINDS)], sent[8], seen[8];
    start();
    ze_context_handle_t other = context;
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++) theirs[kind] = KINDS[kind](8);

    start();
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++) ours[kind] = KINDS[kind](8);

    list_t list = synchronous_list();
    for (int pair = 0; pair < 16; pair++) {
        char *here = ours[pair / 4], *there = theirs[pair % 4];
        snprintf(sent, sizeof sent, "pair %02d", pair);
        OK(zeCommandListAppendMemoryCopy(list, here, sent, 8, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopyFromContext(list, there, context, here, 8, NO_EVENTS));
        OK(zeCommandListAppendMemoryFill(list, here, "", 1, 8, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopyFromContext(list, here, other, there, 8, NO_EVENTS));
        OK(zeCommandListAppendMemoryCopy(list, seen, here, 8, NO_EVENTS));
        CHECK(strcmp(seen, sent) == 0);
    }
    FAILS(INVALID_SIZE, zeCommandListAppendMemoryCopyFromContext(list, theirs[0] + 1, context,
                                                                 ours[0], 8, NO_EVENTS));
}

CASE(a_blocking_free_waits_for_the_device) {
    start();
    list_t list = immediate_list();
    float *row = device_memory(ROW_BYTES), *seen = host_memory(ROW_BYTES);
    for (int step = 0; step < 1000; step++) OK(increment(list, row, NO_EVENTS));
    OK(zeCommandListAppendMemoryCopy(list, seen, row, ROW_BYTES, NO_EVENTS));

    ze_memory_free_ext_desc_t blocking = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC,
        .freePolicy = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE,
    };
    OK(zeMemFreeExt(context, &blocking, row));
    CHECK(row_is(seen, 1000));
}
