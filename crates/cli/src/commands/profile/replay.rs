//! Runs the workload as a graph, inside the queries of one pass.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use microtome::metrics::{Group, Metrics, Query, Record};
use microtome::{Command, CommandList, Device, Memory, Op, OpPool, RowTensor};

use crate::commands::bench::workload::Workload;

/// A replay shorter than this would mostly measure a thread that has just woken.
const SHORT_REPLAY: Duration = Duration::from_millis(2);

/// One replay of a pass.
pub struct Run {
    /// The time from appending the replay until the caller saw it end.
    pub duration: Duration,
    /// The records of each group of the pass.
    pub records: Vec<Vec<Record>>,
}

pub struct Replayer<'a> {
    device: &'a Device,
    metrics: &'a Metrics,
    list: CommandList,
    launch: Command,
    workload: Workload,
    /// Where the workload puts its rows, from where they go to `inputs`.
    op: Op,
    inputs: Vec<Memory>,
}

impl<'a> Replayer<'a> {
    pub fn new(
        device: &'a Device,
        metrics: &'a Metrics,
        workload: Workload,
        rows: usize,
    ) -> Result<Self> {
        let plan = workload.plan();
        let allocate = |tensors: &[RowTensor]| -> microtome::Result<Vec<Memory>> {
            let sizes = tensors.iter().map(|tensor| (tensor.bytes * rows).max(1));
            sizes.map(|bytes| device.allocate_host(bytes)).collect()
        };
        let inputs = allocate(plan.inputs())?;

        Ok(Self {
            device,
            metrics,
            list: device.create_list()?,
            launch: Command::launch(plan, rows, &inputs, &allocate(plan.outputs())?)?,
            op: (OpPool::new(plan, 1, rows, || ())?.take()).expect("the pool has an op"),
            inputs,
            workload,
        })
    }

    /// Replays one pass `runs` times, each on the next rows, and tells `progress` how many are done.
    pub fn collect(
        &mut self,
        pass: &[&Group],
        runs: usize,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Run>> {
        let names = Vec::from_iter(pass.iter().map(|group| &*group.name));
        self.metrics.activate(&names)?;
        let queries = names.iter().map(|name| self.metrics.query(name));
        let queries = queries.collect::<Result<Vec<_>, _>>()?;
        let replay = self.capture(&queries)?;

        self.next_rows()?;
        self.time(&replay, 1)?;
        let repeats = if self.time(&replay, 1)? < SHORT_REPLAY {
            2
        } else {
            1
        };

        let mut collected = Vec::new();
        for run in 1..=runs {
            // A query keeps only its last replay, so an earlier one just warms up.
            let duration = self.time(&replay, repeats)?;
            let read = |query: &Query| query.read()?.context("a query did not end");
            let records = queries.iter().map(read).collect::<Result<_>>()?;
            collected.push(Run { duration, records });

            self.next_rows()?;
            progress(run);
        }
        Ok(collected)
    }

    /// Captures the launch inside nested queries. The groups that measure time come first in
    /// `queries` and are nested innermost, so that they do not time the others' system calls.
    fn capture(&self, queries: &[Query]) -> Result<Command> {
        let begins = queries.iter().rev().map(Command::begin_query);
        let ends = queries.iter().map(Command::end_query);

        self.list.begin_capture(&self.device.create_graph()?)?;
        for command in begins.chain([self.launch.clone()]).chain(ends) {
            self.list.append(&command, &[], None)?;
        }
        Ok(Command::replay(&self.list.end_capture()?.instantiate()?))
    }

    fn next_rows(&mut self) -> Result<()> {
        self.workload.fill(&mut self.op)?;
        for (index, memory) in self.inputs.iter().enumerate() {
            memory.write(self.op.input_bytes_mut(index)?)?;
        }
        Ok(())
    }

    fn time(&self, replay: &Command, repeats: usize) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..repeats {
            self.list.append(replay, &[], None)?;
        }
        self.list.synchronize(None).context("a replay failed")?;
        Ok(start.elapsed())
    }
}
