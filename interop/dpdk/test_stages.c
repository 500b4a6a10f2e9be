// Outputs whose shapes data decides, and first axes that are no batch.

#include "harness.h"

enum { COUNT_CAPACITY = 3, LENGTHS_PER_OUTPUT = 9 };

// An op of count_to.onnx in the split layout.
static struct rte_ml_op* count_op(uint16_t model, int64_t* counts, uint16_t batches) {
    struct rte_ml_op* op = new_op(model, batches);
    op->input[0] = new_segment(counts, batches * sizeof *counts);
    op->output[0] = new_chain(HEAP, batches * COUNT_CAPACITY * sizeof *counts, 0, 0);
    op->output[1] = new_chain(HEAP, batches * LENGTHS_PER_OUTPUT * sizeof *counts, 0, 0);
    return op;
}

CASE(an_output_that_data_shapes_is_filled_up_with_zeros_and_followed_by_its_lengths) {
    start_device("layout=split,capacity.Range0_0=3", NULL);
    uint16_t model = serve("count_to.onnx");
    struct rte_ml_model_info info = describe(model);
    EQUAL(info.nb_outputs, 2);
    EQUAL(info.output_info[0].nb_elements, COUNT_CAPACITY);
    CHECK(strcmp(info.output_info[1].name, "lengths") == 0);

    struct rte_ml_op* ops[] = {
        count_op(model, (int64_t[]){4}, 1),
        count_op(model, (int64_t[]){INT64_C(1) << 39}, 1),
        count_op(model, (int64_t[]){2, 3}, 2),
    };
    run(ops, RTE_DIM(ops));

    CHECK(failed_with(ops[0], OVER_CAPACITY, "output 0 has 4 elements"));
    CHECK(failed_with(ops[1], STAGE_FAILED, "could not go on"));
    const int64_t numbers[2][COUNT_CAPACITY] = {{0, 1}, {0, 1, 2}};
    const int64_t lengths[2][LENGTHS_PER_OUTPUT] = {{1, 2}, {1, 3}};
    EQUAL(ops[2]->status, RTE_ML_OP_STATUS_SUCCESS);
    CHECK(chain_holds(ops[2]->output[0], numbers, sizeof numbers));
    CHECK(chain_holds(ops[2]->output[1], lengths, sizeof lengths));
}

CASE(a_missing_capacity_is_refused_with_its_devarg) {
    start_device("capacity.of_another_model=3", NULL);
    struct rte_ml_model_params file = read_file("count_to.onnx");
    uint16_t model;
    REFUSED(rte_ml_model_load(DEVICE, &file, &model), EINVAL, "the devarg capacity.OUTPUT");
}

CASE(a_first_axis_that_is_fixed_at_one_is_a_batch_unless_the_model_steps_along_it) {
    start_device("layout=split", NULL);
    EQUAL(describe(load("fixed.onnx")).max_batches, 1024);
    EQUAL(describe(load("lstm.onnx")).max_batches, 1);
}
