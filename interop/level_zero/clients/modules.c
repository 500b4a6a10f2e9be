// Modules, build logs and kernels.

#include "harness.h"

static bool log_says(ze_module_build_log_handle_t log, const char *text) {
    size_t size = 0;
    OK(zeModuleBuildLogGetString(log, &size, NULL));
    char whole[size];
    OK(zeModuleBuildLogGetString(log, &size, whole));
    CHECK(strlen(whole) == size - 1);

    OK(zeModuleBuildLogDestroy(log));
    fprintf(stderr, "build log: %s\n", whole);
    return strstr(whole, text) != NULL;
}

CASE(a_module_has_one_kernel_with_the_name_of_its_graph) {
    start();
    ze_module_handle_t module = load_module("sum_and_difference", NULL);
    ze_kernel_handle_t kernel = kernel_of(module);

    char name[64];
    size_t size = sizeof name;
    OK(zeKernelGetName(kernel, &size, name));
    CHECK(strcmp(name, "sum_and_difference") == 0 && size == strlen(name) + 1);

    size = 4;
    OK(zeKernelGetName(kernel, &size, name));
    CHECK(strcmp(name, "sum") == 0);

    ze_kernel_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES};
    OK(zeKernelGetProperties(kernel, &properties));
    CHECK(properties.numKernelArgs == 4);

    ze_kernel_desc_t other = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "other"};
    FAILS(INVALID_KERNEL_NAME, zeKernelCreate(module, &other, &kernel));
    CHECK(error_says("sum_and_difference"));
}

CASE(the_native_binary_is_the_file) {
    start();
    size_t file_size, size = 0;
    const void *file = read_fixture("increment.onnx", &file_size);
    ze_module_handle_t module = load_module("increment", NULL);

    OK(zeModuleGetNativeBinary(module, &size, NULL));
    CHECK(size == file_size);
    uint8_t binary[size];
    OK(zeModuleGetNativeBinary(module, &size, binary));
    CHECK(memcmp(binary, file, size) == 0);
}

CASE(spir_v_is_refused_with_a_log_that_says_why) {
    start();
    const uint32_t header[] = {0x07230203, 0x00010000, 0, 1, 0};
    ze_module_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
        .format = ZE_MODULE_FORMAT_IL_SPIRV,
        .inputSize = sizeof header,
        .pInputModule = (const uint8_t *)header,
    };
    ze_module_handle_t module;
    ze_module_build_log_handle_t log;
    FAILS(MODULE_BUILD_FAILURE, zeModuleCreate(context, device, &description, &module, &log));
    CHECK(log_says(log, "no SPIR-V: pass an ONNX file"));

    description.format = ZE_MODULE_FORMAT_NATIVE;
    FAILS(INVALID_NATIVE_BINARY, zeModuleCreate(context, device, &description, &module, &log));
    CHECK(log_says(log, "no SPIR-V"));
}

CASE(a_model_that_cannot_be_built_has_its_cause_in_the_log) {
    const struct {
        const char *model, *flags;
        ze_result_t code;
        const char *cause;
    } refusals[] = {
        {"truncated", NULL, ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, "ONNX"},
        {"unknown_operator", NULL, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "Frobnicate"},
        {"sequence", NULL, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "--shape"},
        {"sequence", "--shape y=1x3", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "[\"x\"]"},
        {"sequence", "--shape x=1xlong", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "1xlong"},
        {"increment", "--shape 1x5", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "\"x\""},
        {"count_to", NULL, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "--capacity"},
        {"count_to", "--capacity y=3", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "[\"numbers\"]"},
        {"count_to", "--capacity numbers=0", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "numbers=0"},
        {"increment", "--fast", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "--fast"},
    };

    start();
    for (size_t index = 0; index < COUNT_OF(refusals); index++) {
        ze_module_handle_t module;
        ze_module_build_log_handle_t log;
        ze_result_t code = try_module(refusals[index].model, refusals[index].flags, &module, &log);
        CHECK(log_says(log, refusals[index].cause));
        CHECK(code == refusals[index].code);
    }
    load_module("sequence", "-ze-opt-level=2 --shape='x=1x3'");
}

CASE(a_kernel_checks_its_arguments_and_group_size) {
    start();
    ze_kernel_handle_t kernel = kernel_of(load_module("increment", NULL));
    void *pointer = &pointer;
    FAILS(INVALID_KERNEL_ARGUMENT_INDEX, zeKernelSetArgumentValue(kernel, 2, 8, &pointer));
    FAILS(INVALID_KERNEL_ARGUMENT_SIZE, zeKernelSetArgumentValue(kernel, 0, 4, &pointer));

    uint32_t x, y, z;
    OK(zeKernelSuggestGroupSize(kernel, 1000, 1, 1, &x, &y, &z));
    OK(zeKernelSetGroupSize(kernel, x, y, z));
    FAILS(INVALID_GROUP_SIZE_DIMENSION, zeKernelSetGroupSize(kernel, 8, 1, 1));
}
