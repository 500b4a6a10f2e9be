// Short ways to make lists, events, memory and graphs. Each call must succeed.

#pragma once

#include "harness.h"

#define FOREVER UINT64_MAX

// The last three arguments of an append.
#define NO_EVENTS NULL, 0, NULL
#define SIGNALS(event) event, 0, NULL
#define AFTER(awaited) NULL, 1, &(awaited)
#define BETWEEN(awaited, event) event, 1, &(awaited)

// The floats in one row of the models.
#define WIDTH 4
#define ROW_BYTES (WIDTH * sizeof(float))

// Version 1.18 is newer than the headers.
ze_result_t zeGraphPauseCaptureExt(ze_graph_handle_t graph);
ze_result_t zeGraphResumeCaptureExt(ze_graph_handle_t graph);
ze_result_t zeGraphGetIdExt(ze_graph_handle_t graph, uint64_t *id);

typedef ze_command_list_handle_t list_t;
typedef ze_event_handle_t event_t;

// The ordinals of the queue groups.
enum { COMPUTE_GROUP, COPY_GROUP };

list_t immediate_list_in(uint32_t group);
list_t regular_list_in(uint32_t group);
ze_command_queue_handle_t new_queue_in(uint32_t group, ze_command_queue_mode_t mode);

// These are in the compute group.
list_t immediate_list(void);
list_t synchronous_list(void);
list_t regular_list(void);
ze_command_queue_handle_t new_queue(ze_command_queue_mode_t mode);

ze_fence_handle_t new_fence(ze_command_queue_handle_t queue, ze_fence_flags_t flags);
void finish(list_t list);

event_t pooled_event(ze_event_pool_flags_t flags);
event_t ordinary_event(void);
event_t counter_event(ze_event_counter_based_flags_t flags);
event_t internal_event(void);
event_t external_event(void);

void *host_memory(size_t bytes);
void *shared_memory(size_t bytes);
void *device_memory(size_t bytes);

// The bytes of the quota that are in use.
uint64_t memory_in_use(void);

// Sets as many of the kernel's arguments as there are pointers.
#define SET_ARGUMENTS(kernel, ...)                                                                 \
    set_arguments(kernel, (const void *[]){__VA_ARGS__}, COUNT_OF(((const void *[]){__VA_ARGS__})))
void set_arguments(ze_kernel_handle_t kernel, const void **pointers, uint32_t count);

#define GROUPS(batch) (&(ze_group_count_t){batch, 1, 1})

// Appends a kernel that adds one to a row, in place.
ze_result_t increment(list_t list, float *row, event_t signal, uint32_t count, event_t *waits);

// Whether each float of a row has this value.
bool row_is(const float *row, float value);

void begin_capture(list_t list);
ze_graph_handle_t end_capture(list_t list);
ze_executable_graph_handle_t instantiate(ze_graph_handle_t graph);

// Runs it to its end.
void replay(list_t list, ze_executable_graph_handle_t executable);
