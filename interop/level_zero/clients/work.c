#include "work.h"

static ze_command_queue_desc_t queue_description(uint32_t group, ze_command_queue_mode_t mode) {
    return (ze_command_queue_desc_t){
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        .ordinal = group,
        .flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
        .mode = mode,
    };
}

static list_t list_in_mode(uint32_t group, ze_command_queue_mode_t mode) {
    ze_command_queue_desc_t description = queue_description(group, mode);
    list_t list;
    OK(zeCommandListCreateImmediate(context, device, &description, &list));
    return list;
}

list_t immediate_list_in(uint32_t group) {
    return list_in_mode(group, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
}

list_t immediate_list(void) {
    return immediate_list_in(COMPUTE_GROUP);
}

list_t synchronous_list(void) {
    return list_in_mode(COMPUTE_GROUP, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
}

list_t regular_list(void) {
    return regular_list_in(COMPUTE_GROUP);
}

list_t regular_list_in(uint32_t group) {
    ze_command_list_desc_t description = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                          .commandQueueGroupOrdinal = group,
                                          .flags = ZE_COMMAND_LIST_FLAG_IN_ORDER};
    list_t list;
    OK(zeCommandListCreate(context, device, &description, &list));
    return list;
}

ze_command_queue_handle_t new_queue(ze_command_queue_mode_t mode) {
    return new_queue_in(COMPUTE_GROUP, mode);
}

ze_command_queue_handle_t new_queue_in(uint32_t group, ze_command_queue_mode_t mode) {
    ze_command_queue_desc_t description = queue_description(group, mode);
    ze_command_queue_handle_t queue;
    OK(zeCommandQueueCreate(context, device, &description, &queue));
    return queue;
}

ze_fence_handle_t new_fence(ze_command_queue_handle_t queue, ze_fence_flags_t flags) {
    ze_fence_desc_t description = {.stype = ZE_STRUCTURE_TYPE_FENCE_DESC, .flags = flags};
    ze_fence_handle_t fence;
    OK(zeFenceCreate(queue, &description, &fence));
    return fence;
}

void finish(list_t list) {
    OK(zeCommandListHostSynchronize(list, FOREVER));
}

event_t pooled_event(ze_event_pool_flags_t flags) {
    ze_event_pool_desc_t pool_description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = flags, .count = 3};
    ze_event_pool_handle_t pool;
    OK(zeEventPoolCreate(context, &pool_description, 1, &device, &pool));

    ze_event_desc_t description = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .index = 2};
    event_t event;
    OK(zeEventCreate(pool, &description, &event));
    return event;
}

event_t ordinary_event(void) {
    return pooled_event(ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
}

event_t counter_event(ze_event_counter_based_flags_t flags) {
    ze_event_counter_based_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_DESC,
        .flags = flags | ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE,
    };
    event_t event;
    OK(zeEventCounterBasedCreate(context, device, &description, &event));
    return event;
}

event_t internal_event(void) {
    return counter_event(ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE);
}

event_t external_event(void) {
    return counter_event(ZE_EVENT_COUNTER_BASED_FLAG_GRAPH_EXTERNAL);
}

static const ze_host_mem_alloc_desc_t ON_HOST = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
static const ze_device_mem_alloc_desc_t ON_DEVICE = {.stype =
                                                         ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};

void *host_memory(size_t bytes) {
    void *pointer;
    OK(zeMemAllocHost(context, &ON_HOST, bytes, 0, &pointer));
    return pointer;
}

void *shared_memory(size_t bytes) {
    void *pointer;
    OK(zeMemAllocShared(context, &ON_DEVICE, &ON_HOST, bytes, 0, device, &pointer));
    return pointer;
}

void *device_memory(size_t bytes) {
    void *pointer;
    OK(zeMemAllocDevice(context, &ON_DEVICE, bytes, 0, device, &pointer));
    return pointer;
}

uint64_t memory_in_use(void) {
    uint32_t one = 1;
    zes_mem_handle_t memory;
    zes_mem_state_t state = {.stype = ZES_STRUCTURE_TYPE_MEM_STATE};
    OK(zesInit(0));
    OK(zesDeviceEnumMemoryModules(device, &one, &memory));
    OK(zesMemoryGetState(memory, &state));
    return state.size - state.free;
}

void set_arguments(ze_kernel_handle_t kernel, const void **pointers, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        OK(zeKernelSetArgumentValue(kernel, index, sizeof(void *), &pointers[index]));
    }
}

ze_result_t increment(list_t list, float *row, event_t signal, uint32_t count, event_t *waits) {
    static _Thread_local ze_kernel_handle_t kernel;
    if (!kernel) kernel = kernel_of(load_module("increment", NULL));

    SET_ARGUMENTS(kernel, row, row);
    return zeCommandListAppendLaunchKernel(list, kernel, GROUPS(1), signal, count, waits);
}

bool row_is(const float *row, float value) {
    for (int index = 0; index < WIDTH; index++) {
        if (row[index] != value) return false;
    }
    return true;
}

void begin_capture(list_t list) {
    OK(zeCommandListBeginGraphCaptureExt(list, NULL));
}

ze_graph_handle_t end_capture(list_t list) {
    ze_graph_handle_t graph;
    OK(zeCommandListEndGraphCaptureExt(list, NULL, &graph));
    return graph;
}

ze_executable_graph_handle_t instantiate(ze_graph_handle_t graph) {
    ze_executable_graph_handle_t executable;
    OK(zeGraphInstantiateExt(graph, NULL, &executable));
    return executable;
}

void replay(list_t list, ze_executable_graph_handle_t executable) {
    OK(zeCommandListAppendGraphExt(list, executable, NULL, NO_EVENTS));
    finish(list);
}
