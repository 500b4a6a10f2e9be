use super::machine::Core;
use super::*;
use crate::Config;
use crate::control::CardInfo;

/// `nodes` NUMA nodes of `each` cores, numbered as Linux does with two hyperthreads to a core.
fn machine(nodes: u32, each: usize) -> Machine {
    let total = nodes as usize * each;
    let nodes = (0..nodes).flat_map(|node| std::iter::repeat_n(Some(node), each));
    let core = |(number, numa_node)| Core {
        processors: vec![number, number + total],
        numa_node,
    };
    Machine {
        cores: nodes.enumerate().map(core).collect(),
        shared: false,
        spare_one: true,
        memory_bytes: 8 << 30,
        host_bytes: 8 << 30,
        card: None,
    }
}

fn cut_by(machine: &Machine, text: &str) -> Result<Vec<Partition>, String> {
    let config = Config::parse(text).unwrap();
    cut(machine, &config.requests(config.initial_vfs())).map_err(|error| error.to_string())
}

fn cores(machine: &Machine, text: &str) -> Vec<String> {
    let partitions = cut_by(machine, text).unwrap();
    partitions
        .into_iter()
        .map(|partition| CoreList(partition.cores).to_string())
        .collect()
}

#[test]
fn equal_vfs_keep_siblings_together_and_leave_a_core_to_tenants() {
    assert_eq!(
        cores(&machine(1, 8), "vfs = 3"),
        ["1-2,9-10", "3-4,11-12", "5-6,13-14"]
    );
}

#[test]
fn the_tenants_core_is_used_when_the_vfs_need_it() {
    assert_eq!(cores(&machine(1, 2), "vfs = 2"), ["0,2", "1,3"]);
}

#[test]
fn no_vf_spans_two_numa_nodes() {
    let partitions = cut_by(
        &Machine {
            spare_one: false,
            ..machine(2, 3)
        },
        "vfs = 3",
    )
    .unwrap();
    let shape = |partition: &Partition| (partition.cores.len(), partition.numa_node);
    assert_eq!(
        partitions.iter().map(shape).collect::<Vec<_>>(),
        [(2, Some(0)); 3]
    );

    assert_eq!(cores(&machine(2, 4), "vfs = 1"), ["4-7,12-15"]);
}

#[test]
fn named_counted_and_equal_vfs_mix() {
    let text = "[[vf]]\n[[vf]]\ncore_count = 3\n[[vf]]\ncores = \"2,10\"\n[[vf]]";
    assert_eq!(
        cores(&machine(1, 8), text),
        ["5,13", "1,3-4,9,11-12", "2,10", "6,14"]
    );
}

#[test]
fn shared_cores_are_loaded_evenly() {
    let machine = Machine {
        shared: true,
        ..machine(1, 3)
    };
    assert_eq!(cores(&machine, "vfs = 4"), ["1,4", "2,5", "1,4", "2,5"]);
    assert_eq!(cores(&machine, "vfs = 255").len(), 255);
}

#[test]
fn vfs_without_a_quota_share_half_of_what_is_left() {
    let partitions = cut_by(&machine(1, 8), "[[vf]]\nmemory = \"4G\"\n[[vf]]\n[[vf]]").unwrap();
    let quotas: Vec<_> = partitions
        .iter()
        .map(|partition| partition.memory_bytes >> 30)
        .collect();
    assert_eq!(quotas, [4, 1, 1]);
}

#[test]
fn a_split_that_does_not_fit_is_refused_with_the_arithmetic() {
    let cases = [
        (
            "vfs = 5",
            "5 VFs need 5 x 1 = 5 cores, and there are 4 (0-7)",
        ),
        (
            "[[vf]]\ncore_count = 2\n[[vf]]\ncore_count = 3",
            "2 VFs need 2 + 3 = 5 cores, and there are 4",
        ),
        ("[[vf]]\ncore_count = 3", "each must lie in one NUMA node"),
        ("[[vf]]\ncores = \"1-2,5-6\"", "on more than one NUMA node"),
        (
            "[[vf]]\ncores = \"1\"",
            "hyperthreads belong together: ask for 1,5",
        ),
        (
            "[[vf]]\ncores = \"9\"",
            "asks for cores 9, and the device has 0-7",
        ),
        (
            "vfs = 2\n[default]\ncores = \"1,5\"",
            "VF 1 and VF 2 both ask for core 1,5",
        ),
        (
            "vfs = 3\n[default]\nmemory = \"3G\"",
            "3 x 3 GiB = 9 GiB of memory, and there is 8 GiB, which is 1 GiB too little",
        ),
        (
            "[[vf]]\nmemory = 512",
            "VF 1 would have 512 B of memory, and the least is 1 MiB",
        ),
        (
            "[[vf]]\ncore_count = 5",
            "VF 1 asks for 5 cores, and the device has 4 (0-7)",
        ),
        (
            "[[vf]]\ndma_memory = 64",
            "dma_memory 64 B, and the least is 1 MiB",
        ),
        ("[[vf]]\nmax_clients = 0", "max_clients 0"),
        (
            "[[vf]]\nname = \"a\"\n[[vf]]\n[[vf]]\nname = \"a\"",
            "VF 1 and VF 3 are both named \"a\"",
        ),
    ];
    for (text, expected) in cases {
        let message = cut_by(&machine(2, 2), text).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

/// A card with 8 GiB free.
fn gpu(host_bytes: u64) -> Machine {
    let card = Some(CardInfo {
        sms: 132,
        group_sms: 8,
        groups: 15,
        free_bytes: 8 << 30,
    });
    Machine {
        card,
        host_bytes,
        ..machine(1, 16)
    }
}

#[test]
fn the_quotas_of_a_card_are_bounded_by_the_hosts_memory_too() {
    let quota =
        |host_gib: u64, text| cut_by(&gpu(host_gib << 30), text).map(|it| it[0].memory_bytes);
    let stated = "vfs = 3\n[default]\nmemory = \"2G\"";

    assert_eq!(quota(100, "vfs = 2"), Ok(2 << 30));
    assert_eq!(quota(10, "vfs = 2"), Ok(1 << 30));
    assert_eq!(quota(15, stated), Ok(2 << 30));
    assert_eq!(
        quota(10, stated).unwrap_err(),
        "the VFs ask for 3 x 2 GiB = 6 GiB of memory, and there is 4 GiB, which is 2 GiB too little: \
         a GPU's VF may take 2.5 times its quota of the host's memory, of which the daemon may use 10 GiB"
    );
}

#[test]
fn a_card_is_cut_in_whole_groups_of_sms() {
    let gpu = gpu(100 << 30);
    let sms = |text| -> Vec<usize> {
        let partitions = cut_by(&gpu, text).unwrap();
        partitions
            .into_iter()
            .map(|partition| partition.card.unwrap().sms)
            .collect()
    };

    assert_eq!(sms("vfs = 1"), [132]);
    assert_eq!(sms("vfs = 4"), [24; 4]);
    assert_eq!(sms("[[vf]]\nsms = 32\n[[vf]]"), [32, 88]);
    assert_eq!(cores(&gpu, "vfs = 2"), ["1,17", "2,18"]);

    for (machine, text, expected) in [
        (
            &gpu,
            "vfs = 16",
            "16 x 8 = 128 SMs, and the card has 15 groups of 8 = 120",
        ),
        (&gpu, "[[vf]]\nsms = 12", "whole groups of 8"),
        (&machine(1, 2), "[[vf]]\nsms = 8", "only a GPU's VFs have"),
    ] {
        let message = cut_by(machine, text).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
