//! Which device to open.

use std::str::FromStr;
#[cfg(feature = "internal-testing")]
use std::sync::Arc;

#[cfg(feature = "internal-testing")]
use microtome_engine::backend::Backend;

use crate::Error;

/// Which device to open, and how. The default is the embedded device.
///
/// A VF is cut by its operator, so opening one with a setting for the embedded device is an error.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub(crate) vf: Option<String>,
    pub(crate) gpu: Option<u32>,
    pub(crate) precision: Option<Precision>,
    pub(crate) cores: Option<Vec<usize>>,
    pub(crate) threads: Option<usize>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) inline: bool,
    pub(crate) never_sleep: bool,
    #[cfg(feature = "internal-testing")]
    pub(crate) backend: Option<CustomBackend>,
}

/// How exactly a device computes the dense layers, convolutions and matrix products of a `float32` model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// True `float32`.
    #[default]
    F32,
    /// On a GPU: factors may be rounded to 10 bits of mantissa.
    Tf32,
    /// On a GPU: weights and activations may be stored as `float16`. Inputs and outputs keep their types.
    F16,
    /// On the CPU: factors may be rounded to `bfloat16`, which has 7 bits of mantissa.
    Bf16,
}

/// Reads `f32`, `tf32`, `f16` or `bf16`.
impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "f32" => Ok(Self::F32),
            "tf32" => Ok(Self::Tf32),
            "f16" => Ok(Self::F16),
            "bf16" => Ok(Self::Bf16),
            _ => Err(Error::invalid(format!(
                "there is no precision {text:?}: write f32, tf32, f16 or bf16"
            ))),
        }
    }
}

impl DeviceOptions {
    /// The embedded device: an engine on threads of this process.
    pub fn embedded() -> Self {
        Self::default()
    }

    /// The embedded device, computing on the whole of the NVIDIA GPU that CUDA numbers `ordinal`.
    ///
    /// Its memory quota is reserved on the GPU when it opens, by default a quarter of what is free.
    pub fn cuda(ordinal: u32) -> Self {
        Self {
            gpu: Some(ordinal),
            ..Self::default()
        }
    }

    /// A VF: its number, its name, the path of its socket or folder, or in a virtual machine its PCI address.
    pub fn vf(name: impl Into<String>) -> Self {
        Self {
            vf: Some(name.into()),
            ..Self::default()
        }
    }

    /// The VF that `MICROTOME_VF` names, or the embedded device if that is unset or empty.
    pub fn from_env() -> Self {
        microtome_os::paths::default_vf().map_or_else(Self::embedded, Self::vf)
    }

    /// Gives the embedded device one pinned thread on each of these cores.
    ///
    /// By default its threads roam over the cores of the process, and there is one thread fewer.
    #[must_use]
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.cores = Some(cores.into_iter().collect());
        self
    }

    /// Sets how many of the CPU's threads may compute one op of the embedded device. There are never
    /// more than the process has cores, within its cgroup's CPU quota, and 0 asks for that many.
    ///
    /// On an [inline](Self::inline) device the caller is one of them, and by default the only one.
    /// The others start at the first large op, and serve all such devices of the process.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Suits the embedded CPU to a [`Session`](crate::Session): the caller computes, and a large op
    /// uses every core. It changes nothing for another device, or once threads have been chosen.
    #[must_use]
    pub fn for_sessions(self) -> Self {
        let has_chosen =
            self.inline || self.never_sleep || self.cores.is_some() || self.threads.is_some();
        match self.vf.is_some() || self.gpu.is_some() || has_chosen {
            true => self,
            false => self.inline(true).threads(0),
        }
    }

    /// Sets the embedded device's memory quota. The default is half of the machine's memory, or of
    /// the limit of the process's cgroup if that is less.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// Sets the precision of the embedded device.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
        self
    }

    /// Makes the embedded device's queue pairs inline: ops run in the call that dequeues them.
    #[must_use]
    pub fn inline(mut self, inline: bool) -> Self {
        self.inline = inline;
        self
    }

    /// Makes the embedded device poll idle queues for ever, so that no op waits for a wake-up.
    #[must_use]
    pub fn never_sleep(mut self, never_sleep: bool) -> Self {
        self.never_sleep = never_sleep;
        self
    }

    /// For Microtome's own tests, and no part of its API.
    #[cfg(feature = "internal-testing")]
    #[doc(hidden)]
    #[must_use]
    pub fn internal_backend(mut self, backend: Arc<dyn Backend>) -> Self {
        self.backend = Some(CustomBackend(backend));
        self
    }

    /// The first setting in use that only the embedded device has.
    pub(crate) fn embedded_setting(&self) -> Option<&'static str> {
        let settings = [
            (self.inline, "inline"),
            (self.cores.is_some(), "cores"),
            (self.threads.is_some(), "threads"),
            (self.memory_bytes.is_some(), "memory"),
            (self.never_sleep, "never_sleep"),
            (self.precision.is_some(), "precision"),
        ];
        settings
            .into_iter()
            .find_map(|(is_set, name)| is_set.then_some(name))
    }
}

#[cfg(feature = "internal-testing")]
#[derive(Clone)]
pub(crate) struct CustomBackend(pub Arc<dyn Backend>);

#[cfg(feature = "internal-testing")]
impl std::fmt::Debug for CustomBackend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.name())
    }
}
