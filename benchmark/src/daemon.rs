//! `microtome serve` in a scratch folder, and what it costs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use microtome::DeviceOptions;
use microtome::operator::{PhysicalFunction, VfState};
use tempfile::TempDir;

use crate::bursts::{Bursts, Load};
use crate::table::Table;

const VFS: usize = 16;
const ONE_ROW: Load = Load {
    rows_per_op: 1,
    ops_per_burst: 1,
};

/// It ends when this is dropped.
pub struct Daemon {
    process: Child,
    folder: TempDir,
}

impl Daemon {
    /// A daemon whose VFs are all on one core. Only the first is ever at work.
    ///
    /// Call this before pinning this thread, since the daemon may use only the cores that it inherits.
    pub fn start(program: &Path, core: usize) -> Result<Self> {
        let vfs = "[[vf]]\n".repeat(VFS);
        Self::with_config(
            program,
            &format!("share_cores = true\ncores = [{core}]\n{vfs}"),
        )
    }

    /// A daemon with this configuration file.
    pub fn with_config(program: &Path, config: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("config.toml");
        fs::write(&file, config)?;
        let mut process = Command::new(program)
            .args(["serve", "--config"])
            .arg(file)
            .env("MICROTOME_RUN_DIR", folder.path())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;

        let log = process.stderr.take().context("the daemon has no log")?;
        let mut log = BufReader::new(log).lines().map_while(Result::ok);
        let mut last_line = String::new();
        let is_ready = log.by_ref().any(|line| {
            last_line = line;
            last_line.contains("ready:")
        });
        let daemon = Self { process, folder };
        ensure!(is_ready, "the daemon did not start: {last_line}");
        thread::spawn(move || log.count());
        Ok(daemon)
    }

    pub fn vf(&self) -> DeviceOptions {
        self.vf_number(1)
    }

    pub fn vf_number(&self, id: usize) -> DeviceOptions {
        DeviceOptions::vf(self.folder.path().join(format!("vf{id}")).to_string_lossy())
    }

    pub fn vf_folder(&self) -> PathBuf {
        self.folder.path().join("vf1")
    }

    /// Replaces its configuration file, and has it apply that.
    pub fn reload(&self, config: &str) -> Result<()> {
        fs::write(self.folder.path().join("config.toml"), config)?;
        Ok(self.operator()?.reload().map(drop)?)
    }

    pub fn operator(&self) -> Result<PhysicalFunction> {
        Ok(PhysicalFunction::connect_in(self.folder.path())?)
    }

    /// The time to a first answer, a worker's memory, and the processor time of an idle device.
    pub fn costs(&self, model: &Path, duration: Duration) -> Result<Table> {
        let mut operator = self.operator()?;
        let mut times = Vec::new();
        let start = Instant::now();
        let tenant = loop {
            while operator.vfs()?[0].state != VfState::Free {
                thread::sleep(Duration::from_millis(1));
            }
            let attach = Instant::now();
            let mut tenant = Bursts::open(&self.vf(), model, ONE_ROW)?;
            tenant.run(&vec![0.5; tenant.plan().inputs()[0].shape.iter().product()])?;
            times.push(attach.elapsed().as_secs_f64() * 1e3);
            if start.elapsed() >= duration {
                break tenant;
            }
        };
        times.sort_by(f64::total_cmp);

        let workers: Vec<u32> = operator
            .vfs()?
            .iter()
            .filter_map(|vf| vf.worker_pid)
            .collect();
        let worker_memory = peak_mebibytes(workers[0])?;
        let processor_time = || -> Result<Duration> {
            workers
                .iter()
                .copied()
                .chain([self.process.id()])
                .map(processor_time)
                .sum()
        };
        let (before, start) = (processor_time()?, Instant::now());
        thread::sleep(duration);
        let idle = 100.0 * (processor_time()? - before).div_duration_f64(start.elapsed());
        drop(tenant);

        let mut table = Table::new(&["daemon with 16 VFs", "measured"]);
        for (title, measured) in [
            (
                "attach, load and first answer, median ms",
                times[times.len() / 2],
            ),
            (
                "attach, load and first answer, slowest ms",
                times[times.len() - 1],
            ),
            ("worker with the tiny MLP, peak resident MiB", worker_memory),
            ("idle with one tenant attached, % of a core", idle),
        ] {
            table.push([title.into(), format!("{measured:.2}")]);
        }
        Ok(table)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn peak_mebibytes(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(peak
        .context("the kernel reports no peak memory")?
        .parse::<f64>()?
        / 1024.0)
}

/// What all the threads of a process have used.
fn processor_time(process: u32) -> Result<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both pointers are to locals of the right types.
    let failed = unsafe {
        libc::clock_getcpuclockid(process.cast_signed(), &raw mut clock) != 0
            || libc::clock_gettime(clock, &raw mut time) != 0
    };
    ensure!(
        !failed,
        "cannot read the processor time of process {process}"
    );
    Ok(Duration::new(
        time.tv_sec.try_into()?,
        time.tv_nsec.try_into()?,
    ))
}
