//! The `values` group: what is in the tensor that a layer writes.

use microtome_abi::metrics::Unit::{Count, Number};
use microtome_convert::{ElementType, bf16, f16};

use super::{ABSENT, Definition};

pub(super) const METRICS: &[Definition] = &[
    ("elements", Count, "Elements that the layer wrote"),
    ("min", Number, "The least finite one"),
    ("max", Number, "The greatest finite one"),
    ("nans", Count, "Those that are not a number"),
    ("infinities", Count, "Those that are infinite"),
    (
        "saturated",
        Count,
        "Quantized ones at an end of their type that is not their zero",
    ),
];

/// Statistics of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range {
    elements: u64,
    min: f64,
    max: f64,
    nans: u64,
    infinities: u64,
    saturated: Option<u64>,
}

impl Range {
    /// `zero_point` says that the elements were rounded to integers. `None` for an unknown type.
    pub(super) fn scan(
        element_type: ElementType,
        bytes: &[u8],
        zero_point: Option<i32>,
    ) -> Option<Self> {
        macro_rules! integers {
            ($type:ty) => {{
                let ends = [<$type>::MIN as f64, <$type>::MAX as f64];
                // After a ReLU, half of a tensor is zero at the low end, and nothing is lost.
                let limits =
                    |zero| ends.map(|end| if end == f64::from(zero) { ABSENT } else { end });
                Self::of(
                    bytes,
                    |it| <$type>::from_le_bytes(it) as f64,
                    zero_point.map(limits),
                )
            }};
        }

        Some(match element_type {
            ElementType::F16 => Self::of(bytes, |it| f16::from_le_bytes(it).into(), None),
            ElementType::Bf16 => Self::of(bytes, |it| bf16::from_le_bytes(it).into(), None),
            ElementType::F32 => Self::of(bytes, |it| f32::from_le_bytes(it).into(), None),
            ElementType::F64 => Self::of(bytes, f64::from_le_bytes, None),
            ElementType::Bool => Self::of(bytes, |[byte]| f64::from(byte != 0), None),
            ElementType::I8 => integers!(i8),
            ElementType::U8 => integers!(u8),
            ElementType::I16 => integers!(i16),
            ElementType::U16 => integers!(u16),
            ElementType::I32 => integers!(i32),
            ElementType::U32 => integers!(u32),
            ElementType::I64 => integers!(i64),
            ElementType::U64 => integers!(u64),
            _ => return None,
        })
    }

    fn of<const SIZE: usize>(
        bytes: &[u8],
        decode: impl Fn([u8; SIZE]) -> f64,
        limits: Option<[f64; 2]>,
    ) -> Self {
        let (elements, _) = bytes.as_chunks();
        // `min` and `max` pass over a NaN, so they stay absent until there is a finite element.
        let mut range = Self {
            elements: elements.len() as u64,
            min: ABSENT,
            max: ABSENT,
            nans: 0,
            infinities: 0,
            saturated: limits.map(|_| 0),
        };

        for value in elements.iter().copied().map(decode) {
            if value.is_nan() {
                range.nans += 1;
            } else if value.is_infinite() {
                range.infinities += 1;
            } else {
                range.min = range.min.min(value);
                range.max = range.max.max(value);
            }
            if let (Some(saturated), Some(limits)) = (&mut range.saturated, limits) {
                *saturated += u64::from(limits.contains(&value));
            }
        }
        range
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self {
            elements: self.elements + other.elements,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            nans: self.nans + other.nans,
            infinities: self.infinities + other.infinities,
            saturated: self.saturated.zip(other.saturated).map(|(a, b)| a + b),
        }
    }

    pub(super) fn values(range: Option<Self>) -> [f64; METRICS.len()] {
        range.map_or([ABSENT; METRICS.len()], |range| {
            [
                range.elements as f64,
                range.min,
                range.max,
                range.nans as f64,
                range.infinities as f64,
                range.saturated.map_or(ABSENT, |count| count as f64),
            ]
        })
    }
}
