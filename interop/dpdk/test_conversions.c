// rte_ml_io_quantize and rte_ml_io_dequantize, against DPDK's own conversions and ONNX Runtime.

#include "harness.h"

#include <math.h>

#include <rte_random.h>

enum { BATCHES = 3, ELEMENTS = BATCHES * 1000, FLOAT_BYTES = ELEMENTS * sizeof(float) };

// Values within the range of a type, and never a tie: DPDK rounds those away from zero.
static float* values_in_range(const struct rte_ml_io_info* io, double lowest, double highest) {
    float* values = allocate(MALLOC, FLOAT_BYTES);
    for (int index = 0; index < ELEMENTS; index++) {
        double step = floor(lowest + rte_drand() * (highest - lowest)) - io->zero_point;
        values[index] = (step + (index % 2 ? 0.25 : 0.75)) * io->scale;
    }
    return values;
}

// Checks both directions, with whole buffers and with chains that cut through elements.
static void check_conversions(uint16_t model, const float* values, const void* narrow,
                              const float* wide) {
    static const size_t pieces[][2] = {{0, 0}, {1001, 0}, {0, 333}, {403, 1999}};
    size_t bytes = BATCHES * describe(model).input_info[0].size;

    for (size_t index = 0; index < RTE_DIM(pieces); index++) {
        struct rte_ml_buff_seg* source = new_chain(MALLOC, FLOAT_BYTES, pieces[index][0], 0);
        struct rte_ml_buff_seg* tensor = new_chain(MALLOC, bytes, pieces[index][1], 9000);
        struct rte_ml_buff_seg* target = new_chain(MALLOC, FLOAT_BYTES, pieces[index][0], 5);
        write_chain(source, values, FLOAT_BYTES);

        OK(rte_ml_io_quantize(DEVICE, model, &source, &tensor));
        CHECK(chain_holds(tensor, narrow, bytes));
        OK(rte_ml_io_dequantize(DEVICE, model, &tensor, &target));
        CHECK(chain_holds(target, wide, FLOAT_BYTES));
    }
}

// The arguments after the range are what DPDK's functions take after the count.
#define CHECK_TYPE(name, io_type, lowest, highest, ...)                                            \
    do {                                                                                           \
        uint16_t model = load(#name ".onnx");                                                      \
        const struct rte_ml_io_info* io = describe(model).input_info;                              \
        EQUAL(io->type, io_type);                                                                  \
                                                                                                   \
        float* values = values_in_range(io, lowest, highest);                                      \
        void *narrow = allocate(MALLOC, 2 * FLOAT_BYTES), *wide = allocate(MALLOC, FLOAT_BYTES);   \
        OK(rte_ml_io_float32_to_##name(values, narrow, ELEMENTS, ##__VA_ARGS__));                  \
        OK(rte_ml_io_##name##_to_float32(narrow, wide, ELEMENTS, ##__VA_ARGS__));                  \
                                                                                                   \
        check_conversions(model, values, narrow, wide);                                            \
        OK(rte_ml_model_unload(DEVICE, model));                                                    \
    } while (0)

CASE(conversions_equal_dpdks_on_values_in_range) {
    start_device("", NULL);
    rte_srand(1);

    CHECK_TYPE(int8, RTE_ML_IO_TYPE_INT8, INT8_MIN, INT8_MAX, 0.37f, -5);
    CHECK_TYPE(uint8, RTE_ML_IO_TYPE_UINT8, 0, UINT8_MAX, 0.37f, 100);
    CHECK_TYPE(int16, RTE_ML_IO_TYPE_INT16, INT16_MIN, INT16_MAX, 0.37f, -500);
    CHECK_TYPE(uint16, RTE_ML_IO_TYPE_UINT16, 0, UINT16_MAX, 0.37f, 30000);

    // Beyond 2^22, a float has no room for the quarters.
    CHECK_TYPE(int32, RTE_ML_IO_TYPE_INT32, -4e6, 4e6, 1, 0);
    CHECK_TYPE(uint32, RTE_ML_IO_TYPE_UINT32, 0, 4e6, 1, 0);
    CHECK_TYPE(int64, RTE_ML_IO_TYPE_INT64, -4e6, 4e6, 1, 0);
    CHECK_TYPE(uint64, RTE_ML_IO_TYPE_UINT64, 0, 4e6, 1, 0);

    CHECK_TYPE(float16, RTE_ML_IO_TYPE_FP16, -6e4, 6e4);
    CHECK_TYPE(bfloat16, RTE_ML_IO_TYPE_BFLOAT16, -4e6, 4e6);
}

// Quantizes the reference inputs, runs them, and dequantizes the outputs.
static bool gives_outputs(uint16_t model, const char* name) {
    struct rte_ml_model_params input = read_file("quantized.input0"), expected = read_file(name);
    struct rte_ml_model_info info = describe(model);
    uint16_t batches = input.size / sizeof(float) / info.input_info[0].nb_elements;

    struct rte_ml_op* op = new_op(model, batches);
    op->input[0] = new_chain(HEAP, batches * info.input_info[0].size, 0, 0);
    op->output[0] = new_chain(HEAP, batches * info.output_info[0].size, 0, 0);
    struct rte_ml_buff_seg* source = new_segment(input.addr, input.size);
    struct rte_ml_buff_seg* target = new_chain(MALLOC, expected.size, 0, 0);

    OK(rte_ml_io_quantize(DEVICE, model, &source, op->input));
    run(&op, 1);
    EQUAL(op->status, RTE_ML_OP_STATUS_SUCCESS);
    OK(rte_ml_io_dequantize(DEVICE, model, op->output, &target));
    return chain_holds(target, expected.addr, expected.size);
}

CASE(a_quantized_model_shows_its_integers) {
    start_device("", NULL);
    uint16_t model = serve("quantized.onnx");
    const struct rte_ml_io_info* input = describe(model).input_info;
    const struct rte_ml_io_info* output = describe(model).output_info;

    CHECK(input->type == RTE_ML_IO_TYPE_INT8 && input->size == 37);
    CHECK(input->scale == 1.0f / 32 && input->zero_point == -3);
    CHECK(output->type == RTE_ML_IO_TYPE_UINT8 && output->size == 11);
    CHECK(output->scale == 1.0f / 8 && output->zero_point == 120);
    CHECK(gives_outputs(model, "quantized.output0"));

    // Its scales are parameters too.
    OK(rte_ml_model_stop(DEVICE, model));
    OK(rte_ml_model_params_update(DEVICE, model, read_file("rescaled.params").addr));
    OK(rte_ml_model_start(DEVICE, model));
    CHECK(input->scale == 1.0f / 16);
    CHECK(gives_outputs(model, "rescaled.output0"));
}

CASE(a_quantized_model_may_keep_its_floats) {
    start_device("quantized_io=0", NULL);
    uint16_t model = serve("quantized.onnx");

    EQUAL(describe(model).input_info[0].type, RTE_ML_IO_TYPE_FP32);
    CHECK(gives_outputs(model, "quantized.output0"));
}

CASE(packed_tensors_convert_one_after_another) {
    const float values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 3, 9};
    const struct {
        float features[10];
        int64_t ids[2];
    } expected = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {3, 9}};

    start_device("", NULL);
    uint16_t model = load("pair.onnx");
    struct rte_ml_buff_seg* source = new_segment((void*)values, sizeof values);
    struct rte_ml_buff_seg* target = new_chain(MALLOC, sizeof expected, 0, 100);

    OK(rte_ml_io_quantize(DEVICE, model, &source, &target));
    CHECK(chain_holds(target, &expected, sizeof expected));

    source->length = 23;
    REFUSED(rte_ml_io_quantize(DEVICE, model, &source, &target), EINVAL,
            "one batch takes 24 bytes as floats and 28 as the model has it");
}

CASE(a_buffer_may_be_quantized_onto_itself) {
    start_device("", NULL);
    uint16_t model = load("int8.onnx");
    float* values = values_in_range(describe(model).input_info, INT8_MIN, INT8_MAX);
    void* expected = allocate(MALLOC, ELEMENTS);
    OK(rte_ml_io_float32_to_int8(values, expected, ELEMENTS, 0.37f, -5));

    struct rte_ml_buff_seg* both = new_segment(values, FLOAT_BYTES);
    OK(rte_ml_io_quantize(DEVICE, model, &both, &both));
    OK(memcmp(values, expected, ELEMENTS));
}

CASE(a_target_of_unset_length_gets_one_batch_and_its_length) {
    enum { COUNT = ELEMENTS / BATCHES };
    start_device("", NULL);
    uint16_t model = load("int8.onnx");
    float* values = values_in_range(describe(model).input_info, INT8_MIN, INT8_MAX);
    void *narrow = allocate(MALLOC, COUNT), *wide = allocate(MALLOC, COUNT * sizeof(float));
    OK(rte_ml_io_float32_to_int8(values, narrow, COUNT, 0.37f, -5));
    OK(rte_ml_io_int8_to_float32(narrow, wide, COUNT, 0.37f, -5));

    struct rte_ml_buff_seg* source = new_segment(values, 7);
    struct rte_ml_buff_seg* tensor = new_segment(allocate(MALLOC, ELEMENTS), 0);
    struct rte_ml_buff_seg* target = new_segment(allocate(MALLOC, FLOAT_BYTES), 0);
    REFUSED(rte_ml_io_quantize(DEVICE, model, &source, &tensor), EINVAL, "one batch takes");
    EQUAL(tensor->length, 0);

    source->length = FLOAT_BYTES;
    OK(rte_ml_io_quantize(DEVICE, model, &source, &tensor));
    EQUAL(tensor->length, COUNT);
    CHECK(chain_holds(tensor, narrow, COUNT));

    OK(rte_ml_io_dequantize(DEVICE, model, &tensor, &target));
    EQUAL(target->length, COUNT * sizeof(float));
    CHECK(chain_holds(target, wide, COUNT * sizeof(float)));
}

CASE(a_target_that_is_too_long_keeps_its_length_for_a_larger_op) {
    start_device("", NULL);
    uint16_t model = load("int8.onnx");
    float* values = values_in_range(describe(model).input_info, INT8_MIN, INT8_MAX);
    struct rte_ml_buff_seg* source = new_segment(values, FLOAT_BYTES / BATCHES);
    struct rte_ml_buff_seg* tensor = new_chain(MALLOC, ELEMENTS, 0, 0);

    OK(rte_ml_io_quantize(DEVICE, model, &source, &tensor));
    EQUAL(tensor->length, ELEMENTS);
}
