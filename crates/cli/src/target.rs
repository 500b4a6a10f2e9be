//! The flags that say where a model runs.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use microtome::{DeviceOptions, Precision};
use microtome_os::Hardware;

#[derive(clap::Args)]
#[command(next_help_heading = "Where to run")]
pub struct Target {
    /// A device in this process [default: cpu]
    #[arg(long, value_name = "cpu|cuda:N")]
    device: Option<Hardware>,

    /// How exactly it computes: bf16 is for the CPU, and tf32 and f16 for a GPU [default: f32]
    #[arg(long, value_name = "f32|tf32|f16|bf16", requires = "device")]
    precision: Option<Precision>,

    /// Do the work on the calling thread, not on the device's own
    #[arg(long)]
    inline: bool,

    /// A virtual function [default: $MICROTOME_VF, unless --device or --inline is given]
    #[arg(
        long,
        value_name = "ID|NAME|SOCKET|PCI_ADDRESS",
        value_parser = NonEmptyStringValueParser::new(),
        conflicts_with_all = ["device", "precision", "inline"]
    )]
    vf: Option<String>,
}

impl Target {
    /// Whether the model will run on a VF, and not in this process.
    pub fn is_vf(&self) -> bool {
        let is_embedded = self.device.is_some() || self.inline;
        self.vf.is_some() || (!is_embedded && microtome_os::paths::default_vf().is_some())
    }

    pub fn options(&self) -> Result<DeviceOptions> {
        let embedded = match (&self.vf, self.device) {
            (Some(vf), _) => return Ok(DeviceOptions::vf(vf)),
            (None, None) if !self.inline => return Ok(DeviceOptions::from_env()),
            (None, Some(Hardware::Cuda(number))) => DeviceOptions::cuda(number),
            (None, _) => DeviceOptions::embedded(),
        };
        Ok(embedded
            .inline(self.inline)
            .precision(self.precision.unwrap_or_default()))
    }
}
