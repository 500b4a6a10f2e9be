// Classifies handwritten digits by ONNX Runtime's C API, with Microtome as its provider.
//
//   classify libmicrotome_ort.so digits.onnx <digits.csv

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PIXELS 64

static const char PROVIDER[] = "MicrotomeExecutionProvider";
static const OrtApi *ort;

static void check(OrtStatus *status)
{
    if (status) {
        fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

// All that a program must add.
static void use_microtome(OrtEnv *env, OrtSessionOptions *options, const char *library)
{
    const OrtEpDevice *const *devices;
    size_t count;

    check(ort->RegisterExecutionProviderLibrary(env, PROVIDER, library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), PROVIDER) == 0)
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL,
                                                                NULL, 0));
}

static int64_t classify(OrtSession *session, const OrtMemoryInfo *memory, float *pixels)
{
    const int64_t shape[] = {1, PIXELS};
    const char *input_name = "X", *output_name = "output_label";
    OrtValue *input, *output = NULL;
    int64_t *labels;

    check(ort->CreateTensorWithDataAsOrtValue(memory, pixels, PIXELS * sizeof(float), shape, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1,
                   &output));
    check(ort->GetTensorMutableData(output, (void **)&labels));

    int64_t label = labels[0];
    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    return label;
}

static int read_row(float *pixels)
{
    for (int i = 0; i < PIXELS; i++)
        if (scanf("%f,", &pixels[i]) != 1)
            return 0;
    return 1;
}

int main(int argc, char **argv)
{
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    OrtMemoryInfo *memory;
    float pixels[PIXELS];

    if (argc != 3 || scanf("%*[^\n]") == EOF) {
        fprintf(stderr, "usage: classify PLUGIN MODEL <CSV, whose first line is a header\n");
        return 2;
    }

    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "classify", &env));
    check(ort->CreateSessionOptions(&options));
    use_microtome(env, options, argv[1]);
    check(ort->CreateSession(env, argv[2], options, &session));
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));

    while (read_row(pixels))
        printf("%d\n", (int)classify(session, memory, pixels));

    ort->ReleaseMemoryInfo(memory);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, PROVIDER));
    ort->ReleaseEnv(env);
    return 0;
}
