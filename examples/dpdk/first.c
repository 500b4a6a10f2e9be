// One inference through DPDK's ML API, with the digit classifier in examples/digits.

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <rte_eal.h>
#include <rte_mldev.h>

// The driver has logged the cause.
#define MUST(call)                                                                                 \
    if ((call) < 0) rte_exit(EXIT_FAILURE, "%s failed\n", #call)

// clang-format off
static float pixels[64] = {
    0, 0, 14, 16, 16, 16, 12, 0,
    0, 0,  4,  4,  6, 16,  6, 0,
    0, 0,  0,  0,  9, 13,  0, 0,
    0, 0,  5, 12, 16, 16, 10, 0,
    0, 0,  6, 13, 14,  6,  2, 0,
    0, 0,  0, 13,  6,  0,  0, 0,
    0, 0,  6, 15,  0,  0,  0, 0,
    0, 0, 14,  9,  0,  0,  0, 0,
};
// clang-format on

static struct rte_ml_model_params read_model(const char* path) {
    struct stat status;
    FILE* file = fopen(path, "rb");
    void* bytes = file && fstat(fileno(file), &status) == 0 ? malloc(status.st_size + 1) : NULL;
    if (!bytes) rte_exit(EXIT_FAILURE, "cannot read %s: %s\n", path, strerror(errno));

    size_t size = fread(bytes, 1, status.st_size, file);
    fclose(file);
    return (struct rte_ml_model_params){.addr = bytes, .size = size};
}

int main(int argc, char** argv) {
    int taken = rte_eal_init(argc, argv);
    if (taken < 0) rte_exit(EXIT_FAILURE, "cannot start DPDK\n");
    if (argc - taken != 2) rte_exit(EXIT_FAILURE, "usage: first EAL_OPTIONS -- digits.onnx\n");
    if (rte_ml_dev_count() == 0) {
        rte_exit(EXIT_FAILURE, "no ML device: --vdev ml_microtome is missing, or failed above\n");
    }

    struct rte_ml_dev_config config = {.nb_models = 1, .nb_queue_pairs = 1};
    struct rte_ml_dev_qp_conf queue = {.nb_desc = 64};
    MUST(rte_ml_dev_configure(0, &config));
    MUST(rte_ml_dev_queue_pair_setup(0, 0, &queue, SOCKET_ID_ANY));
    MUST(rte_ml_dev_start(0));

    uint16_t model;
    struct rte_ml_model_params params = read_model(argv[argc - 1]);
    MUST(rte_ml_model_load(0, &params, &model));
    MUST(rte_ml_model_start(0, model));
    free(params.addr);

    // The model's two outputs, one after the other.
    struct {
        int64_t digit;
        float probabilities[10];
    } answer;

    // A buffer may be longer than its contents, so the device would not refuse a smaller model.
    struct rte_ml_model_info info;
    MUST(rte_ml_model_info_get(0, model, &info));
    if (info.nb_inputs != 1 || info.input_info[0].size != sizeof pixels || info.nb_outputs != 2 ||
        info.output_info[0].size != sizeof answer.digit ||
        info.output_info[1].size != sizeof answer.probabilities) {
        rte_exit(EXIT_FAILURE, "the model does not take 64 pixels and give a digit and 10 "
                               "probabilities: `microtome info` shows what it has\n");
    }

    struct rte_ml_buff_seg input = {.addr = pixels, .length = sizeof pixels};
    struct rte_ml_buff_seg output = {.addr = &answer, .length = sizeof answer};
    struct rte_ml_buff_seg *inputs[] = {&input}, *outputs[] = {&output};
    struct rte_ml_op op = {.model_id = model, .nb_batches = 1, .input = inputs, .output = outputs};
    struct rte_ml_op* burst[] = {&op};

    while (rte_ml_enqueue_burst(0, 0, burst, 1) == 0) rte_pause();
    while (rte_ml_dequeue_burst(0, 0, burst, 1) == 0) rte_pause();
    if (op.status != RTE_ML_OP_STATUS_SUCCESS) rte_exit(EXIT_FAILURE, "the op failed\n");
    printf("digit %" PRId64 "\n", answer.digit);

    MUST(rte_ml_dev_stop(0));
    MUST(rte_ml_dev_close(0));
    return rte_eal_cleanup();
}
