// Stands in for the virtual bus of DPDK 26.07, which Debian does not package, within a real 25.11.
// The structures have the fields of that release's bus_vdev_driver.h and dev_driver.h.

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_version.h>

struct vdev_device {
    void* link[2];
    const char *name, *bus_info;
    const void *driver, *bus;
    int numa_node;
    struct rte_devargs* devargs;
};

static struct vdev_driver {
    void* link[2];
    const char *name, *alias;
    const void* bus;
    int (*probe)(struct vdev_device*), (*remove)(struct vdev_device*);
} * registered;

unsigned int rte_version_year(void) {
    return 26;
}

unsigned int rte_version_month(void) {
    return 7;
}

void rte_vdev_register(struct vdev_driver* driver) {
    registered = driver;
}

int main(int argc, char** argv) {
    if (rte_eal_init(argc, argv) < 0) return EXIT_FAILURE;
    if (!registered || strcmp(registered->name, "ml_microtome") != 0) return EXIT_FAILURE;

    // The driver's refusal shows that it has found both the name and the devargs.
    struct rte_devargs devargs = {.args = "layout=diagonal"};
    struct vdev_device device = {.name = "ml_microtome7", .devargs = &devargs};
    if (registered->probe(&device) != -EINVAL) return EXIT_FAILURE;

    devargs.args = "layout=split";
    if (registered->probe(&device) != 0 || registered->remove(&device) != 0) return EXIT_FAILURE;
    return rte_eal_cleanup();
}
