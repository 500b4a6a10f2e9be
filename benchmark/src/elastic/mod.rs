//! What lending gains and what it costs the owner, and what sharing a core costs.

mod tenant;

use std::iter::{repeat, repeat_n};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::tenant::{BUSY, Pace, Record, Tenant};
use crate::bursts::Load;
use crate::daemon::Daemon;
use crate::table::Table;
use crate::{Arguments, machine, models};

const ONE_ROW: Load = Load {
    rows_per_op: 1,
    ops_per_burst: 1,
};

/// Long enough for an owner's share to be lent, and short enough for many samples.
const OWNERS_PAUSE: Duration = Duration::from_millis(2);
/// A p99 is noisy, so each is the median of several, with the two sides in turn.
const ROUNDS: u32 = 3;

const TENANTS: usize = 10;
/// How many of the ten send op after op at any time. They change five times in a run.
const HOT_TENANTS: usize = 2;
/// The others pause for this many times the length of an op.
const COLD_PAUSE: u32 = 20;

/// Elastic VFs against fixed ones
#[derive(clap::Args)]
pub struct Elastic {
    /// The model of the busy tenants [default: the mid MLP]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,

    /// The rows in each of their ops
    #[arg(long, default_value_t = 64)]
    rows: usize,

    /// Their ops in flight
    #[arg(long, default_value_t = 1)]
    burst: usize,

    /// `cpu` or `cuda:N`
    #[arg(long, default_value = "cpu")]
    device: String,

    /// How exactly a GPU computes
    #[arg(long, default_value = "f16")]
    precision: String,

    /// The tables to measure [default: all]
    #[arg(long, value_delimiter = ',', value_parser = ["rate", "owner", "shared", "skew"])]
    only: Vec<String>,
}

struct Setup<'a> {
    program: &'a Path,
    device: &'a str,
    precision: &'a str,
    vf_cores: Vec<usize>,
    tenant_cores: Vec<usize>,
    heavy: (PathBuf, Load),
    light: PathBuf,
    duration: Duration,
}

impl Elastic {
    pub fn measure(&self, arguments: &Arguments) -> Result<()> {
        let cores = machine::allowed_cores()?;
        ensure!(
            cores.len() > 1,
            "this needs two cores, and the process may use only one"
        );
        // A small machine has no core to spare for the tenants.
        let (tenant_cores, vf_cores) = match cores.split_at(cores.len() / 4) {
            ([], all) => (all, all),
            apart => apart,
        };
        let model = self.model.clone();
        let load = Load {
            rows_per_op: self.rows,
            ops_per_burst: self.burst,
        };
        let setup = Setup {
            program: &arguments.program,
            device: &self.device,
            precision: &self.precision,
            vf_cores: vf_cores.to_vec(),
            tenant_cores: tenant_cores.to_vec(),
            heavy: (model.unwrap_or(arguments.models.join("mid_mlp.onnx")), load),
            light: models::TINY_MLP.path(&arguments.models),
            duration: arguments.duration(),
        };

        let wants = |name: &str| self.only.is_empty() || self.only.iter().any(|it| it == name);
        if wants("rate") {
            arguments.show(&setup.rates()?);
        }
        if wants("owner") {
            arguments.show(&setup.owners_latency()?);
        }
        if wants("shared") && setup.is_on_cores() {
            arguments.show(&setup.shared_core()?);
        }
        if wants("skew") {
            arguments.show(&setup.skewed_load()?);
        }
        Ok(())
    }
}

fn microseconds(time: Duration) -> String {
    format!("{:.0}", time.as_secs_f64() * 1e6)
}

impl Setup<'_> {
    fn is_on_cores(&self) -> bool {
        self.device == "cpu"
    }

    /// How many VFs the device is cut into, where a table does not say.
    fn few(&self) -> usize {
        self.vf_cores.len().min(4)
    }

    fn serve_on(&self, cores: &[usize], vfs: usize, elastic: bool) -> Result<Daemon> {
        let mut config = format!("device = {:?}\ncores = {cores:?}\n", self.device);
        config += &format!("share_cores = true\n[default]\nelastic = {elastic}\n");
        if !self.is_on_cores() {
            config += &format!("precision = {:?}\n", self.precision);
        }
        config += &"[[vf]]\nmax_clients = 64\n".repeat(vfs);
        Daemon::with_config(self.program, &config)
    }

    /// A busy tenant on each of these VFs. They load side by side.
    fn attach_heavy(
        &self,
        daemon: &Daemon,
        ids: impl Iterator<Item = usize>,
    ) -> Result<Vec<Tenant>> {
        thread::scope(|scope| {
            let threads = Vec::from_iter(ids.map(|id| scope.spawn(move || self.heavy(daemon, id))));
            threads.into_iter().map(tenant::join).collect()
        })
    }

    fn serve(&self, vfs: usize, elastic: bool) -> Result<Daemon> {
        self.serve_on(&self.vf_cores, vfs, elastic)
    }

    fn heavy(&self, daemon: &Daemon, id: usize) -> Result<Tenant> {
        Tenant::attach(&daemon.vf_number(id), &self.heavy.0, self.heavy.1)
    }

    fn light(&self, daemon: &Daemon, id: usize) -> Result<Tenant> {
        Tenant::attach(&daemon.vf_number(id), &self.light, ONE_ROW)
    }

    fn run<'a>(
        &self,
        tenants: impl IntoIterator<Item = (&'a mut Tenant, Pace<'a>)>,
    ) -> Result<Vec<Record>> {
        tenant::run(tenants, &self.tenant_cores, self.duration)
    }

    /// One busy VF, whose neighbours have tenants that do nothing.
    fn rates(&self) -> Result<Table> {
        let headings = [
            "busy VF, bursts/s",
            "fixed",
            "elastic",
            "whole device",
            "elastic / whole",
        ];
        let mut table = Table::new(&headings);
        let many = self.is_on_cores().then_some(self.vf_cores.len());
        for clients in [1].into_iter().chain(many) {
            let rate = |vfs: usize, elastic| {
                let daemon = self.serve(vfs, elastic)?;
                let _idle: Vec<_> = (2..=vfs)
                    .map(|id| self.light(&daemon, id))
                    .collect::<Result<_>>()?;
                let mut busy = self.attach_heavy(&daemon, repeat_n(1, clients))?;
                let records = self.run(busy.iter_mut().zip(repeat(BUSY)))?;
                anyhow::Ok(records.iter().map(|it| it.rate).sum::<f64>())
            };
            let [fixed, elastic, whole] = [
                rate(self.few(), false)?,
                rate(self.few(), true)?,
                rate(1, false)?,
            ];
            table.push([
                format!("queue pairs: {clients}"),
                format!("{fixed:.1}"),
                format!("{elastic:.1}"),
                format!("{whole:.1}"),
                format!("{:.2}", elastic / whole),
            ]);
        }
        Ok(table)
    }

    fn owners_latency(&self) -> Result<Table> {
        let headings = [
            "owner's p99, µs",
            "no borrower",
            "lent",
            "lent / no borrower",
            "cores or SMs borrowed",
        ];
        let mut table = Table::new(&headings);
        let daemon = self.serve(self.few(), true)?;
        let (mut borrower, mut operator) = (self.heavy(&daemon, 1)?, daemon.operator()?);
        let pace: Pace = &|_| OWNERS_PAUSE;

        for (title, model) in [
            ("tiny MLP", &self.light),
            ("one row of the busy model", &self.heavy.0),
        ] {
            let mut owner = Tenant::attach(&daemon.vf_number(2), model, ONE_ROW)?;
            let before = operator.vfs()?[0].borrowed_ns;
            let mut p99s = [Vec::new(), Vec::new()];
            for _ in 0..ROUNDS {
                p99s[0].push(self.run([(&mut owner, pace)])?[0].latency(99));
                p99s[1].push(self.run([(&mut owner, pace), (&mut borrower, BUSY)])?[0].latency(99));
            }
            let borrowed = Duration::from_nanos(operator.vfs()?[0].borrowed_ns - before);
            let [alone, lent] = p99s.map(|mut rounds| {
                rounds.sort();
                rounds[rounds.len() / 2]
            });
            table.push([
                title.to_owned(),
                microseconds(alone),
                microseconds(lent),
                format!("{:.2}", lent.div_duration_f64(alone)),
                format!("{:.1}", borrowed.div_duration_f64(self.duration * ROUNDS)),
            ]);
        }
        Ok(table)
    }

    fn shared_core(&self) -> Result<Table> {
        let headings = [
            "light tenant on a shared core, µs",
            "median alone",
            "median",
            "p99",
            "neighbour's rate",
        ];
        let mut table = Table::new(&headings);
        let core = &self.vf_cores[self.vf_cores.len() - 1..];
        let others = Vec::from_iter(
            self.tenant_cores
                .iter()
                .copied()
                .filter(|it| *it != core[0]),
        );
        let daemon = self.serve_on(core, 2, false)?;
        let (mut busy, mut light) = (self.heavy(&daemon, 1)?, self.light(&daemon, 2)?);
        let whole_core = tenant::run([(&mut busy, BUSY)], &others, self.duration)?[0].rate;

        for pause in [0, 100, 1000, 10_000].map(Duration::from_micros) {
            let pace: Pace = &|_| pause;
            let alone = tenant::run([(&mut light, pace)], &others, self.duration)?;
            let both = tenant::run(
                [(&mut light, pace), (&mut busy, BUSY)],
                &others,
                self.duration,
            )?;
            table.push([
                format!("pauses of {pause:?}"),
                microseconds(alone[0].latency(50)),
                microseconds(both[0].latency(50)),
                microseconds(both[0].latency(99)),
                format!("{:.2}", both[1].rate / whole_core),
            ]);
        }
        Ok(table)
    }

    fn skewed_load(&self) -> Result<Table> {
        let mut table = Table::new(&["ten tenants", "bursts/s", "against fixed", "worst p99, µs"]);
        let mut on_fixed = None;
        for (title, elastic) in [("fixed", false), ("elastic", true)] {
            let daemon = self.serve(TENANTS, elastic)?;
            let mut tenants = self.attach_heavy(&daemon, 1..=TENANTS)?;
            let cold_pause = match on_fixed {
                Some((pause, _)) => pause,
                None => {
                    let first = [(&mut tenants[0], BUSY)];
                    tenant::run(first, &self.tenant_cores, self.duration / 10)?[0].latency(50)
                        * COLD_PAUSE
                }
            };

            let pace = |tenant: usize| {
                let turns = (TENANTS / HOT_TENANTS) as f64;
                let first = (tenant / HOT_TENANTS) as f64 / turns;
                move |passed: f64| match (first..first + 1.0 / turns).contains(&passed) {
                    true => Duration::ZERO,
                    false => cold_pause,
                }
            };
            let paces = Vec::from_iter((0..TENANTS).map(pace));
            let records = self.run(tenants.iter_mut().zip(paces.iter().map(|it| it as Pace)))?;

            let rate: f64 = records.iter().map(|it| it.rate).sum();
            let worst = records.iter().map(|it| it.latency(99)).max();
            let (_, fixed_rate) = *on_fixed.get_or_insert((cold_pause, rate));
            table.push([
                title.to_owned(),
                format!("{rate:.1}"),
                format!("{:.2}", rate / fixed_rate),
                microseconds(worst.unwrap_or_default()),
            ]);
        }
        Ok(table)
    }
}
