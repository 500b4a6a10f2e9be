// Ops that are packed as OpenDataPlane packs them get ONNX Runtime's answer, or an error.

#include "harness.h"

// The batch size of the reference data.
enum { ODP_BATCHES = 3 };

// OpenDataPlane's segment for a side has room for its largest op. A tensor grows with the batch
// only if one of its axes has the length `min_batches`.
static struct rte_ml_buff_seg* odp_segment(struct rte_ml_model_info info,
                                           const struct rte_ml_io_info* tensors, uint32_t count) {
    size_t bytes = 0;
    for (const struct rte_ml_io_info* io = tensors; io < tensors + count; io++) {
        bool grows = false;
        for (uint32_t axis = 0; axis < io->nb_dims; axis++) {
            grows |= io->shape[axis] == info.min_batches;
        }
        bytes += io->size * (grows ? info.max_batches : 1);
    }
    return new_chain(HEAP, bytes, 0, 0);
}

static struct rte_ml_model_params odp_file(const char* name, int batches, const char* ending) {
    char path[64];
    snprintf(path, sizeof path, "%s.%d.%s", name, batches, ending);
    return read_file(path);
}

// Runs the model's reference inputs for a batch size, as far as they fit in the segment.
static struct rte_ml_op* odp_run(uint16_t model, const char* name, int batches) {
    struct rte_ml_model_info info = describe(model);
    struct rte_ml_model_params inputs = odp_file(name, batches, "inputs");
    struct rte_ml_op* op = new_op(model, batches);
    op->input[0] = odp_segment(info, info.input_info, info.nb_inputs);
    op->output[0] = odp_segment(info, info.output_info, info.nb_outputs);
    write_chain(op->input[0], inputs.addr, RTE_MIN(inputs.size, op->input[0]->length));
    run(&op, 1);
    return op;
}

static bool odp_is_answered(uint16_t model, const char* name, int batches) {
    struct rte_ml_model_params outputs = odp_file(name, batches, "outputs");
    struct rte_ml_op* op = odp_run(model, name, batches);
    return op->status == RTE_ML_OP_STATUS_SUCCESS &&
           chain_holds(op->output[0], outputs.addr, outputs.size);
}

CASE(odp_batches_a_model_whose_tensors_all_start_with_the_batch) {
    start_device("", NULL);
    CHECK(odp_is_answered(serve("batch_first.onnx"), "batch_first", ODP_BATCHES));
}

static void check_one_batch_only(const char* file, const char* name) {
    uint16_t model = serve(file);
    CHECK(odp_is_answered(model, name, 1));
    CHECK(failed_with(odp_run(model, name, ODP_BATCHES), BAD_BATCHES, "takes 1 to 1"));
}

CASE(odp_runs_one_batch_of_a_model_with_a_tensor_that_does_not) {
    static const char* const devargs[] = {"", "max_batches=8"};
    for (size_t index = 0; index < RTE_DIM(devargs); index++) {
        start_device(devargs[index], NULL);
        check_one_batch_only("shared_input.onnx", "shared_input");
        check_one_batch_only("shared_output.onnx", "shared_output");
    }

    start_device("dim.batch=1", NULL);
    check_one_batch_only("time_major.onnx", "time_major");
}

CASE(a_layout_that_odp_cannot_mistake_keeps_its_batches) {
    start_device("layout=split", NULL);
    EQUAL(describe(load("shared_input.onnx")).max_batches, 1024);

    start_device("shape.x=2x5", NULL);
    EQUAL(describe(load("open.onnx")).max_batches, 1024);
}
