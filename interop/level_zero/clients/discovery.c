// Drivers, devices, contexts and their handles.

#include "harness.h"

#include <level_zero/ze_ddi_common.h>
#include <level_zero/zer_api.h>
#include <sys/wait.h>
#include <unistd.h>

static const ze_context_desc_t PLAIN_CONTEXT = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};

// The loader passes over a layer that it cannot load, and says nothing.
CASE(the_loader_is_in_the_mode_that_was_asked_for) {
    start();

    ze_context_desc_t odd = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC, .flags = 1 << 20};
    ze_context_handle_t other;
    bool is_validated = zeContextCreate(driver, &odd, &other) != ZE_RESULT_SUCCESS;
    CHECK(is_validated == in_mode("validated"));

    // Only a loader that intercepts reads the tables in a handle.
    ze_dditable_driver_t invalid = {.isValidFlag = 0};
    ze_handle_t forged = {.pCore = &invalid};
    bool is_intercepted = zeContextGetStatus((void *)&forged) == ZE_RESULT_ERROR_UNINITIALIZED;
    CHECK(is_intercepted == in_mode("intercepted"));
}

CASE(the_driver_is_found_by_its_type) {
    ze_init_driver_type_desc_t wanted = {
        .stype = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
        .flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU,
    };
    uint32_t count = 0;
    OK(zeInitDrivers(&count, NULL, &wanted));
    CHECK(count == 1);
    OK(zeInitDrivers(&count, &driver, &wanted));

    ze_api_version_t version;
    OK(zeDriverGetApiVersion(driver, &version));
    CHECK(version == ZE_MAKE_VERSION(1, 18));

    wanted.flags = ZE_INIT_DRIVER_TYPE_FLAG_NPU;
    count = 0;
    zeInitDrivers(&count, NULL, &wanted);
    CHECK(count == 0);
}

CASE(a_count_is_asked_for_and_never_overrun) {
    start();
    uint32_t total = 0;
    OK(zeDriverGetExtensionProperties(driver, &total, NULL));
    CHECK(total > 1);

    ze_driver_extension_properties_t extensions[64] = {0};
    uint32_t count = 1;
    OK(zeDriverGetExtensionProperties(driver, &count, extensions));
    CHECK(count == 1 && extensions[1].name[0] == 0);
    CHECK(strcmp(extensions[0].name, ZE_DRIVER_DDI_HANDLES_EXT_NAME) == 0);

    count = COUNT_OF(extensions);
    OK(zeDriverGetExtensionProperties(driver, &count, extensions));
    CHECK(count == total && extensions[total].name[0] == 0);
}

CASE(the_device_describes_itself) {
    start();
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    OK(zeDeviceGetProperties(device, &properties));
    CHECK(properties.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    CHECK(properties.type == ZE_DEVICE_TYPE_GPU && properties.vendorId == 0x1af4);
    CHECK(strstr(properties.name, in_mode("vf") ? "Microtome VF" : "Microtome embedded"));
    CHECK(properties.timerResolution == 1);

    properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    OK(zeDeviceGetProperties(device, &properties));
    CHECK(properties.timerResolution == 1000000000);

    uint32_t count = 1;
    ze_device_memory_properties_t memory = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
    OK(zeDeviceGetMemoryProperties(device, &count, &memory));
    CHECK(in_mode("vf") ? memory.totalSize == 64 << 20 : memory.totalSize > 64 << 20);

    ze_command_queue_group_properties_t group = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    OK(zeDeviceGetCommandQueueGroupProperties(device, &count, &group));
    CHECK(group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE);

    ze_device_module_properties_t modules = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES,
                                             .spirvVersionSupported = 1};
    OK(zeDeviceGetModuleProperties(device, &modules));
    CHECK(modules.spirvVersionSupported == 0);

    OK(zeDeviceGetSubDevices(device, &count, NULL));
    CHECK(count == 0);
    OK(zeDeviceGetStatus(device));
}

CASE(the_default_context_is_one_and_lasts) {
    start();
    ze_context_handle_t usual = zeDriverGetDefaultContext(driver);
    CHECK(usual != NULL && usual == zerGetDefaultContext());
    FAILS(INVALID_ARGUMENT, zeContextDestroy(usual));
    OK(zeContextGetStatus(usual));

    CHECK(zerTranslateDeviceHandleToIdentifier(device) == 0);
    CHECK(zerTranslateIdentifierToDeviceHandle(0) == device);
    CHECK(zerTranslateIdentifierToDeviceHandle(1) == NULL);
}

CASE(a_function_that_is_not_implemented_says_so) {
    start();
    ze_sampler_desc_t description = {.stype = ZE_STRUCTURE_TYPE_SAMPLER_DESC};
    ze_sampler_handle_t sampler;
    FAILS(UNSUPPORTED_FEATURE, zeSamplerCreate(context, device, &description, &sampler));

    void *function = &function;
    FAILS(INVALID_ARGUMENT, zeDriverGetExtensionFunctionAddress(driver, "zeNothing", &function));
    CHECK(function == NULL && error_says("zeNothing"));
}

CASE(a_stale_or_mistaken_handle_is_an_error) {
    start();
    OK(zeContextDestroy(context));
    for (int made = 0; made < 100; made++) {
        ze_context_handle_t later;
        OK(zeContextCreate(driver, &PLAIN_CONTEXT, &later));
    }

    FAILS(INVALID_NULL_HANDLE, zeContextGetStatus(context));
    FAILS(INVALID_NULL_HANDLE, zeContextDestroy(context));
    CHECK(error_says("destroyed"));
    FAILS(INVALID_NULL_HANDLE, zeContextGetStatus((void *)device));
}

CASE(a_null_argument_is_an_error) {
    start();
    FAILS(INVALID_NULL_POINTER, zeDeviceGet(driver, NULL, NULL));
    FAILS(INVALID_NULL_POINTER, zeDeviceGetProperties(device, NULL));
    FAILS(INVALID_NULL_POINTER, zeContextCreate(driver, NULL, &context));
    FAILS(INVALID_NULL_POINTER, zeContextCreate(driver, &PLAIN_CONTEXT, NULL));

    // A loader that intercepts reads the first handle itself, before the driver can look.
    if (!in_mode("intercepted")) FAILS(INVALID_NULL_HANDLE, zeContextDestroy(NULL));
}

PROGRAM(fork_and_open_again) {
    start();
    pid_t child = fork();
    if (child == 0) {
        FAILS(DEVICE_LOST, zeContextGetStatus(context));
        OK(zeContextCreate(driver, &PLAIN_CONTEXT, &context));
        load_module("increment", NULL);
        _exit(0);
    }

    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    load_module("increment", NULL);
}

PROGRAM(print_why_there_is_no_device) {
    uint32_t count = 1;
    OK(zeInit(0));
    OK(zeDriverGet(&count, &driver));
    ze_result_t result = zeDeviceGet(driver, &count, &device);
    CHECK(result != ZE_RESULT_SUCCESS && count == 0);
    if (result == ZE_RESULT_ERROR_NOT_AVAILABLE) printf("NOT_AVAILABLE: ");

    const char *description;
    OK(zeDriverGetLastErrorDescription(driver, &description));
    puts(description);
}
