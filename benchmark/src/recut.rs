//! The longest pause that a tenant sees while its VF is recut, and while a neighbour is added.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use microtome::operator::VfChange;
use microtome::{DeviceOptions, ElementType};

use crate::bursts::{Bursts, Load};
use crate::daemon::Daemon;
use crate::table::Table;
use crate::values::{check_floats, random_floats};
use crate::{Arguments, machine};

/// A library may choose another algorithm for another number of SMs.
const TOLERANCE: f32 = 1e-3;

/// The longest pause in a recut
#[derive(clap::Args)]
pub struct Recut {
    /// A model of float32 tensors [default: the mid MLP]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,

    /// The rows in each op
    #[arg(long, default_value_t = 1)]
    rows: usize,

    /// `cpu` or `cuda:N`
    #[arg(long, default_value = "cpu")]
    device: String,
}

/// Sends one op after another, and checks that every answer is as the first.
struct Tenant {
    bursts: Bursts,
    expected: Vec<f32>,
}

impl Tenant {
    fn attach(vf: &DeviceOptions, model: &Path, rows: usize) -> Result<Self> {
        let load = Load {
            rows_per_op: rows,
            ops_per_burst: 1,
        };
        let mut bursts = Bursts::open(vf, model, load)?;
        let input = bursts.plan().inputs()[0].clone();
        ensure!(
            input.element_type == ElementType::F32,
            "the model must take float32"
        );
        bursts.write(&random_floats(rows * input.shape.iter().product::<usize>()))?;
        bursts.exchange_and_wait()?;
        let expected = bursts.ops()[0].output(0)?.to_vec();
        Ok(Self { bursts, expected })
    }

    /// The latencies of its ops, in order of time.
    fn run_until(&mut self, is_over: &AtomicBool) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        while latencies.is_empty() || !is_over.load(Relaxed) {
            let sent = Instant::now();
            self.bursts.exchange_and_wait()?;
            latencies.push(sent.elapsed());
            check_floats(self.bursts.ops()[0].output(0)?, &self.expected, TOLERANCE)?;
        }
        Ok(latencies)
    }

    /// A row of the table. The ops go on for `tail` after the command, since plans follow it.
    fn watch(
        &mut self,
        title: &str,
        tail: Duration,
        command: impl FnOnce() -> Result<()>,
    ) -> Result<[String; 4]> {
        let is_over = AtomicBool::new(false);
        let (command_time, latencies) = thread::scope(|scope| {
            let tenant = scope.spawn(|| self.run_until(&is_over));
            let start = Instant::now();
            let command_time = command().map(|()| start.elapsed());
            thread::sleep(tail);
            is_over.store(true, Relaxed);
            (command_time, tenant.join().expect("the tenant panicked"))
        });

        let (command_time, mut latencies) = (command_time?, latencies?);
        let longest = latencies.iter().copied().max().unwrap_or_default();
        let mut last = latencies.split_off(latencies.len().saturating_sub(100));
        last.sort();
        Ok([
            title.to_owned(),
            format!("{:.1}", command_time.as_secs_f64() * 1e3),
            format!("{:.2}", longest.as_secs_f64() * 1e3),
            format!("{:.0}", last[last.len() / 2].as_secs_f64() * 1e6),
        ])
    }
}

impl Recut {
    pub fn measure(&self, arguments: &Arguments) -> Result<()> {
        let cores = machine::allowed_cores()?;
        let [.., second, first] = cores[..] else {
            anyhow::bail!("this needs two cores, and the process may use only one");
        };
        let (device, on_cores) = (&self.device, self.device == "cpu");
        let sms = if on_cores { "" } else { "sms = 16" };
        let table = |core| {
            format!("[[vf]]\ndevice = {device:?}\ncores = [{core}]\nmemory = \"2GiB\"\n{sms}\n")
        };
        let file = format!("share_cores = true\ncores = {cores:?}\n{}", table(first));
        let daemon = Daemon::with_config(&arguments.program, &file)?;

        // On a machine of two cores, the tenant has to share one with its VF at times.
        machine::confine(&cores[..cores.len().saturating_sub(2).max(1)])?;
        let model = (self.model.clone()).unwrap_or(arguments.models.join("mid_mlp.onnx"));
        let mut tenant = Tenant::attach(&daemon.vf(), &model, self.rows)?;
        let (mut operator, tail) = (daemon.operator()?, arguments.duration() / 8);

        let same = VfChange::default;
        let mut changes = match on_cores {
            true => vec![
                ("1 core to 2", same().cores([first, second])),
                ("2 cores to 1", same().cores([first])),
            ],
            false => vec![
                ("16 SMs to 64", same().sms(64)),
                ("64 SMs to 8", same().sms(8)),
                ("8 SMs to 16", same().sms(16)),
            ],
        };
        changes.extend([
            ("to another core", same().cores([second])),
            ("back to its core", same().cores([first])),
            ("quota 2 GiB to 4", same().memory(4 << 30)),
            ("quota 4 GiB to 2", same().memory(2 << 30)),
        ]);

        let mut results = Table::new(&[
            "change",
            "command, ms",
            "longest op, ms",
            "median op afterwards, µs",
        ]);
        results.push(tenant.watch("none", tail, || Ok(()))?);
        for (title, change) in changes {
            let recut = || Ok(operator.change_vf(1, &change).map(drop)?);
            results.push(tenant.watch(title, tail, recut)?);
        }
        for (title, file) in [
            ("a reload adds a neighbour", file.clone() + &table(second)),
            ("a reload removes it", file),
        ] {
            results.push(tenant.watch(title, tail, || daemon.reload(&file))?);
        }
        arguments.show(&results);
        Ok(())
    }
}
