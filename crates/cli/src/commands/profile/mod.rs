//! `microtome profile`

mod replay;
mod report;
mod text;
mod trace;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use microtome::metrics::Group;
use microtome::{Config, Device};

use self::replay::Replayer;
use self::report::Report;
use super::bench::workload::Workload;
use crate::feed::InputFlags;
use crate::files;
use crate::target::Target;
use crate::terminal::{self, Progress};

/// The group whose times a trace is drawn from.
const TIMED_GROUP: &str = "layers";

#[derive(clap::Args)]
pub struct Profile {
    /// An ONNX file
    model: PathBuf,

    #[command(flatten)]
    feed: InputFlags,

    /// The metric groups to collect [default: all that `metrics list` shows as available]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    groups: Vec<String>,

    /// Rows in each replay
    #[arg(long, value_name = "ROWS", default_value = "1")]
    batch: NonZeroUsize,

    /// Replays in each pass
    #[arg(long, value_name = "N", default_value = "9")]
    runs: NonZeroUsize,

    /// Also write a JSON trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

impl Profile {
    pub fn execute(self) -> Result<()> {
        let (batch, runs) = (self.batch.get(), self.runs.get());
        let device = Device::open(&self.target.options()?)?;
        let (about, metrics) = (device.info()?, device.metrics()?);
        let passes = metrics.plan(&self.groups(metrics.groups()))?;

        device.configure(Config::default())?;
        let mut queue = device.setup_queue_pair(0, 1)?;
        device.start()?;
        let (source, model) = super::load(&device, &self.model)?;
        model.start()?;

        if let Some(path) = &self.trace {
            let sources = self.feed.sources(&self.feed.inputs(model.info())?)?;
            let inputs = sources.iter().map(|source| &source.path);
            files::check_target(path, inputs.chain(source.files()))?;
        }
        let mut workload = Workload::prepare(&model, &self.feed)?;
        let needed = workload.row_bytes().saturating_mul(batch);
        ensure!(
            needed as u64 <= about.memory_bytes,
            "a replay would need {needed} bytes, and the device has {}; lower --batch or --shape",
            about.memory_bytes
        );
        workload.complete(&model, &mut queue, &self.target, source)?;
        if workload.plan().has_lengths() {
            terminal::note(format_args!(
                "data decides which kernels this model runs, so they are not measured one by one"
            ));
        }

        let mut replayer = Replayer::new(&device, &metrics, workload, batch)?;
        let name = self.model.file_name().unwrap_or_default().to_string_lossy();
        let mut report = Report::new(&name, &about.backend, batch, runs);
        let mut progress = Progress::new("profiling");
        for (number, pass) in passes.iter().enumerate() {
            let show = |run| progress.set(number * runs + run, passes.len().saturating_mul(runs));
            report.add_pass(pass, replayer.collect(pass, runs, show)?);
        }
        drop(progress);

        if let Some(path) = &self.trace {
            files::replace(path, |mut file| {
                Ok(file.write_all(trace::draw(&report).to_string().as_bytes())?)
            })?;
        }
        match self.json {
            true => terminal::print_json(&report.to_json()),
            false => terminal::print(|out| text::print(out, &report)),
        }
    }

    /// The names of the groups to collect, in the device's order.
    fn groups<'a>(&'a self, known: &'a [Group]) -> Vec<&'a str> {
        let mut names = Vec::from_iter(self.groups.iter().map(|name| name.trim()));
        if names.is_empty() {
            let available = known.iter().filter(|group| group.unavailable.is_none());
            names.extend(available.map(|group| &*group.name));
        }
        names.extend(self.trace.as_ref().map(|_| TIMED_GROUP));
        names.sort_by_key(|&name| known.iter().position(|group| group.name == name));
        names
    }
}
