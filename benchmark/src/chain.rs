//! A chain of small models on a VF: replayed as one graph, against running them one by one.

use std::hint::{black_box, spin_loop};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use microtome::{
    Command, CommandList, Config, Device, DeviceOptions, Memory, ModelSource, Op, OpPool, Plan,
    QueuePair,
};

use crate::race::Track;
use crate::table::Table;
use crate::timing::interleave;
use crate::values::{FLOAT_TOLERANCE, Values, check_floats, random_floats};

const LINKS: usize = 16;
const COLUMNS: usize = 32;
const INPUT_ROWS: usize = 512;

type Row = [f32; COLUMNS];

pub fn measure(track: &Track, vf: &DeviceOptions) -> Result<Table> {
    let path = |link| track.models.join(format!("chain_{link}.onnx"));
    let paths: Vec<_> = (0..LINKS).map(path).collect();
    let mut inline = Ops::open(&DeviceOptions::embedded().inline(true), &paths)?;
    let mut queued = Ops::open(vf, &paths)?;
    let listed = Commands::new(&queued.device, &queued.plans)?;

    let inputs = random_floats(INPUT_ROWS * COLUMNS);
    let (rows, _) = inputs.as_chunks::<COLUMNS>();
    let session = |(path, plan): (&PathBuf, &Plan)| track.runtime.session(path, plan, 1);
    let sessions = paths.iter().zip(&inline.plans).map(session);
    let mut sessions = sessions.collect::<Result<Vec<_>>>()?;
    for row in rows {
        let mut expected = row.to_vec();
        for session in &mut sessions {
            session.run(&expected)?;
            let Some(Values::Floats(output)) = session.outputs().next() else {
                bail!("a model of the chain gives no floats");
            };
            expected.clone_from(output);
        }
        for answer in [
            listed.replay(row)?,
            listed.one_by_one(row)?,
            queued.one_by_one(row)?,
            inline.one_by_one(row)?,
        ] {
            check_floats(&answer, &expected, FLOAT_TOLERANCE)
                .context("the chain's output is not ONNX Runtime's")?;
        }
    }

    let next_row = || {
        let mut rows = rows.iter().cycle();
        move || rows.next().expect("there are rows")
    };
    let [mut first, mut second, mut third, mut fourth] = [(); 4].map(|()| next_row());
    let consume = |row: Row| _ = black_box(row);
    let seconds = interleave(
        [
            &mut || listed.replay(first()).map(consume),
            &mut || listed.one_by_one(second()).map(consume),
            &mut || queued.one_by_one(third()).map(consume),
            &mut || inline.one_by_one(fourth()).map(consume),
        ],
        2 * track.duration,
    )?;

    let [replay, others @ ..] = seconds.map(|seconds| seconds * 1e6);
    let mut table = Table::new(&["chain of 16 models", "µs", "replay / this"]);
    table.push([
        "replayed on a VF".into(),
        format!("{replay:.2}"),
        String::new(),
    ]);
    let ways = [
        "one by one on the VF, through a list",
        "one by one on the VF, through a queue pair",
        "one by one inline",
    ];
    for (title, time) in ways.into_iter().zip(others) {
        let ratio = replay / time;
        table.push([title.into(), format!("{time:.2}"), format!("{ratio:.2}")]);
    }
    Ok(table)
}

/// The chain as ops of a queue pair. The caller carries each output to the next input.
struct Ops {
    /// For each link, a burst of one op.
    bursts: Vec<Vec<Op>>,
    queue: QueuePair,
    plans: Vec<Plan>,
    device: Device,
}

impl Ops {
    fn open(options: &DeviceOptions, paths: &[PathBuf]) -> Result<Self> {
        let device = Device::open(options)?;
        device.configure(Config::default())?;
        let queue = device.setup_queue_pair(0, 64)?;
        device.start()?;

        let (mut bursts, mut plans) = (Vec::new(), Vec::new());
        for path in paths {
            let model = device.load(&ModelSource::from_file(path)?)?;
            model.start()?;
            let plan = model.prepare_one_row()?;
            bursts.push(Vec::from_iter(OpPool::new(&plan, 1, 1, || ())?.take()));
            plans.push(plan);
        }
        Ok(Self {
            bursts,
            queue,
            plans,
            device,
        })
    }

    fn one_by_one(&mut self, row: &Row) -> Result<Row> {
        let mut row = *row;
        for burst in &mut self.bursts {
            burst[0].input_mut(0)?.copy_from_slice(&row);
            self.queue.enqueue_burst(burst)?;
            while self.queue.dequeue_burst(burst, 1)? == 0 {
                spin_loop();
            }
            burst[0].result()?;
            row.copy_from_slice(burst[0].output(0)?);
        }
        Ok(row)
    }
}

/// The chain as commands of a list. The values between the links stay in device memory.
struct Commands {
    list: CommandList,
    launches: Vec<Command>,
    replay: Command,
    input: Memory,
    output: Memory,
}

impl Commands {
    fn new(device: &Device, plans: &[Plan]) -> Result<Self> {
        let bytes = size_of::<Row>();
        let (input, output) = (device.allocate_host(bytes)?, device.allocate_host(bytes)?);
        let inner = device.allocate_device(bytes)?;
        let launch = |(link, plan)| {
            let from = if link == 0 { &input } else { &inner }.clone();
            let to = if link == LINKS - 1 { &output } else { &inner }.clone();
            Command::launch(plan, 1, &[from], &[to])
        };
        let launches = plans.iter().enumerate().map(launch);
        let launches = launches.collect::<Result<Vec<_>, _>>()?;

        let list = device.create_list()?;
        list.begin_capture(&device.create_graph()?)?;
        list.append_all(&launches, &[], None)?;
        Ok(Self {
            replay: Command::replay(&list.end_capture()?.instantiate()?),
            list,
            launches,
            input,
            output,
        })
    }

    fn replay(&self, row: &Row) -> Result<Row> {
        self.run(std::slice::from_ref(&self.replay), row)
    }

    fn one_by_one(&self, row: &Row) -> Result<Row> {
        self.run(&self.launches, row)
    }

    fn run(&self, commands: &[Command], row: &Row) -> Result<Row> {
        self.input.write(row)?;
        for command in commands {
            self.list.append(command, &[], None)?;
            self.list.synchronize(None)?;
        }
        let mut output = Row::default();
        self.output.read_into(&mut output)?;
        Ok(output)
    }
}
