//! Each row of `docs/limits.md`, tried on the product with the number that the table gives.

mod devices;
mod graphs;
mod messages;
mod models;
mod trial;

#[allow(dead_code)]
#[path = "../serve/support.rs"]
mod support;

macro_rules! limits {
    ($($area:ident { $($check:ident: $row:literal,)* })*) => {
        $($(
            #[test]
            fn $check() {
                trial::run(stringify!($check), $row, $area::$check);
            }
        )*)*

        #[test]
        fn every_row_is_tried() {
            let mut stated = Vec::from_iter(trial::table().map(|(row, _)| row));
            let mut tried = [$($($row),*),*];
            stated.sort_unstable();
            tried.sort_unstable();
            assert_eq!(stated, tried);
        }
    };
}

limits! {
    models {
        model_bytes: "bytes, with its weights",
        nodes: "nodes",
        nesting: "subgraphs and function calls within each other",
        turns: "turns of a loop",
        ports: "inputs, and outputs",
        folding: "steps to unroll it and fold its constants",
        plans: "plans",
        axes: "axes",
        elements: "elements",
        elements_on_a_gpu: "elements on a GPU",
        stride: "stride, dilation, window pad or pool kernel",
        list_entries: "entries in a list of axes, sizes or the like",
        sampling_ratio: "`sampling_ratio` of `RoiAlign`",
    }
    devices {
        loaded_models: "models",
        queues: "queue pairs and lists together",
        depth: "ops in a queue",
        segments: "segments of an op's inputs, and of its outputs",
        allocations: "allocations of device memory",
        mappings: "ranges mapped for DMA",
        mapped_files: "files mapped on a VF",
        vfs: "VFs",
        clients: "clients of one VF",
        labels: "labels of one VF",
        label_bytes: "bytes of a label's name or value",
    }
    graphs {
        executables: "executable graphs",
        waits: "events that it waits for",
        operands: "inputs of a launch, and outputs",
        queries: "open metric queries",
        commands: "commands",
        dependencies: "dependencies",
        external_counters: "waits for and signals of external counters",
    }
    messages {
        admin_bytes: "bytes of an admin command or its answer",
        operator_bytes: "bytes of an operator's request or its answer",
        vfio_user_bytes: "bytes of a vfio-user body",
        input_bytes: "bytes, and those that an archive unpacks to",
    }
}
