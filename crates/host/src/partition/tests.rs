use super::machine::Core;
use super::*;
use crate::config::Config;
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
        max_threads: 2 * total,
        host_bytes: 8 << 30,
        cards: BTreeMap::new(),
    }
}

/// The layout that a file gives to a daemon whose VFs are `present`.
fn reload(machine: &Machine, present: &Layout, text: &str) -> Result<Layout, String> {
    let config = Config::parse(text).unwrap();
    let requests = config.requests(config.initial_vfs().try_into().unwrap(), present);
    cut(machine, &requests, present).map_err(|error| error.to_string())
}

fn cut_by(machine: &Machine, text: &str) -> Result<Vec<Partition>, String> {
    reload(machine, &Layout::new(), text).map(|layout| layout.into_values().collect())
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

/// Two cards with 8 GiB free each.
fn gpu(host_bytes: u64) -> Machine {
    let card = CardInfo {
        sms: 132,
        group_sms: 8,
        groups: 15,
        free_bytes: 8 << 30,
    };
    Machine {
        cards: [(0, card), (1, card)].into(),
        host_bytes,
        ..machine(1, 16)
    }
}

fn on_card(text: &str) -> String {
    format!("device = \"cuda:0\"\n{text}")
}

#[test]
fn the_quotas_of_a_card_are_bounded_by_the_hosts_memory_too() {
    let quota = |host_gib: u64, text| {
        cut_by(&gpu(host_gib << 30), &on_card(text)).map(|it| it[0].memory_bytes)
    };
    let stated = "vfs = 3\n[default]\nmemory = \"2G\"";

    assert_eq!(quota(100, "vfs = 2"), Ok(2 << 30));
    assert_eq!(quota(10, "vfs = 2"), Ok(1 << 30));
    assert_eq!(quota(15, stated), Ok(2 << 30));
    assert_eq!(
        quota(10, stated).unwrap_err(),
        "the VFs of cuda:0 ask for 3 x 2 GiB = 6 GiB of memory, and there is 4 GiB, which is 2 GiB too little: \
         a GPU's VF may take 2.5 times its quota of the host's memory, of which the daemon may use 10 GiB"
    );
}

#[test]
fn a_card_is_cut_in_whole_groups_of_sms() {
    let gpu = gpu(100 << 30);
    let sms = |text| -> Vec<usize> {
        let partitions = cut_by(&gpu, &on_card(text)).unwrap();
        partitions
            .into_iter()
            .map(|partition| partition.card.unwrap().sms)
            .collect()
    };

    assert_eq!(sms("vfs = 1"), [132]);
    assert_eq!(sms("vfs = 4"), [24; 4]);
    assert_eq!(sms("[[vf]]\nsms = 32\n[[vf]]"), [32, 88]);
    assert_eq!(cores(&gpu, &on_card("vfs = 2")), ["1,17", "2,18"]);

    for (text, expected) in [
        (
            "vfs = 16",
            "16 x 8 = 128 SMs, and cuda:0 has 15 groups of 8 = 120",
        ),
        ("[[vf]]\nsms = 12", "whole groups of 8"),
        ("[[vf]]\ndevice = \"cpu\"\nsms = 8", "only a GPU's VFs have"),
        ("[[vf]]\nprecision = \"bf16\"", "which cuda:0 lacks"),
        (
            "[[vf]]\ndevice = \"cpu\"\nprecision = \"f16\"",
            "which cpu lacks",
        ),
    ] {
        let message = cut_by(&gpu, &on_card(text)).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

const MIXED: &str = "[default]\nprecision = \"f16\"\n[[vf]]\n[[vf]]\ndevice = \"cuda:0\"\n\
                     [[vf]]\ndevice = \"cuda:1\"\n[[vf]]\ndevice = \"cuda:1\"\nsms = 8\n";

#[test]
fn each_card_is_cut_apart_and_the_cpus_vf_gets_the_cores_that_are_left() {
    let summary = |vf: &Partition| {
        let sms = vf.card.as_ref().map_or(0, |share| share.sms);
        (
            vf.device().to_string(),
            vf.cores.len() / 2,
            sms,
            vf.memory_bytes >> 30,
        )
    };
    let expected = [
        ("cpu", 12, 0, 20),
        ("cuda:0", 1, 132, 4),
        ("cuda:1", 1, 112, 2),
        ("cuda:1", 1, 8, 2),
    ];

    // The host's 340 GiB leave 170 / (1 + 3 x 2.5) for each quota, and a card has less.
    let partitions = cut_by(&gpu(340 << 30), MIXED).unwrap();
    assert_eq!(
        Vec::from_iter(partitions.iter().map(summary)),
        expected.map(|(device, cores, sms, gib)| (device.to_owned(), cores, sms, gib))
    );
}

#[test]
fn a_default_precision_goes_to_the_devices_that_have_it() {
    for (name, expected) in [
        ("f16", ["f32", "f16", "f16", "f16"]),
        ("bf16", ["bf16", "f32", "f32", "f32"]),
    ] {
        let partitions = cut_by(&gpu(340 << 30), &MIXED.replace("f16", name)).unwrap();
        let precisions = partitions.iter().map(|vf| vf.precision().to_string());
        assert_eq!(Vec::from_iter(precisions), expected);
    }
}

#[test]
fn quotas_that_fit_their_devices_must_also_fit_the_host_together() {
    let text = MIXED.replace("[default]", "[default]\nmemory = \"2G\"");
    let message = cut_by(&gpu(16 << 30), &text).unwrap_err();
    assert!(message.contains("all devices may take 17 GiB"), "{message}");
    assert!(cut_by(&gpu(17 << 30), &text).is_ok());
}

fn describe(before: &Layout, after: &Layout) -> Vec<String> {
    Vec::from_iter(differences(before, after).iter().map(Difference::to_string))
}

#[test]
fn a_reload_moves_no_vf_that_it_need_not() {
    let machine = machine(1, 8);
    let table =
        |name, count| format!("[[vf]]\nname = \"{name}\"\ncore_count = {count}\nmemory = \"1G\"\n");
    let before = reload(&machine, &Layout::new(), &(table("a", 1) + &table("b", 2))).unwrap();

    // A fresh cut would give the first cores to the largest VF.
    let text = table("c", 3) + &table("a", 2) + &table("b", 2);
    assert_eq!(
        describe(&before, &reload(&machine, &before, &text).unwrap()),
        [
            "VF 1 (a): cores 3,11 -> 3,7,11,15",
            "VF 3 (c): added, with cores 4-6,12-14, memory 1 GiB"
        ]
    );

    let text = table("d", 1) + &table("b", 2);
    assert_eq!(
        describe(&before, &reload(&machine, &before, &text).unwrap()),
        [
            "VF 1 (a): removed",
            "VF 1 (d): added, with cores 3,11, memory 1 GiB"
        ]
    );
}

#[test]
fn a_change_that_a_tenant_stands_in_the_way_of_is_refused_with_the_figures() {
    let machine = gpu(100 << 30);
    let layout = |table: &str| {
        reload(
            &machine,
            &Layout::new(),
            &on_card(&format!("[[vf]]\n{table}")),
        )
        .unwrap()
    };
    let present = layout("max_clients = 2");
    let holding = Holding {
        clients: 2,
        memory_bytes: 3 << 20,
        dma_bytes: 5 << 20,
        reserved_bytes: 4 << 30,
    };
    let verdict = |table: &str, force| {
        let goal = layout(&format!("max_clients = {table}"));
        check(
            &machine,
            (&present, &goal),
            &[(VfId(1), holding)].into(),
            force,
        )
    };

    for (table, expected) in [
        (
            "1",
            "2 processes attached, which is more than a max_clients of 1",
        ),
        (
            "2\nmemory = \"2M\"",
            "3 MiB (3145728 bytes) of device memory in use, which is more than a quota of 2 MiB",
        ),
        (
            "2\ndma_memory = \"4M\"",
            "5 MiB (5242880 bytes) of its own memory mapped",
        ),
        ("2\nprecision = \"f16\"", "a tenant has VF 1"),
        ("2\ndevice = \"cuda:1\"", "a tenant has VF 1"),
        (
            "2\nmemory = \"1G\"\n[[vf]]\nmemory = \"5G\"",
            "would hold 9 GiB of its 8 GiB",
        ),
    ] {
        let message = verdict(table, false).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
    assert!(verdict("2\nmemory = \"3M\"\nsms = 8", false).is_ok());
    assert!(verdict("1\ndevice = \"cpu\"", true).is_ok());
}
