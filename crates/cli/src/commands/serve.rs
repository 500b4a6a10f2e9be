//! `microtome serve`

use std::path::PathBuf;

use anyhow::Result;
use microtome_host::{CoreList, Flags, Precision, Size};
use microtome_os::Hardware;

use crate::log::Log;

#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file of settings, which the other flags override, its [[vf]] tables excepted
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// What to cut into VFs, where their tables name no device [default: cpu]
    #[arg(long, value_name = "cpu|cuda:N")]
    device: Option<Hardware>,

    /// How exactly to compute: bf16 is for the CPU, tf32 and f16 for a GPU [default: f32]
    #[arg(long, value_name = "f32|bf16|tf32|f16")]
    precision: Option<Precision>,

    /// The processors to use, such as 2-5,8 [default: all but one, where the VFs still fit]
    #[arg(long, value_name = "LIST")]
    cores: Option<CoreList>,

    /// How many VFs to enable [default: 1, or as many as the file describes]
    #[arg(long, value_name = "N")]
    vfs: Option<usize>,

    /// Each VF's memory quota, such as 512MiB [default: an equal share of half the memory]
    #[arg(long, value_name = "SIZE")]
    vf_memory: Option<Size>,

    /// Let VFs share cores, at the cost of their isolation in time
    #[arg(long)]
    share_cores: bool,

    /// Let busy VFs borrow the cores or SMs that the others leave idle
    #[arg(long)]
    elastic: bool,

    /// Serve Prometheus metrics at /metrics, and /healthz, on this [HOST]:PORT [default: off]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

impl Serve {
    pub fn execute(self) -> Result<()> {
        let flags = Flags {
            config: self.config,
            device: self.device,
            precision: self.precision,
            cores: self.cores,
            vfs: self.vfs,
            vf_memory: self.vf_memory,
            share_cores: self.share_cores,
            elastic: self.elastic,
            metrics: self.metrics,
        };

        let log = Log::start()?;
        let served = microtome_host::serve(flags);
        log.finish();
        Ok(served?)
    }
}
