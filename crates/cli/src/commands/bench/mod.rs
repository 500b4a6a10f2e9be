//! `microtome bench`

mod timing;
mod trial;
pub(super) mod workload;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use microtome::{Config, Device, OpPool};
use serde::Serialize;

use crate::feed::InputFlags;
use crate::target::Target;
use crate::terminal::{self, Escaped, counted};
use timing::Load;
use workload::Workload;

const MAX_WARM_UP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Bench {
    /// An ONNX file
    model: PathBuf,

    #[command(flatten)]
    feed: InputFlags,

    /// Rows in each op
    #[arg(long, value_name = "ROWS_PER_OP", default_value = "1")]
    batch: NonZeroUsize,

    /// Ops enqueued at once
    #[arg(long, value_name = "OPS", default_value = "1")]
    burst: NonZeroUsize,

    /// How long to measure
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report {
    batch: usize,
    burst: usize,
    ops: u64,
    seconds: f64,
    p50_us: f64,
    p99_us: f64,
    rows_per_s: f64,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (batch, burst) = (self.batch.get(), self.burst.get());

        let device = Device::open(&self.target.options()?)?;
        let about = device.info()?;
        ensure!(
            burst <= about.max_queue_depth,
            "--burst is {burst}, and a queue pair holds at most {} ops",
            about.max_queue_depth
        );

        device.configure(Config::default())?;
        let mut queue = device.setup_queue_pair(0, burst)?;
        device.start()?;
        let (source, model) = super::load(&device, &self.model)?;
        model.start()?;

        let mut workload = Workload::prepare(&model, &self.feed)?;
        let needed = workload
            .row_bytes()
            .saturating_mul(batch)
            .saturating_mul(burst);
        ensure!(
            needed as u64 <= about.memory_bytes,
            "the ops would need {needed} bytes, and the device has {}; \
             lower --batch, --burst or --shape",
            about.memory_bytes
        );

        workload.complete(&model, &mut queue, &self.target, source)?;
        let pool = OpPool::new(workload.plan(), burst, batch, || ())?;

        let mut load = Load {
            queue,
            ops: std::iter::from_fn(|| pool.take()).collect(),
            workload,
        };

        load.measure((self.seconds / 10).min(MAX_WARM_UP))?;
        let measured = load.measure(self.seconds)?;

        let (ops, seconds) = (measured.latencies.len(), measured.elapsed.as_secs_f64());
        let microseconds = |quantile| measured.latencies.value_at_quantile(quantile) as f64 / 1e3;
        let report = Report {
            batch,
            burst,
            ops,
            seconds,
            p50_us: microseconds(0.5),
            p99_us: microseconds(0.99),
            rows_per_s: ops as f64 * batch as f64 / seconds,
        };

        if self.json {
            terminal::print_json(&report)
        } else {
            terminal::print(|out| report.print(out, &about.backend, &load.workload))
        }
    }
}

impl Report {
    fn print(&self, out: &mut dyn Write, backend: &str, workload: &Workload) -> io::Result<()> {
        writeln!(out, "device      {}", Escaped(backend))?;

        for input in workload.plan().inputs() {
            let name = Escaped(&input.name);
            writeln!(
                out,
                "row         {name}: {} {:?}",
                input.element_type, input.shape
            )?;
        }

        let (rows, burst) = (counted(self.batch, "row"), self.burst);
        writeln!(
            out,
            "ops         {} in {:.2} s, {rows} each, in bursts of {burst}",
            self.ops, self.seconds
        )?;
        writeln!(
            out,
            "latency     p50 {:.2} µs, p99 {:.2} µs",
            self.p50_us, self.p99_us
        )?;
        writeln!(out, "throughput  {:.1} rows/s", self.rows_per_s)
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .context("write a number of seconds above zero, such as 0.5")
}
