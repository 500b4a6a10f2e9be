//! What each map is in a kernel.

use microtome_compiler::ir::{Binary, Bits, Comparison, Op, Unary};
use microtome_convert::ElementType;

use super::program::{Program, Variable, type_name};
use crate::Precision;
use crate::schedule::Arguments;

impl Program {
    /// The map `op` of `inputs`, which for a change of scale end with the scale and the zero point.
    pub(in crate::lower) fn apply(
        &mut self,
        op: &Op,
        inputs: &[Variable],
        to: ElementType,
        precision: Precision,
    ) -> Variable {
        let (name, faults) = (type_name(to), "space.faults[row]");
        let expression = match (op, inputs) {
            (Op::Cast, &[x]) => return self.convert(to, x),
            (Op::Reinterpret, [x]) => format!("reinterpret<{name}>({x})"),
            (Op::Unary(Unary::Sigmoid), [x])
                if precision == Precision::F16 && to == ElementType::F32 =>
            {
                format!("quick_sigmoid({x})")
            }
            (Op::Unary(Unary::Gelu), [x])
                if precision == Precision::F16 && to == ElementType::F32 =>
            {
                format!("quick_gelu({x})")
            }
            (&Op::Unary(function), [x]) => {
                let (_, called, parameters) = describe(function);
                let mut arguments = x.to_string();
                for parameter in parameters {
                    let number = self.number(ElementType::F32, &parameter.to_le_bytes());
                    arguments += &format!(", {name}({number})");
                }
                format!("{called}({arguments})")
            }
            // CUDA has each of these under the same name.
            (Op::Function(function), [x]) => format!("{}({x})", name_of(function)),
            (Op::Binary(function), [a, b]) => match function {
                Binary::Add => format!("plus({a}, {b})"),
                Binary::Sub => format!("minus({a}, {b})"),
                Binary::Mul => format!("times({a}, {b})"),
                Binary::Div => format!("quotient({a}, {b}, {faults})"),
                Binary::Rem => format!("rest({a}, {b}, {faults})"),
                Binary::Pow => format!("pow({a}, {b})"),
                Binary::Min => format!("least({a}, {b})"),
                Binary::Max => format!("greatest({a}, {b})"),
            },
            (Op::Bits(function), [a, b]) => match function {
                Bits::And => format!("{a} & {b}"),
                Bits::Or => format!("{a} | {b}"),
                Bits::Xor => format!("{a} ^ {b}"),
                Bits::ShiftLeft => format!("u64({b}) < 64 ? u64({a}) << {b} : 0"),
                Bits::ShiftRight => format!("{a} >> min(u64({b}), u64(63))"),
                Bits::UnsignedShiftRight => format!("u64({b}) < 64 ? u64({a}) >> {b} : 0"),
                Bits::UnsignedDiv => format!("quotient(u64({a}), u64({b}), {faults})"),
                Bits::UnsignedRem => format!("rest(u64({a}), u64({b}), {faults})"),
            },
            (Op::Compare(test), [a, b]) => match test {
                Comparison::Equal => format!("Bool{{{a} == {b}}}"),
                Comparison::Less => format!("Bool{{{a} < {b}}}"),
                Comparison::LessOrEqual => format!("Bool{{{a} <= {b}}}"),
            },
            (Op::Select, [condition, a, b]) => format!("{condition}.byte ? {a} : {b}"),
            (Op::Quantize(_), [x, scale, zero]) => {
                format!("quantize<{name}>({x}, {scale}, {zero})")
            }
            (Op::Dequantize(_), [x, scale, zero]) => {
                format!("times(float(minus(int({x}), {zero})), {scale})")
            }
            _ => unreachable!("`is_map` admits no other"),
        };
        self.compute(to, &expression)
    }
}

/// Whether [`Program::apply`] takes `op`.
pub(super) fn is_map(op: &Op) -> bool {
    matches!(
        op,
        Op::Cast
            | Op::Reinterpret
            | Op::Unary(_)
            | Op::Function(_)
            | Op::Binary(_)
            | Op::Bits(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Quantize(_)
            | Op::Dequantize(_)
    )
}

/// What a launch's label calls `op`.
pub(super) fn label(op: &Op) -> String {
    match op {
        Op::Unary(function) => name_of(function),
        Op::Function(function) => name_of(function),
        Op::Binary(function) => name_of(function),
        Op::Bits(function) => name_of(function),
        Op::Compare(test) => name_of(test),
        op => op.name().to_owned(),
    }
}

/// The name of an enum's variant, in lower case.
pub(in crate::lower) fn name_of(variant: impl std::fmt::Debug) -> String {
    let text = format!("{variant:?}").to_lowercase();
    let name = text.chars().take_while(char::is_ascii_alphanumeric);
    name.collect()
}

/// Its `FunctionKind` in `functions.cuh`, what kernels call it, and its parameters.
fn describe(function: Unary) -> (usize, &'static str, Vec<f32>) {
    let plain = |code, name| (code, name, Vec::new());
    match function {
        Unary::Abs => plain(1, "magnitude"),
        Unary::Neg => plain(2, "negative"),
        Unary::Sign => plain(3, "sign"),
        Unary::Floor => plain(4, "floor"),
        Unary::Ceil => plain(5, "ceil"),
        Unary::Round => plain(6, "rint"),
        Unary::Sqrt => plain(7, "sqrt"),
        Unary::Exp => plain(8, "exp"),
        Unary::Log => plain(9, "log"),
        Unary::Sin => plain(10, "sin"),
        Unary::Cos => plain(11, "cos"),
        Unary::Erf => plain(12, "erf"),
        Unary::Tanh => plain(13, "tanh"),
        Unary::Sigmoid => plain(14, "sigmoid"),
        Unary::Relu => plain(15, "relu"),
        Unary::Clip { min, max } => (16, "clip", vec![min, max]),
        Unary::LeakyRelu { alpha } => (17, "leaky_relu", vec![alpha]),
        Unary::Elu { alpha } => (18, "elu", vec![alpha]),
        Unary::HardSigmoid { alpha, beta } => (19, "hard_sigmoid", vec![alpha, beta]),
        Unary::Softplus => plain(20, "softplus"),
        Unary::Gelu => plain(21, "gelu"),
    }
}

impl Arguments {
    /// `Function` in `functions.cuh`.
    pub(in crate::lower) fn function(self, function: Option<Unary>) -> Self {
        let (code, _, mut parameters) = function.map(describe).unwrap_or_default();
        parameters.resize(2, 0.0);
        parameters
            .into_iter()
            .fold(self.counts([code]), Self::value)
    }
}
