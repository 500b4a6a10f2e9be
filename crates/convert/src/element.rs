//! The types that a tensor's elements can have.

use std::fmt;

use half::{bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Float8;

/// The type of a tensor's elements. Every type is little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// IEEE 754 binary32.
    F32 = 1,
    /// 8-bit unsigned integer.
    U8 = 2,
    /// 8-bit signed integer.
    I8 = 3,
    /// 16-bit unsigned integer.
    U16 = 4,
    /// 16-bit signed integer.
    I16 = 5,
    /// 32-bit signed integer.
    I32 = 6,
    /// 64-bit signed integer.
    I64 = 7,
    /// One byte: zero is false and any other value is true.
    Bool = 9,
    /// IEEE 754 binary16.
    F16 = 10,
    /// IEEE 754 binary64.
    F64 = 11,
    /// 32-bit unsigned integer.
    U32 = 12,
    /// 64-bit unsigned integer.
    U64 = 13,
    /// The upper 16 bits of a binary32.
    Bf16 = 16,
    /// An 8-bit float with 4 bits of exponent, and no infinity.
    F8E4M3Fn = 17,
    /// An 8-bit float with 4 bits of exponent, no infinity and no negative zero.
    F8E4M3Fnuz = 18,
    /// The upper 8 bits of a binary16.
    F8E5M2 = 19,
    /// An 8-bit float with 5 bits of exponent, no infinity and no negative zero.
    F8E5M2Fnuz = 20,
    /// 4-bit unsigned integer, in the low bits of a byte.
    U4 = 21,
    /// 4-bit signed integer, in the low bits of a byte.
    I4 = 22,
    /// 2-bit unsigned integer, in the low bits of a byte.
    U2 = 25,
    /// 2-bit signed integer, in the low bits of a byte.
    I2 = 26,
}

impl ElementType {
    const ALL: [Self; 21] = [
        Self::F32,
        Self::U8,
        Self::I8,
        Self::U16,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::Bool,
        Self::F16,
        Self::F64,
        Self::U32,
        Self::U64,
        Self::Bf16,
        Self::F8E4M3Fn,
        Self::F8E4M3Fnuz,
        Self::F8E5M2,
        Self::F8E5M2Fnuz,
        Self::U4,
        Self::I4,
        Self::U2,
        Self::I2,
    ];

    /// The type that ONNX's `TensorProto.DataType` numbers `code`.
    pub fn from_onnx(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.to_onnx() == code)
    }

    /// This type's number in ONNX's `TensorProto.DataType`.
    pub const fn to_onnx(self) -> i32 {
        self as i32
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F8E4M3Fn | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz => 1,
            Self::U4 | Self::I4 | Self::U2 | Self::I2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Bits in one element. Only an ONNX file packs several elements into a byte.
    pub const fn bits(self) -> usize {
        match self {
            Self::U4 | Self::I4 => 4,
            Self::U2 | Self::I2 => 2,
            _ => 8 * self.size(),
        }
    }

    /// Whether an element has fewer bits than its byte.
    pub const fn is_sub_byte(self) -> bool {
        self.bits() < 8
    }

    /// The `i8` or `u8` that the low [`bits`](Self::bits) of `byte` stand for.
    pub const fn extend(self, byte: u8) -> u8 {
        let spare = 8usize.saturating_sub(self.bits());
        match self {
            Self::I4 | Self::I2 => ((byte << spare).cast_signed() >> spare).cast_unsigned(),
            _ => byte << spare >> spare,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64) || Float8::of(self).is_some()
    }
}

/// Prints the name that NumPy uses, such as `float32`.
impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::F32 => "float32",
            Self::U8 => "uint8",
            Self::I8 => "int8",
            Self::U16 => "uint16",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::F16 => "float16",
            Self::F64 => "float64",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bf16 => "bfloat16",
            Self::F8E4M3Fn => "float8_e4m3fn",
            Self::F8E4M3Fnuz => "float8_e4m3fnuz",
            Self::F8E5M2 => "float8_e5m2",
            Self::F8E5M2Fnuz => "float8_e5m2fnuz",
            Self::U4 => "uint4",
            Self::I4 => "int4",
            Self::U2 => "uint2",
            Self::I2 => "int2",
        })
    }
}

/// A Rust type that a tensor's bytes can be viewed as. A `bool` tensor is viewed as `u8`.
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// The element type that this Rust type holds.
    const TYPE: ElementType;
}

mod sealed {
    use super::{FromBytes, Immutable, IntoBytes, KnownLayout};

    /// Its bounds are ours to change, and no part of the public API.
    pub trait Sealed: FromBytes + IntoBytes + Immutable + KnownLayout {}
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}

elements!(
    f32 => F32, f64 => F64, f16 => F16, bf16 => Bf16,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64
);
