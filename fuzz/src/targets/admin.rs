//! A tenant's admin commands to an engine, and an operator's to a daemon.

use std::io::Write;
use std::sync::{LazyLock, Mutex};

use microtome_abi::admin::*;
use microtome_abi::list::{DEVICE_SPACE, Instruction, Operation};
use microtome_abi::{metrics, operator};
use microtome_conformance::models;
use microtome_cpu::CpuBackend;
use prost::Message;
use zerocopy::IntoBytes;

use crate::daemon;
use crate::tenant::{DATA, Neighbour, Tenant, encode, names_rings, segment};

const MAX_REQUESTS: usize = 32;

#[derive(Message)]
struct Script {
    /// What the tenant's memory holds, from [`DATA`] on.
    #[prost(bytes = "vec", tag = "1")]
    memory: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    of_tenant: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    of_operator: Vec<Vec<u8>>,
}

pub fn run(input: &[u8]) -> bool {
    match Script::decode(input) {
        Ok(script) if !names_rings(input) => run_tenant(&script) & run_operator(&script),
        _ => false,
    }
}

fn run_tenant(script: &Script) -> bool {
    static NEIGHBOUR: LazyLock<Mutex<Neighbour>> =
        LazyLock::new(|| Neighbour::new(CpuBackend::new()).into());

    if script.of_tenant.is_empty() {
        return true;
    }
    let mut neighbour = NEIGHBOUR.lock().unwrap();
    let mut tenant = Tenant::attach(&neighbour.engine);
    tenant.write(DATA, &script.memory);

    let mut is_accepted = true;
    for request in script.of_tenant.iter().take(MAX_REQUESTS) {
        is_accepted &= !matches!(tenant.send(request), Reply::Failure(_));
    }
    tenant.leave();
    neighbour.check();
    is_accepted
}

fn run_operator(script: &Script) -> bool {
    if script.of_operator.is_empty() {
        return true;
    }
    let (mut socket, mut is_accepted) = (daemon::connect(), true);
    // Starting a worker is slow, so the VF is made anew only after a script that may have recut it.
    let restore = [0, 1].map(set_count).map(to_daemon);
    let restore = match script.of_operator.iter().any(|request| recuts(request)) {
        true => &restore[..],
        false => &[],
    };
    let requests = script.of_operator.iter().take(MAX_REQUESTS);
    for request in requests.chain(restore) {
        let length = u32::try_from(request.len()).unwrap().to_le_bytes();
        socket.write_all(&[&length, &request[..]].concat()).unwrap();

        match operator::receive::<operator::Response>(&socket) {
            Ok(response) => {
                let failure = response.failure.map(|failure| (failure.kind(), failure));
                assert!(
                    !matches!(failure, Some((FailureKind::Internal, _))),
                    "{failure:?}"
                );
                is_accepted &= failure.is_none();
            }
            Err(error) => {
                let is_corrupt = operator::Request::decode(&request[..]).is_err();
                assert!(is_corrupt, "a sound request had no answer: {error}");
                (socket, is_accepted) = (daemon::connect(), false);
            }
        }
    }
    is_accepted
}

fn recuts(request: &[u8]) -> bool {
    let request = operator::Request::decode(request).unwrap_or_default();
    matches!(
        request.command,
        Some(operator::Command::SetCount(_) | operator::Command::Change(_))
    )
}

fn to_daemon(command: operator::Command) -> Vec<u8> {
    let command = Some(command);
    operator::Request { command }.encode_to_vec()
}

fn set_count(count: u64) -> operator::Command {
    operator::Command::SetCount(operator::SetCount { count, force: true })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scripts = tenant_seeds().into_iter().chain(operator_seeds());
    scripts.map(|script| script.encode_to_vec()).collect()
}

fn tenant_seeds() -> Vec<Script> {
    use Command::*;
    use microtome_abi::admin as fields;

    // A graph of two commands and an edge comes first in memory, and then two models.
    let fill = Operation::Fill {
        pattern: [1; 16],
        to: segment(DEVICE_SPACE.0, 64),
    };
    let signal = None;
    let graph =
        [fill, Operation::Barrier].map(|operation| Instruction { operation, signal }.encode());
    let file = models::affine(1.0);
    let staged = models::above(0.0);
    let memory = [graph.as_bytes(), [0_u32, 1].as_bytes(), &file, &staged].concat();
    let payload = |offset: u64, length: usize| Payload {
        address: DATA + offset,
        length: length as u64,
    };

    let (model, plan, depth) = (1, 2, 4);
    let configure = || {
        Configure(fields::Configure {
            queue_pairs: 2,
            models: 2,
        })
    };
    let load = || {
        LoadModel(fields::LoadModel {
            file: payload(136, file.len()),
            quantized_io: false,
            label: "label".to_owned(),
            path: "/a/label.onnx".to_owned(),
        })
    };
    let prepare = || {
        let inputs = vec![Shape::from(&[1, 4][..])];
        PreparePlan(fields::PreparePlan {
            model,
            inputs,
            ..Default::default()
        })
    };
    let stats = |model, names: &[&str]| SelectStats {
        model,
        names: names.iter().map(ToString::to_string).collect(),
    };
    let measure = |command| {
        let command = Some(command);
        Metrics(metrics::Request { command })
    };

    let scripts = [
        vec![Identify(()), Dump(()), ReadStats(stats(0, &[]))],
        vec![Selftest(())],
        vec![
            configure(),
            CreateQueue(fields::CreateQueue {
                queue: 1,
                address: 2 * DATA,
                depth,
                inline: false,
            }),
            CreateList(fields::CreateList {
                address: 3 * DATA,
                depth,
            }),
            Start(()),
            Stop(()),
            DeleteQueue(1),
            DeleteQueue(63),
        ],
        vec![
            configure(),
            load(),
            prepare(),
            Start(()),
            StartModel(model),
            ListKernels(fields::ListKernels {
                model,
                plan,
                first: 0,
            }),
            ReadStats(stats(model, &["rows"])),
            ResetStats(stats(model, &[])),
            StopModel(model),
            UpdateParameters(fields::UpdateParameters {
                model,
                parameters: payload(0, 60),
            }),
            Dump(()),
            ReleasePlan(fields::ReleasePlan { model, plan }),
            UnloadModel(model),
        ],
        vec![
            configure(),
            Stage(fields::Stage {
                total: file.len() as u64,
                offset: 0,
                piece: payload(136, 20),
            }),
            LoadModel(fields::LoadModel {
                file: payload(156, file.len() - 20),
                ..Default::default()
            }),
        ],
        vec![
            configure(),
            LoadModel(fields::LoadModel {
                file: payload(136 + file.len() as u64, staged.len()),
                ..Default::default()
            }),
            CheckBatch(model),
            ShareModel(fields::ShareModel {
                digest: vec![7; 16],
                ..Default::default()
            }),
            PreparePlan(fields::PreparePlan {
                model,
                inputs: vec![Shape::from(&[6][..])],
                capacities: vec![4, 4, 0],
                is_unpadded: true,
                skipped_outputs: vec![1],
                resident_inputs: vec![0],
                resident_outputs: vec![0, 2],
                switches: Vec::new(),
            }),
            ListKernels(fields::ListKernels {
                model,
                plan,
                first: 0,
            }),
            UpdateParameters(fields::UpdateParameters {
                model,
                parameters: payload(0, 4),
            }),
        ],
        vec![
            configure(),
            load(),
            ExplainFailure(fields::ExplainFailure { model, number: 0 }),
        ],
        vec![
            WriteTensor(fields::WriteTensor {
                id: 1,
                element_type: 1,
                shape: Shape::from(&[2, 4][..]),
                elements: payload(0, 32),
            }),
            ReadTensor(fields::ReadTensor {
                id: 1,
                offset: 4,
                target: payload(64, 16),
            }),
            ReleaseTensors(fields::ReleaseTensors { ids: vec![1, 2] }),
        ],
        vec![
            Allocate(64),
            Instantiate(fields::Instantiate {
                commands: payload(0, 128),
                edges: payload(128, 8),
            }),
            ReleaseGraph(1),
            Free(DEVICE_SPACE.0),
        ],
        vec![
            measure(metrics::Command::List(())),
            measure(metrics::Command::Activate(metrics::Names {
                groups: vec!["queue".to_owned(), "os".to_owned()],
            })),
            measure(metrics::Command::CreateQuery("queue".to_owned())),
            measure(metrics::Command::ReadQuery(metrics::ReadQuery {
                query: 1,
                first: 0,
            })),
            measure(metrics::Command::ResetQuery(1)),
            measure(metrics::Command::DeleteQuery(1)),
            measure(metrics::Command::Sample("queue".to_owned())),
        ],
    ];
    let script = |commands: Vec<Command>| Script {
        memory: memory.clone(),
        of_tenant: commands.into_iter().map(encode).collect(),
        of_operator: Vec::new(),
    };
    scripts.map(script).into()
}

fn operator_seeds() -> [Script; 3] {
    use operator::Command::*;

    let (id, gauge) = (1, 1);
    let scripts = [
        vec![List(()), Describe(()), PciDump(()), Watch(())],
        vec![
            SetLabels(operator::SetLabels {
                id,
                labels: [("team".to_owned(), "search".to_owned())].into(),
            }),
            SetTelemetry(operator::SetTelemetry {
                id,
                gauge,
                enabled: Some(true),
                interval_ns: Some(1000),
            }),
            TakeSample(operator::TakeSample { id, gauge }),
            Watch(()),
        ],
        vec![
            set_count(0),
            set_count(2),
            Change(operator::Change {
                id,
                core_count: Some(1),
                memory_bytes: Some(32 << 20),
                max_clients: Some(2),
                ..Default::default()
            }),
            Reset(2),
        ],
    ];
    scripts.map(|commands| Script {
        of_operator: commands.into_iter().map(to_daemon).collect(),
        ..Script::default()
    })
}
