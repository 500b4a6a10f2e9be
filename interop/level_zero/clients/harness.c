#include "harness.h"

#include <dlfcn.h>
#include <time.h>

ze_driver_handle_t driver;
ze_device_handle_t device;
ze_context_handle_t context;

const char *last_error(void) {
    const char *text = "";
    if (driver) zeDriverGetLastErrorDescription(driver, &text);
    return text;
}

void check(bool holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: it is false that %s\nlast error: %s\n", file, line, text, last_error());
    exit(1);
}

void check_result(ze_result_t expected, ze_result_t actual, const char *text, const char *file,
                  int line) {
    if (actual == expected) return;
    fprintf(stderr, "%s:%d: %s returned %#x, not %#x\nlast error: %s\n", file, line, text, actual,
            expected, last_error());
    exit(1);
}

void start(void) {
    uint32_t one = 1;
    OK(zeInit(0));
    OK(zeDriverGet(&one, &driver));
    OK(zeDeviceGet(driver, &one, &device));

    ze_context_desc_t description = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    OK(zeContextCreate(driver, &description, &context));
}

bool error_says(const char *text) {
    return strstr(last_error(), text) != NULL;
}

bool in_mode(const char *mode) {
    return strcmp(getenv("CLIENT_MODE"), mode) == 0;
}

void sleep_milliseconds(long milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

void *read_fixture(const char *name, size_t *size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("CLIENT_FIXTURES"), name);
    FILE *file = fopen(path, "rb");
    CHECK(file != NULL);

    fseek(file, 0, SEEK_END);
    *size = ftell(file);
    rewind(file);

    void *bytes = malloc(*size);
    CHECK(fread(bytes, 1, *size, file) == *size);
    fclose(file);
    return bytes;
}

ze_result_t try_module(const char *name, const char *flags, ze_module_handle_t *module,
                       ze_module_build_log_handle_t *log) {
    char file[256];
    snprintf(file, sizeof file, "%s.onnx", name);

    ze_module_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
        .format = ZE_MODULE_FORMAT_NATIVE,
        .pBuildFlags = flags,
    };
    description.pInputModule = read_fixture(file, &description.inputSize);
    return zeModuleCreate(context, device, &description, module, log);
}

ze_module_handle_t load_module(const char *name, const char *flags) {
    ze_module_handle_t module;
    OK(try_module(name, flags, &module, NULL));
    return module;
}

ze_kernel_handle_t kernel_of(ze_module_handle_t module) {
    uint32_t one = 1;
    ze_kernel_desc_t description = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC};
    OK(zeModuleGetKernelNames(module, &one, &description.pKernelName));

    ze_kernel_handle_t kernel;
    OK(zeKernelCreate(module, &description, &kernel));
    return kernel;
}

int main(int count, char **arguments) {
    CHECK(count > 1);
    setlinebuf(stdout);

    char symbol[256];
    snprintf(symbol, sizeof symbol, "client_%s", arguments[1]);
    void (*client)(char **) = dlsym(RTLD_DEFAULT, symbol);
    CHECK(client != NULL);

    client(arguments + 2);
    return 0;
}
