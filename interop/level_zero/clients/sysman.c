// Sysman. Each program prints one JSON value, for a test to compare with what it set up.

#include "work.h"

#define MAX_VFS 8

static zes_driver_handle_t manager;

static zes_device_handle_t first_device(void) {
    uint32_t one = 1;
    zes_device_handle_t first;
    OK(zesInit(0));
    OK(zesDriverGet(&one, &manager));
    OK(zesDeviceGet(manager, &one, &first));
    return first;
}

static uint32_t enabled_vfs(zes_device_handle_t function, zes_vf_handle_t *vfs) {
    uint32_t count = 0;
    OK(zesDeviceEnumEnabledVFExp(function, &count, NULL));
    CHECK(count <= MAX_VFS);
    OK(zesDeviceEnumEnabledVFExp(function, &count, vfs));
    return count;
}

static zes_vf_handle_t first_vf(void) {
    zes_vf_handle_t vfs[MAX_VFS];
    CHECK(enabled_vfs(first_device(), vfs) > 0);
    return vfs[0];
}

// The whole VF's counters.
static zes_vf_util_engine_exp2_t read_engine(zes_vf_handle_t vf) {
    uint32_t count = 0;
    OK(zesVFManagementGetVFEngineUtilizationExp2(vf, &count, NULL));
    CHECK(count == 3);

    zes_vf_util_engine_exp2_t engines[3] = {0};
    OK(zesVFManagementGetVFEngineUtilizationExp2(vf, &count, engines));
    CHECK(engines[0].vfEngineType == ZES_ENGINE_GROUP_ALL && engines[0].samplingCounterValue > 0);
    CHECK(engines[0].activeCounterValue ==
          engines[1].activeCounterValue + engines[2].activeCounterValue);
    return engines[0];
}

static void print_address(zes_pci_address_t address) {
    printf("\"address\": \"%04x:%02x:%02x.%x\"", address.domain, address.bus, address.device,
           address.function);
}

static void print_uuid(const uint8_t *uuid) {
    printf("\"uuid\": \"");
    for (int index = 0; index < ZE_MAX_UUID_SIZE; index++) printf("%02x", uuid[index]);
    printf("\"");
}

// The size of a device's only BAR, which both forms of its properties must give.
static uint64_t bar_bytes(zes_device_handle_t function) {
    uint32_t count = 0;
    OK(zesDevicePciGetBars(function, &count, NULL));
    CHECK(count == 1);

    zes_pci_bar_properties_1_2_t more = {.stype = ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES_1_2,
                                         .resizableBarSupported = 2};
    zes_pci_bar_properties_t bar = {.stype = ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES, .pNext = &more};
    OK(zesDevicePciGetBars(function, &count, &bar));
    CHECK(bar.type == ZES_PCI_BAR_TYPE_MMIO && bar.index == 0 && bar.pNext == &more);
    CHECK(more.size == bar.size && !more.resizableBarSupported);
    return bar.size;
}

static void check_memory_location(zes_device_handle_t function) {
    zes_device_properties_t properties = {.stype = ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    OK(zesDeviceGetProperties(function, &properties));
    bool is_integrated = properties.core.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
    CHECK(is_integrated == (strstr(properties.modelName, "cpu") != NULL));

    zes_mem_handle_t module;
    zes_mem_properties_t memory = {.stype = ZES_STRUCTURE_TYPE_MEM_PROPERTIES};
    OK(zesDeviceEnumMemoryModules(function, &(uint32_t){1}, &module));
    OK(zesMemoryGetProperties(module, &memory));
    CHECK(memory.location == (is_integrated ? ZES_MEM_LOC_SYSTEM : ZES_MEM_LOC_DEVICE));
}

static void find_the_core_device(void) {
    ze_device_properties_t core = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    OK(zeDeviceGetProperties(device, &core));

    zes_uuid_t uuid;
    memcpy(uuid.id, core.uuid.id, sizeof uuid.id);
    zes_device_handle_t found;
    ze_bool_t on_subdevice;
    uint32_t subdevice;
    OK(zesDriverGetDeviceByUuidExp(manager, uuid, &found, &on_subdevice, &subdevice));

    zes_device_properties_t properties = {.stype = ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    OK(zesDeviceGetProperties(found, &properties));
    CHECK(strcmp(properties.core.name, core.name) == 0);

    uuid.id[0] ^= 1;
    FAILS(INVALID_ARGUMENT,
          zesDriverGetDeviceByUuidExp(manager, uuid, &found, &on_subdevice, &subdevice));
}

CASE(sysman_may_start_before_the_core) {
    first_device();
    start();
    find_the_core_device();
}

CASE(sysman_may_start_after_the_core) {
    start();
    first_device();
    find_the_core_device();
}

CASE(sysman_refuses_what_the_device_does_not_have) {
    zes_device_handle_t first = first_device();
    uint32_t count = 0;
    FAILS(UNSUPPORTED_FEATURE, zesDeviceEnumFans(first, &count, NULL));
    FAILS(UNSUPPORTED_FEATURE, zesDeviceEnumPowerDomains(first, &count, NULL));
    FAILS(INVALID_NULL_POINTER, zesDeviceEnumEnabledVFExp(first, NULL, NULL));
    FAILS(INVALID_NULL_HANDLE, zesVFManagementGetVFEngineUtilizationExp2((void *)first, &count, 0));
}

CASE(the_memory_of_an_integrated_device_is_the_systems) {
    check_memory_location(first_device());
}

CASE(a_device_that_is_on_no_bus_has_its_registers_as_a_bar) {
    CHECK(bar_bytes(first_device()) == 16 << 10);
}

// Starts as older clients do, without `zesInit`. Prints how many VFs the core handle has, and then
// how many each device of `zesDeviceGet` has.
PROGRAM(count_vfs_from_the_core_handle) {
    setenv("ZES_ENABLE_SYSMAN", "1", true);
    start();
    zes_vf_handle_t vfs[MAX_VFS];
    uint32_t count = enabled_vfs(device, vfs);
    for (uint32_t index = 0; index < count; index++) read_engine(vfs[index]);
    printf("[%u", count);

    zes_device_handle_t devices[2];
    count = COUNT_OF(devices);
    first_device();
    OK(zesDeviceGet(manager, &count, devices));
    for (uint32_t index = 0; index < count; index++)
        printf(", %u", enabled_vfs(devices[index], vfs));
    puts("]");
}

PROGRAM(fill_the_quota_and_watch_the_first_vf) {
    start();
    zes_device_handle_t devices[2];
    first_device();
    OK(zesDeviceGet(manager, &(uint32_t){2}, devices));
    zes_vf_handle_t vfs[MAX_VFS];
    enabled_vfs(devices[1], vfs);

    const size_t sizes[] = {1 << 20, 63 << 20};
    zes_vf_util_mem_exp2_t memory = {0};
    OK(zesVFManagementGetVFMemoryUtilizationExp2(vfs[0], &(uint32_t){1}, &memory));
    printf("[%lu", memory.vfMemUtilized);
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        device_memory(sizes[index]);
        OK(zesVFManagementGetVFMemoryUtilizationExp2(vfs[0], &(uint32_t){1}, &memory));
        printf(", %lu", memory.vfMemUtilized);
    }
    puts("]");
}

PROGRAM(describe_first_device) {
    zes_device_handle_t first = first_device();
    zes_device_ext_properties_t more = {.stype = ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES};
    zes_device_properties_t properties = {.stype = ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                                          .pNext = &more};
    OK(zesDeviceGetProperties(first, &properties));
    printf("{\"model\": \"%s\", \"vendor\": %u, \"device\": %u, ", properties.modelName,
           properties.core.vendorId, properties.core.deviceId);
    print_uuid(more.uuid.id);

    zes_device_state_t health = {.stype = ZES_STRUCTURE_TYPE_DEVICE_STATE, .reset = 1};
    OK(zesDeviceGetState(first, &health));
    CHECK(health.reset == 0);

    uint32_t count = 1;
    zes_mem_handle_t memory;
    zes_mem_state_t state = {.stype = ZES_STRUCTURE_TYPE_MEM_STATE};
    OK(zesDeviceEnumMemoryModules(first, &count, &memory));
    OK(zesMemoryGetState(memory, &state));
    printf(", \"memory\": %lu, \"used\": %lu", state.size, state.size - state.free);

    zes_pci_properties_t pci = {.stype = ZES_STRUCTURE_TYPE_PCI_PROPERTIES};
    if (zesDevicePciGetProperties(first, &pci) == ZE_RESULT_SUCCESS) {
        printf(", ");
        print_address(pci.address);
    }
    printf(", \"bar\": %lu", bar_bytes(first));
    check_memory_location(first);

    zes_vf_handle_t vfs[MAX_VFS];
    printf(", \"vfs\": %u}\n", enabled_vfs(first, vfs));
}

// The steps of the specification's sample, for every VF.
PROGRAM(read_first_vfs_borrowed_time) {
    uint32_t count = 4;
    zes_vf_util_engine_exp2_t engines[4] = {0};
    OK(zesVFManagementGetVFEngineUtilizationExp2(first_vf(), &count, engines));
    CHECK(count == 4 && engines[3].vfEngineType == ZES_ENGINE_GROUP_COMPUTE_SINGLE);
    CHECK(engines[0].activeCounterValue <= engines[0].samplingCounterValue);
    printf("%lu\n", engines[3].activeCounterValue);
}

PROGRAM(watch_vfs) {
    zes_vf_handle_t vfs[MAX_VFS];
    uint32_t count = enabled_vfs(first_device(), vfs);

    zes_vf_util_engine_exp2_t before[MAX_VFS];
    for (uint32_t index = 0; index < count; index++) before[index] = read_engine(vfs[index]);
    sleep_milliseconds(300);

    for (uint32_t index = 0; index < count; index++) {
        zes_vf_util_engine_exp2_t after = read_engine(vfs[index]);
        uint64_t active = after.activeCounterValue - before[index].activeCounterValue;
        uint64_t sampled = after.samplingCounterValue - before[index].samplingCounterValue;
        CHECK(sampled > 0);

        zes_vf_exp2_capabilities_t capabilities = {.stype =
                                                       ZES_STRUCTURE_TYPE_VF_EXP2_CAPABILITIES};
        OK(zesVFManagementGetVFCapabilitiesExp2(vfs[index], &capabilities));

        uint32_t kinds = 2;
        zes_vf_util_mem_exp2_t memory[2] = {0};
        OK(zesVFManagementGetVFMemoryUtilizationExp2(vfs[index], &kinds, memory));
        CHECK(memory[0].vfMemLocation == ZES_MEM_LOC_DEVICE);
        CHECK(memory[1].vfMemLocation == ZES_MEM_LOC_SYSTEM);

        printf("%s{\"id\": %u, \"memory_bytes\": %lu, \"utilisation\": %.17g, ", index ? ", " : "[",
               capabilities.vfID, capabilities.vfDeviceMemSize, (double)active / sampled);
        printf("\"memory_used_bytes\": %lu, \"host_memory_used_bytes\": %lu, ",
               memory[0].vfMemUtilized, memory[1].vfMemUtilized);
        print_address(capabilities.address);
        printf("}");
    }
    puts("]");
}

// The utilisation of the whole device, and then of each of its VFs.
PROGRAM(watch_engine) {
    uint32_t count = 1;
    zes_engine_handle_t engine;
    OK(zesDeviceEnumEngineGroups(first_device(), &count, &engine));

    zes_engine_ext_properties_t more = {.stype = ZES_STRUCTURE_TYPE_ENGINE_EXT_PROPERTIES};
    zes_engine_properties_t properties = {.stype = ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES,
                                          .pNext = &more};
    OK(zesEngineGetProperties(engine, &properties));
    CHECK(properties.type == ZES_ENGINE_GROUP_ALL);

    zes_engine_stats_t before[MAX_VFS + 1], after[MAX_VFS + 1];
    count = COUNT_OF(before);
    OK(zesEngineGetActivityExt(engine, &count, before));
    CHECK(count == more.countOfVirtualFunctionInstance + 1);
    sleep_milliseconds(300);
    OK(zesEngineGetActivityExt(engine, &count, after));

    for (uint32_t index = 0; index < count; index++) {
        double active = after[index].activeTime - before[index].activeTime;
        double sampled = after[index].timestamp - before[index].timestamp;
        printf("%s%.17g", index ? ", " : "[", active / sampled);
    }
    puts("]");

    zes_engine_stats_t latest;
    OK(zesEngineGetActivity(engine, &latest));
    CHECK(latest.activeTime >= after[0].activeTime && latest.timestamp >= after[0].timestamp);
}

PROGRAM(describe_first_vf_by_the_deprecated_calls) {
    zes_device_handle_t function = first_device();
    zes_vf_handle_t enabled[MAX_VFS], active[MAX_VFS];
    uint32_t count = MAX_VFS;
    OK(zesDeviceEnumActiveVFExp(function, &count, active));
    CHECK(count == enabled_vfs(function, enabled));
    CHECK(memcmp(active, enabled, count * sizeof *active) == 0);

    zes_vf_exp_properties_t properties = {.stype = ZES_STRUCTURE_TYPE_VF_EXP_PROPERTIES};
    zes_vf_exp_capabilities_t capabilities = {.stype = ZES_STRUCTURE_TYPE_VF_EXP_CAPABILITIES};
    OK(zesVFManagementGetVFPropertiesExp(active[0], &properties));
    OK(zesVFManagementGetVFCapabilitiesExp(active[0], &capabilities));
    printf("{\"id\": %u, \"kilobytes\": %u, \"flags\": %u, ", capabilities.vfID,
           capabilities.vfDeviceMemSize, properties.flags);

    zes_vf_util_mem_exp_t memory[2] = {0};
    count = COUNT_OF(memory);
    OK(zesVFManagementGetVFMemoryUtilizationExp(active[0], &count, memory));
    printf("\"memories\": [");
    for (uint32_t index = 0; index < count; index++) {
        printf("%s[%u, %lu, %lu]", index ? ", " : "", memory[index].memTypeFlags,
               memory[index].size, memory[index].free);
    }

    zes_vf_util_engine_exp_t engines[3] = {0};
    count = COUNT_OF(engines);
    OK(zesVFManagementGetVFEngineUtilizationExp(active[0], &count, engines));
    printf("], \"engines\": %u, \"sampled\": %lu, \"timestamp\": %lu, ", count,
           engines[0].samplingCounterValue, engines[0].timestamp);

    print_address(properties.address);
    printf(", ");
    print_uuid(properties.uuid.id);
    puts("}");
}

// Takes the flags, and 0 or 1.
PROGRAM(set_first_vf_mode) {
    zes_vf_handle_t vf = first_vf();
    FAILS(INVALID_ENUMERATION, zesVFManagementSetVFTelemetryModeExp(vf, 1 << 4, false));
    OK(zesVFManagementSetVFTelemetryModeExp(vf, atoi(arguments[0]), atoi(arguments[1])));
}

// Takes the flags, and the interval.
PROGRAM(set_first_vf_interval) {
    OK(zesVFManagementSetVFTelemetrySamplingIntervalExp(first_vf(), atoi(arguments[0]),
                                                        strtoull(arguments[1], NULL, 10)));
}

// Prints the nanoseconds between one sample and the next, having asked all the while.
PROGRAM(time_between_samples) {
    zes_vf_handle_t vf = first_vf();
    uint64_t first = read_engine(vf).samplingCounterValue, next;
    while ((next = read_engine(vf).samplingCounterValue) == first) sleep_milliseconds(1);
    printf("%lu\n", next - first);
}

// Takes the path of the program `microtome`.
PROGRAM(outlive_a_vf) {
    zes_device_handle_t function = first_device();
    zes_vf_handle_t old[MAX_VFS], again[MAX_VFS];
    enabled_vfs(function, old);
    enabled_vfs(function, again);
    CHECK(old[0] == again[0] && old[0] != old[1]);

    setenv("PROGRAM", arguments[0], true);
    uint32_t count = 0;
    CHECK(system("\"$PROGRAM\" vf disable >&2") == 0);
    CHECK(enabled_vfs(function, again) == 0);
    FAILS(NOT_AVAILABLE, zesVFManagementGetVFEngineUtilizationExp2(old[0], &count, NULL));

    // The new VF's counters start from zero, so the old handle must not show them.
    CHECK(system("\"$PROGRAM\" vf enable 1 >&2") == 0);
    CHECK(enabled_vfs(function, again) == 1);
    FAILS(NOT_AVAILABLE, zesVFManagementGetVFEngineUtilizationExp2(old[0], &count, NULL));
    read_engine(again[0]);
}
