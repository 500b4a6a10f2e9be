// Classifies the packets of a DPDK port with a random forest on an ML device. See README.md.

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_mldev.h>

#include "model.h"
#include "packet.h"
#include "report.h"

// With two bursts in flight, the lcore prepares one while the device runs the other.
enum { PORT = 0, QUEUE = 0, BURST = 32, IN_FLIGHT = 2 * BURST, MBUFS = 8191 };

// All that belongs to one packet. It is the user area of the packet's op.
struct job {
    struct features features;
    struct answer answer;
    struct rte_ml_buff_seg input, output;
    struct rte_ml_buff_seg *inputs[1], *outputs[1];

    struct rte_mbuf* packet;
    uint64_t number, received_at;
    enum forest forest;
};

static struct {
    const char *first, *retrained;
    double seconds;
    bool prints_verdicts;
} options = {.seconds = 2};

// The lcore's state.
static struct rte_mempool* op_pool;
static struct report report;
static uint64_t enqueued, dequeued;
static enum forest forest = FIRST;
static int model;

static void require(bool condition, const char* problem) {
    if (!condition) rte_exit(EXIT_FAILURE, "%s\n", problem);
}

static void read_options(int argc, char** argv) {
    static const char usage[] =
        "usage: classify EAL_OPTIONS -- [--seconds S] [--verdicts] FOREST [RETRAINED_FOREST]";
    static const struct option known[] = {
        {"seconds", required_argument, NULL, 's'}, {"verdicts", no_argument, NULL, 'v'}, {0}};

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        require(option != '?', usage);
        if (option == 's') options.seconds = atof(optarg);
        if (option == 'v') options.prints_verdicts = true;
    }

    require(options.seconds > 0 && (argc - optind == 1 || argc - optind == 2), usage);
    options.first = argv[optind];
    options.retrained = argv[optind + 1];
}

static void start_port(void) {
    require(rte_eth_dev_is_valid_port(PORT),
            "no port: --vdev net_pcap0,rx_pcap=FILE is missing, or failed above");

    int socket = rte_socket_id();
    struct rte_mempool* packets =
        rte_pktmbuf_pool_create("packets", MBUFS, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
    require(packets && rte_eth_dev_configure(PORT, 1, 0, &(struct rte_eth_conf){0}) == 0 &&
                rte_eth_rx_queue_setup(PORT, QUEUE, 1024, socket, NULL, packets) == 0 &&
                rte_eth_dev_start(PORT) == 0,
            "cannot start the port");
}

// An op keeps its buffers for life, so that a packet costs only what differs.
static void prepare_op(__rte_unused struct rte_mempool* pool, __rte_unused void* argument,
                       void* element, __rte_unused unsigned index) {
    struct rte_ml_op* op = element;
    struct job* job = (struct job*)(op + 1);

    job->input = (struct rte_ml_buff_seg){.addr = &job->features, .length = sizeof job->features};
    job->output = (struct rte_ml_buff_seg){.addr = &job->answer, .length = sizeof job->answer};
    job->input.iova_addr = rte_mempool_virt2iova(op) + RTE_PTR_DIFF(&job->features, op);
    job->output.iova_addr = rte_mempool_virt2iova(op) + RTE_PTR_DIFF(&job->answer, op);
    job->inputs[0] = &job->input;
    job->outputs[0] = &job->output;

    op->input = job->inputs;
    op->output = job->outputs;
    op->nb_batches = 1;
    op->user_ptr = job;
}

static void start_ml_device(void) {
    require(rte_ml_dev_count() > 0,
            "no ML device: --vdev ml_microtome is missing, or failed above");

    int socket = rte_socket_id();
    struct rte_ml_dev_config config = {.socket_id = socket, .nb_models = 2, .nb_queue_pairs = 1};
    struct rte_ml_dev_qp_conf queue = {.nb_desc = IN_FLIGHT};
    require(rte_ml_dev_configure(ML_DEVICE, &config) == 0 &&
                rte_ml_dev_queue_pair_setup(ML_DEVICE, QUEUE, &queue, socket) == 0 &&
                rte_ml_dev_start(ML_DEVICE) == 0,
            "cannot start the ML device");

    op_pool = rte_ml_op_pool_create("ops", 8 * IN_FLIGHT, IN_FLIGHT, sizeof(struct job), socket);
    require(op_pool, "cannot make the pool of ops");
    rte_mempool_obj_iter(op_pool, prepare_op, NULL);
}

static void finish(struct rte_ml_op* op) {
    rte_pktmbuf_free(((struct job*)op->user_ptr)->packet);
    rte_mempool_put(op_pool, op);
}

// Receives a burst, if the device has room for one, and enqueues an op for each packet.
static void submit(void) {
    if (enqueued - dequeued > IN_FLIGHT - BURST) return;

    struct rte_mbuf* packets[BURST];
    struct rte_ml_op* ops[BURST];
    uint16_t received = rte_eth_rx_burst(PORT, QUEUE, packets, BURST), count = 0;
    uint64_t now = rte_rdtsc();
    if (report.received == 0) report.first_packet = now;

    for (uint16_t index = 0; index < received; index++) {
        require(rte_mempool_get(op_pool, (void**)&ops[count]) == 0, "the pool of ops is empty");
        struct job* job = ops[count]->user_ptr;
        ops[count]->model_id = model;
        job->packet = packets[index];
        job->number = ++report.received;
        job->received_at = now;
        job->forest = forest;

        if (extract_features(job->packet, &job->features)) {
            count++;
        } else {
            report.unclassified++;
            finish(ops[count]);
        }
    }

    // The queue has room for them all. Any that it left would show in the report as lost.
    uint16_t taken = rte_ml_enqueue_burst(ML_DEVICE, QUEUE, ops, count);
    enqueued += taken;
    while (taken < count) finish(ops[taken++]);
}

// This is where an application would forward the packet or drop it.
static void act_on(const struct job* job) {
    int64_t verdict = job->answer.verdict;
    require(verdict >= 0 && verdict < VERDICTS, "the model gave a label that is not a verdict");
    report.verdicts[job->forest][verdict]++;

    if (options.prints_verdicts) {
        printf("%" PRIu64 " %s %s %.2f\n", job->number, FOREST_NAMES[job->forest],
               VERDICT_NAMES[verdict], job->answer.probabilities[verdict]);
    }
}

static void collect(bool is_swapping) {
    struct rte_ml_op* ops[BURST];
    uint16_t count = rte_ml_dequeue_burst(ML_DEVICE, QUEUE, ops, BURST);
    if (count == 0) return;

    uint64_t now = rte_rdtsc();
    count_pause(&report, ((struct job*)ops[0]->user_ptr)->received_at, now, is_swapping);
    dequeued += count;

    for (uint16_t index = 0; index < count; index++) {
        const struct job* job = ops[index]->user_ptr;
        struct rte_ml_op_error error;

        if (ops[index]->status == RTE_ML_OP_STATUS_SUCCESS) {
            count_latency(&report, now - job->received_at);
            act_on(job);
        } else if (report.failed++ == 0 &&
                   rte_ml_op_error_get(ML_DEVICE, ops[index], &error) == 0) {
            fprintf(stderr, "packet %" PRIu64 " has no verdict: %s\n", job->number, error.message);
        }
        finish(ops[index]);
    }
}

static void classify_for(double seconds) {
    uint64_t end = rte_rdtsc() + seconds * rte_get_tsc_hz();
    while (rte_rdtsc() < end) {
        submit();
        collect(false);
    }
}

// Goes on classifying while a control thread replaces the model. Returns whether it did.
static bool classify_while_swapping(void) {
    struct swap swap = {.path = options.retrained, .wanted = model, .oldest = model};
    uint64_t start = rte_rdtsc(), ops_of_old_model = 0;
    begin_swap(&swap);

    while (!swap.is_over) {
        if (swap.wanted != model) {
            model = swap.wanted;
            forest = RETRAINED;
            ops_of_old_model = enqueued;
        }
        // Ops come back in order, so a count says when the old model is free.
        if (swap.oldest != model && dequeued >= ops_of_old_model) swap.oldest = model;

        submit();
        collect(true);
    }

    report.swap_time = rte_rdtsc() - start;
    rte_thread_detach(swap.thread);
    return forest == RETRAINED;
}

int main(int argc, char** argv) {
    int taken = rte_eal_init(argc, argv);
    require(taken >= 0, "cannot start DPDK");
    read_options(argc - taken, argv + taken);

    start_ml_device();
    model = start_model(options.first);
    require(model >= 0, "there is no model to start with");
    start_port();

    classify_for(options.seconds / 2);
    bool has_model = !options.retrained || classify_while_swapping();
    classify_for(options.seconds / 2);
    while (dequeued < enqueued) collect(false);

    bool is_complete = print_report(&report);

    rte_eth_dev_stop(PORT);
    rte_eth_dev_close(PORT);
    remove_model(model);
    rte_ml_dev_stop(ML_DEVICE);
    rte_ml_dev_close(ML_DEVICE);
    rte_ml_op_pool_free(op_pool);
    rte_eal_cleanup();
    return has_model && is_complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
