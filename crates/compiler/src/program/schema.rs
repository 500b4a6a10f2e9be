//! What reading a file needs to know of an operator.

use std::ops::RangeInclusive;

use crate::error::{Result, bail, quoted};

/// Finds the operator of a node.
pub type Catalogue = fn(Domain, &str) -> Option<&'static Schema>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Domain {
    Standard,
    Ml,
    Microsoft,
}

impl Domain {
    pub const ALL: [Self; 3] = [Self::Standard, Self::Ml, Self::Microsoft];

    pub fn named(name: &str) -> Option<Self> {
        let mut domains = Self::ALL.into_iter();
        domains.find(|domain| name.is_empty() || domain.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "ai.onnx",
            Self::Ml => "ai.onnx.ml",
            Self::Microsoft => "com.microsoft",
        }
    }

    /// The versions whose meaning we know. A later one may change what an operator computes.
    pub fn opsets(self) -> RangeInclusive<i64> {
        match self {
            Self::Standard => 7..=29,
            Self::Ml => 1..=5,
            Self::Microsoft => 1..=1,
        }
    }
}

pub struct Schema {
    pub domain: Domain,
    pub name: &'static str,
    pub max_inputs: usize,
    /// The attributes of all its opsets, in groups of names that spaces separate.
    pub attributes: &'static [&'static str],
    /// Whether it has meant the same since opset 1.
    pub is_ageless: bool,
}

impl Schema {
    pub fn opsets(&self) -> RangeInclusive<i64> {
        let (first, last) = self.domain.opsets().into_inner();
        (if self.is_ageless { 1 } else { first })..=last
    }

    /// Refuses any attribute that it does not declare, so that none is ever ignored.
    pub fn attribute(&self, name: &str) -> Result<&'static str> {
        let groups = self.attributes.iter();
        let mut declared = groups.flat_map(|group| group.split_whitespace());
        match declared.find(|&known| known == name) {
            Some(name) => Ok(name),
            None => bail!(Unsupported, "attribute {} is not supported", quoted(name)),
        }
    }
}
