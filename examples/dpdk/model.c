#include "model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rte_debug.h>
#include <rte_mldev.h>

#include "packet.h"

static bool read_file(const char* path, struct rte_ml_model_params* contents) {
    FILE* file = fopen(path, "rb");
    if (!file) return false;

    struct stat status;
    contents->size = fstat(fileno(file), &status) == 0 ? status.st_size : 0;
    contents->addr = malloc(contents->size + 1);
    if (contents->addr) contents->size = fread(contents->addr, 1, contents->size, file);
    bool is_read = contents->addr && !ferror(file);

    fclose(file);
    return is_read;
}

static bool is_tensor(const struct rte_ml_io_info* io, enum rte_ml_io_type type, size_t bytes) {
    return io->type == type && io->size == bytes;
}

static bool is_classifier(uint16_t model) {
    struct rte_ml_model_info info;
    return rte_ml_model_info_get(ML_DEVICE, model, &info) == 0 &&
           info.io_layout == RTE_ML_IO_LAYOUT_PACKED && info.nb_inputs == 1 &&
           info.nb_outputs == 2 &&
           is_tensor(&info.input_info[0], RTE_ML_IO_TYPE_FP32, sizeof(struct features)) &&
           is_tensor(&info.output_info[0], RTE_ML_IO_TYPE_INT64, sizeof(int64_t)) &&
           is_tensor(&info.output_info[1], RTE_ML_IO_TYPE_FP32, VERDICTS * sizeof(float));
}

int start_model(const char* path) {
    struct rte_ml_model_params file = {0};
    uint16_t model;
    int status = read_file(path, &file) ? rte_ml_model_load(ML_DEVICE, &file, &model) : -errno;
    free(file.addr);

    if (status != 0) {
        fprintf(stderr, "cannot load %s: %s\n", path, strerror(-status));
        return -1;
    }

    if (!is_classifier(model)) {
        fprintf(stderr,
                "%s does not take %zu features and give a label and %d probabilities, packed:\n"
                "`microtome info` shows what it has, and README.md says what to change\n",
                path, sizeof(struct features) / sizeof(float), VERDICTS);
    } else if (rte_ml_model_start(ML_DEVICE, model) == 0) {
        return model;
    }
    rte_ml_model_unload(ML_DEVICE, model);
    return -1;
}

void remove_model(uint16_t model) {
    rte_ml_model_stop(ML_DEVICE, model);
    rte_ml_model_unload(ML_DEVICE, model);
}

// If the new model is bad, the old one goes on serving.
static uint32_t swap_models(void* argument) {
    struct swap* swap = argument;
    int old = swap->wanted, new = start_model(swap->path);

    if (new >= 0) {
        swap->wanted = new;
        while (swap->oldest != new) usleep(100);
        remove_model(old);
    }

    swap->is_over = true;
    return 0;
}

void begin_swap(struct swap* swap) {
    if (rte_thread_create_control(&swap->thread, "swap", swap_models, swap) != 0) {
        rte_exit(EXIT_FAILURE, "cannot start a control thread\n");
    }
}
