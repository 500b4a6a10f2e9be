//! Folds a layer's followers into its weights: a bias, a batch normalisation, a requantization.

use microtome_convert::ElementType;

use crate::emit::Emitter;
use crate::error::Result;
use crate::evaluate::{integer_range, quantize_one};
use crate::ir::{
    Binary, Constant, Convolution, Dense, Length, Node, Op, QuantizedOutput, Scales, Unary, ValueId,
};

/// A chain of followers may be as long as the file, and each link copies the list.
const MAX_ORIGINS: usize = 8;

/// Replaces a follower by a new layer that reads the old layer's input, which leaves the old one dead.
pub fn fuse(emitter: &mut Emitter) -> Result<()> {
    let uses = emitter.graph.use_counts();
    for index in 0..emitter.graph.nodes.len() {
        let node = &emitter.graph.nodes[index];
        if !matches!(
            node.op,
            Op::Binary(Binary::Add | Binary::Mul) | Op::Quantize(_)
        ) {
            continue;
        }
        let node = node.clone();
        let mut fusion = Fusion {
            emitter,
            uses: &uses,
        };
        let fused = match &node.op {
            &Op::Binary(function @ (Binary::Add | Binary::Mul)) => {
                fusion.affine(function, &node)?
            }
            Op::Quantize(scales) if scales.axis.is_none() => {
                fusion.requantization(scales, &node)?
            }
            _ => None,
        };
        if let Some(mut fused) = fused {
            fused.origins.extend(node.origins);
            fused.origins.dedup_by_key(|origin| origin.position);
            fused.origins.truncate(MAX_ORIGINS);
            emitter.graph.nodes[index] = Node {
                output: node.output,
                ..fused
            };
        }
    }
    Ok(())
}

struct Fusion<'a, 'b> {
    emitter: &'a mut Emitter<'b>,
    uses: &'a [usize],
}

impl Fusion<'_, '_> {
    /// The node that writes `value`, if only one node reads it.
    fn sole_source(&self, value: ValueId) -> Option<Node> {
        self.emitter
            .producer(value)
            .filter(|_| self.uses[value.0] == 1)
            .cloned()
    }

    /// A float layer, plus or times one constant for each channel.
    fn affine(&mut self, function: Binary, node: &Node) -> Result<Option<Node>> {
        let (value, operand) = match node.inputs[..] {
            [value, operand] | [operand, value] if self.emitter.is_constant(operand) => {
                (value, operand)
            }
            _ => return Ok(None),
        };
        let Some(mut layer) = self.sole_source(value) else {
            return Ok(None);
        };
        let shape = self.emitter.shape(value);
        let (weights, bias, axis) = match &mut layer.op {
            Op::Dense(Dense { weights, bias }) => (weights, bias, shape.len() - 1),
            Op::Convolution(Convolution { weights, bias, .. }) => (weights, bias, 1),
            Op::TransposedConvolution(Convolution { weights, bias, .. })
                if function == Binary::Add =>
            {
                (weights, bias, 1)
            }
            _ => return Ok(None),
        };
        let mut per_channel = vec![Length::from(1); shape.len()];
        per_channel[axis] = shape[axis].clone();
        let own = self.emitter.shape(operand);
        let mut pairs = own.iter().rev().zip(per_channel.iter().rev());
        if own.len() > shape.len() || !pairs.all(|(own, length)| own.is(1) || own == length) {
            return Ok(None);
        }
        let operand = self.emitter.expand(operand, &per_channel)?;

        if function == Binary::Mul {
            // An infinite factor would turn a zero weight into NaN.
            let factors = self.emitter.known(operand)?;
            if !factors
                .elements::<f32>()
                .iter()
                .all(|factor| factor.is_finite())
            {
                return Ok(None);
            }
            *weights = self.per_row(function, weights, operand)?;
        }
        *bias = match bias {
            Some(bias) => Some(self.per_row(function, bias, operand)?),
            None if function == Binary::Mul => None,
            None => {
                let vector = self.emitter.reshape(operand, &shape[axis..=axis])?;
                Some(self.emitter.known(vector)?)
            }
        };
        Ok(Some(layer))
    }

    /// `function(tensor[i, ..], operand[i])`.
    fn per_row(
        &mut self,
        function: Binary,
        tensor: &Constant,
        operand: ValueId,
    ) -> Result<Constant> {
        let operand = self.emitter.along(operand, 0, tensor.shape().len())?;
        let tensor = self.emitter.constant(tensor.clone())?;
        let result = self.emitter.binary(function, tensor, operand)?;
        self.emitter.known(result)
    }

    /// An integer layer, perhaps a ReLU or a clip, then a quantization to 8 bits.
    fn requantization(&mut self, to: &Scales, node: &Node) -> Result<Option<Node>> {
        let element_type @ (ElementType::I8 | ElementType::U8) =
            self.emitter.element_type(node.output)
        else {
            return Ok(None);
        };
        let source = self.sole_source(node.inputs[0]);
        let (bounds, layer) = match &source {
            Some(Node {
                op: Op::Unary(Unary::Relu),
                inputs,
                ..
            }) => ([0.0, f32::INFINITY], self.sole_source(inputs[0])),
            Some(Node {
                op: Op::Unary(Unary::Clip { min, max }),
                inputs,
                ..
            }) => ([*min, *max], self.sole_source(inputs[0])),
            _ => ([f32::NEG_INFINITY, f32::INFINITY], source.clone()),
        };
        let Some(mut layer) = layer else {
            return Ok(None);
        };
        if let Some(activation) = source.filter(|source| source.output != layer.output) {
            layer.origins.extend(activation.origins);
        }
        let (Op::QuantizedDense(weights) | Op::QuantizedConvolution { weights, .. }) =
            &mut layer.op
        else {
            return Ok(None);
        };

        let (scale, zero_point): (f32, i32) =
            (to.scales.elements()[0], to.zero_points.elements()[0]);
        let range = integer_range(element_type).unwrap_or_default();
        let [min, max] = bounds.map(|bound| quantize_one(bound / scale, zero_point, range));
        let divisor = self.emitter.constant(to.scales.clone())?;
        weights.scales = self.per_row(Binary::Div, &weights.scales, divisor)?;
        weights.output = Some(QuantizedOutput {
            zero_point,
            min,
            max,
        });
        Ok(Some(layer))
    }
}
