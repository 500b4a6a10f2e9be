//! What a model takes and gives.

use microtome_convert::ElementType;
use microtome_onnx::Dimension;

/// How integers stand for real numbers: `real = (integer - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The distance between neighbouring integers.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// The name in the file.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its axes, or `None` if even their number is unknown.
    pub shape: Option<Vec<Dimension>>,
    /// What its integers stand for, if it is quantized with one scale.
    pub quantization: Option<Quantization>,
}
