//! How exactly a VF computes.

use std::fmt;
use std::str::FromStr;

use microtome_cuda::Precision as OnCard;
use microtome_os::Hardware;

/// The arithmetic of a VF's dense layers, convolutions and matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// One of a GPU's, of which the CPU also has `f32`.
    Card(OnCard),
    /// A CPU may round factors to `bfloat16`.
    Bf16,
}

impl Precision {
    pub(crate) fn exists_on(self, device: Hardware) -> bool {
        self == Self::default() || (self == Self::Bf16) == (device == Hardware::Cpu)
    }
}

impl Default for Precision {
    fn default() -> Self {
        Self::Card(OnCard::F32)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Card(precision) => precision.fmt(formatter),
            Self::Bf16 => formatter.pad("bf16"),
        }
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(precision) => Ok(Self::Card(precision)),
            Err(_) if text == "bf16" => Ok(Self::Bf16),
            Err(_) => Err(format!(
                "there is no precision {text:?}: write f32, bf16, tf32 or f16"
            )),
        }
    }
}
