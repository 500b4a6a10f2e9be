// The clients are one program, which runs the case that its first argument names.

#pragma once

#include <level_zero/ze_api.h>
#include <level_zero/zes_api.h>
#include <level_zero/zet_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// A test that pytest finds by itself, and runs in every mode of the loader.
#define CASE(name) PROGRAM(name)

// A client that a test in Python runs, with arguments or surroundings of its own.
#define PROGRAM(name)                                                                              \
    __attribute__((visibility("default"))) void client_##name(char **arguments                     \
                                                              __attribute__((unused)))

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define RETURNS(code, call) check_result(ZE_RESULT_##code, call, #call, __FILE__, __LINE__)
#define OK(call) RETURNS(SUCCESS, call)
#define FAILS(code, call) RETURNS(ERROR_##code, call)

void check(bool holds, const char *text, const char *file, int line);
void check_result(ze_result_t expected, ze_result_t actual, const char *text, const char *file,
                  int line);

// Set by `start`.
extern ze_driver_handle_t driver;
extern ze_device_handle_t device;
extern ze_context_handle_t context;

void start(void);

const char *last_error(void);

// Whether the description of the last error has this text in it.
bool error_says(const char *text);

// Whether the test runs in this mode: "plain", "intercepted", "validated" or "vf".
bool in_mode(const char *mode);

void sleep_milliseconds(long milliseconds);

// A file of the folder that holds the models, in memory that is never freed.
void *read_fixture(const char *name, size_t *size);

// Builds NAME.onnx. `log` may be null.
ze_result_t try_module(const char *name, const char *flags, ze_module_handle_t *module,
                       ze_module_build_log_handle_t *log);
ze_module_handle_t load_module(const char *name, const char *flags);
ze_kernel_handle_t kernel_of(ze_module_handle_t module);
