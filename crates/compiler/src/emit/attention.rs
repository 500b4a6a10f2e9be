//! Emits attention, whole or spelled out, and rotary positions.

use microtome_convert::ElementType;

use super::{Emitter, shape};
use crate::error::{Result, ensure};
use crate::ir::{
    Attention, Binary, Comparison, Length, NanGuard, Op, Reduction, ScoreEdit, Unary, ValueId,
};

/// What an attention does with its scores. Each operand must broadcast to `[.., H, Q, K]`.
#[derive(Clone)]
pub struct Scoring {
    pub op: Attention,
    pub operands: Vec<ValueId>,
}

impl Scoring {
    pub fn new(scale: f64, guard: NanGuard) -> Self {
        Self {
            op: Attention {
                scale,
                edits: Vec::new(),
                guard,
            },
            operands: Vec::new(),
        }
    }

    /// A cap of zero is none, as in the operators' attributes.
    pub fn cap(&mut self, cap: f32) {
        self.op
            .edits
            .extend((cap != 0.0).then_some(ScoreEdit::Cap(cap)));
    }

    pub fn add(&mut self, bias: ValueId) {
        self.push(ScoreEdit::Add, bias);
    }

    /// Puts `fill` in the place of each score at which the `Bool` mask is `hides`.
    pub fn mask(&mut self, mask: ValueId, hides: bool, fill: f32) {
        self.push(ScoreEdit::Mask { hides, fill }, mask);
    }

    /// See [`ScoreEdit::Window`]. `start` is an integer scalar, or `[B, 1, 1, 1]`.
    pub fn window(&mut self, start: ValueId, before: Option<usize>, after: Option<usize>) {
        let [before, after] = [before, after].map(|keys| keys?.try_into().ok());
        if before.or(after).is_some() {
            self.push(ScoreEdit::Window { before, after }, start);
        }
    }

    fn push(&mut self, edit: ScoreEdit, operand: ValueId) {
        self.op.edits.push(edit);
        self.operands.push(operand);
    }
}

impl Emitter<'_> {
    /// `[B, T, heads * D]` as `[B, heads, T, D]`.
    pub fn split_heads(&mut self, x: ValueId, heads: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        ensure!(
            shape.len() == 3 && heads > 0,
            InvalidShape,
            "it cannot cut shape {shape:?} into {heads} heads"
        );
        let apart = shape![&shape[0], &shape[1], heads, shape[2].floor_div(heads)];
        let apart = self.reshape(x, &apart)?;
        self.transpose(apart, &[0, 2, 1, 3])
    }

    /// `[B, H, T, D]` as `[B, T, H * D]`.
    pub fn join_heads(&mut self, x: ValueId) -> Result<ValueId> {
        let shape = self.shape(x);
        let apart = self.transpose(x, &[0, 2, 1, 3])?;
        self.reshape(apart, &shape![&shape[0], &shape[2], &shape[1] * &shape[3]])
    }

    /// See [`Attention`] for the shapes. The result is `F32`, or `F64` if the values are.
    pub fn attention(&mut self, heads: [ValueId; 3], scoring: &Scoring) -> Result<ValueId> {
        let inputs = self.attention_inputs(heads, scoring)?;
        let suits_op = |&input: &ValueId| {
            self.element_type(input) != ElementType::F64 && !self.is_empty(input)
        };
        if !inputs.iter().all(suits_op) {
            return self.spell_out_attention(&scoring.op, &inputs);
        }
        let mut shape = self.shape(inputs[0]);
        shape.pop();
        shape.extend(self.shape(inputs[2]).pop());
        let op = Op::Attention(scoring.op.clone());
        self.emit(op, &inputs, ElementType::F32, shape)
    }

    /// The scores after their edits, for an operator that has them as an output.
    pub fn attention_scores(&mut self, heads: [ValueId; 3], scoring: &Scoring) -> Result<ValueId> {
        let inputs = self.attention_inputs(heads, scoring)?;
        self.scores(&scoring.op, &inputs)
    }

    /// The softmax of [`Self::attention_scores`].
    pub fn attention_weights(&mut self, scores: ValueId, guard: NanGuard) -> Result<ValueId> {
        let axis = self.rank(scores) - 1;
        let weights = self.on_floats(Op::Softmax { axis, log: false }, scores)?;
        match guard {
            NanGuard::Off => Ok(weights),
            NanGuard::NoKeys => {
                let peak = self.reduce(Reduction::Max, scores, &[axis])?;
                let sees_no_key = self.equals(peak, f64::NEG_INFINITY)?;
                self.replace(sees_no_key, 0, weights)
            }
            NanGuard::Always => {
                let is_number = self.compare(Comparison::Equal, weights, weights)?;
                self.keep(is_number, weights, 0)
            }
        }
    }

    /// The decomposition of [`Op::Attention`].
    pub fn spell_out_attention(&mut self, op: &Attention, inputs: &[ValueId]) -> Result<ValueId> {
        let scores = self.scores(op, inputs)?;
        let weights = self.attention_weights(scores, op.guard)?;
        self.grouped_product(weights, inputs[2])
    }

    /// Checks the inputs of the op, and gives them its types and its rank.
    fn attention_inputs(&mut self, heads: [ValueId; 3], scoring: &Scoring) -> Result<Vec<ValueId>> {
        let [queries, keys, values] = heads.map(|x| self.shape(x));
        let rank = queries.len();
        let fits = rank >= 3
            && keys.len() == rank
            && values.len() == rank
            && self.same_shape(&queries[..rank - 3], &keys[..rank - 3])
            && self.same_shape(&keys[..rank - 1], &values[..rank - 1])
            && self.same(&queries[rank - 1], &keys[rank - 1])
            && self
                .group_size(&queries[rank - 3], &keys[rank - 3])?
                .is_some();
        ensure!(
            fits,
            InvalidShape,
            "queries {queries:?}, keys {keys:?} and values {values:?} do not fit together"
        );

        let inputs = heads.into_iter().map(|x| self.widen_float(x));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let real = self.same_type(inputs[0], inputs[1])?;
        let scores = [&queries[..rank - 1], &keys[rank - 2..rank - 1]].concat();
        for (edit, input) in scoring.op.edits() {
            let element_type = match edit {
                ScoreEdit::Cap(_) => continue,
                ScoreEdit::Add => real,
                ScoreEdit::Mask { .. } => ElementType::Bool,
                ScoreEdit::Window { .. } => ElementType::I64,
            };
            let operand = self.cast(scoring.operands[input - 3], element_type)?;
            self.check_broadcasts(operand, &scores)?;
            inputs.push(self.raise_rank(operand, rank)?);
        }
        Ok(inputs)
    }

    /// How many heads share their keys, if the groups divide them.
    fn group_size(&self, heads: &Length, groups: &Length) -> Result<Option<usize>> {
        if let Some(size) = heads.exact_div(groups).and_then(|it| it.fixed()) {
            return Ok(Some(size));
        }
        let (heads, groups) = (self.fixed(heads)?, self.fixed(groups)?);
        Ok((groups > 0 && heads.is_multiple_of(groups)).then(|| heads / groups))
    }

    /// `[.., H, Q, K]` times `[.., G, K, N]`. The heads of a group are one long matrix.
    pub fn grouped_product(&mut self, left: ValueId, right: ValueId) -> Result<ValueId> {
        let (mut result, mut grouped) = (self.shape(left), self.shape(right));
        let rank = result.len();
        let size = self.group_size(&result[rank - 3], &grouped[rank - 3])?;
        let (depth, columns) = (result[rank - 1].clone(), grouped[rank - 1].clone());
        result[rank - 1] = columns.clone();
        if depth.is(0) {
            return self.zeros(self.element_type(right), &result);
        }

        grouped[rank - 2] = &result[rank - 2] * size.unwrap_or(1);
        let left = self.reshape(left, &[&grouped[..rank - 1], &[depth]].concat())?;
        let element_type = self.element_type(right);
        let left = self.cast(left, element_type)?;
        let product = self.emit(Op::MatMul, &[left, right], element_type, grouped)?;
        self.reshape(product, &result)
    }

    fn scores(&mut self, op: &Attention, inputs: &[ValueId]) -> Result<ValueId> {
        let rank = self.rank(inputs[0]);
        let mut order: Vec<_> = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        let queries = self.with_number(Binary::Mul, inputs[0], op.scale)?;
        let columns = self.transpose(inputs[1], &order)?;

        let mut scores = self.grouped_product(queries, columns)?;
        for (edit, input) in op.edits() {
            scores = match edit {
                ScoreEdit::Cap(cap) => {
                    let shrunk = self.with_number(Binary::Div, scores, cap)?;
                    let bounded = self.unary(Unary::Tanh, shrunk)?;
                    self.with_number(Binary::Mul, bounded, cap)?
                }
                ScoreEdit::Add => self.binary(Binary::Add, scores, inputs[input])?,
                ScoreEdit::Mask { hides: true, fill } => {
                    self.replace(inputs[input], fill, scores)?
                }
                ScoreEdit::Mask { hides: false, fill } => self.keep(inputs[input], scores, fill)?,
                ScoreEdit::Window { before, after } => {
                    self.keep_window(scores, inputs[input], [before, after])?
                }
            };
        }
        Ok(scores)
    }

    fn keep_window(
        &mut self,
        mut scores: ValueId,
        start: ValueId,
        [before, after]: [Option<u32>; 2],
    ) -> Result<ValueId> {
        let (shape, rank) = (self.shape(scores), self.rank(scores));
        let keys = self.positions(&shape[rank - 1], rank - 1, rank)?;
        let queries = self.positions(&shape[rank - 2], rank - 2, rank)?;
        let queries = self.binary(Binary::Add, queries, start)?;
        for (reach, later, earlier) in [(after, keys, queries), (before, queries, keys)] {
            if let Some(reach) = reach {
                let limit = self.with_number(Binary::Add, earlier, reach)?;
                let is_seen = self.compare(Comparison::LessOrEqual, later, limit)?;
                scores = self.keep(is_seen, scores, f64::NEG_INFINITY)?;
            }
        }
        Ok(scores)
    }

    /// Rotary positions: turns pairs from the front of the last axis of `x`, one for each entry on
    /// the last axis of the cosines and sines. A pair is two neighbours if `interleaved`, and
    /// otherwise one element from each half.
    pub fn rotate(
        &mut self,
        x: ValueId,
        factors: [ValueId; 2],
        interleaved: bool,
    ) -> Result<ValueId> {
        let (x, mut shape) = (self.widen_float(x)?, self.shape(x));
        let depth = shape.pop().unwrap_or(0.into());
        let half = self.shape(factors[0]).pop().unwrap_or(1.into());
        let (last, rotated) = (shape.len(), &half * 2);
        ensure!(
            self.at_most(&rotated, &depth),
            InvalidShape,
            "it cannot rotate {rotated} of a head's {depth} elements"
        );

        // The two members of each pair lie along an axis of their own.
        let axis = last + usize::from(interleaved);
        let mut pairs = [&shape[..], &[half]].concat();
        let mut factors = factors;
        for factor in &mut factors {
            self.check_broadcasts(*factor, &pairs)?;
            let mut own = self
                .raise_rank(*factor, last + 1)
                .map(|it| self.shape(it))?;
            own.insert(axis, 1.into());
            let wide = self.cast(*factor, self.element_type(x))?;
            *factor = self.reshape(wide, &own)?;
        }
        pairs.insert(axis, 2.into());
        let front = self.narrow(x, last, 0, &rotated)?;
        let front = self.reshape(front, &pairs)?;
        let turned = self.turn_pairs(front, factors, axis)?;

        shape.push(rotated.clone());
        let turned = self.reshape(turned, &shape)?;
        let rest = self.narrow(x, last, &rotated, depth - &rotated)?;
        self.concat(&[turned, rest], last)
    }

    /// `[a, b]` along `axis` becomes `[a cos - b sin, b cos + a sin]`, in maps that need no copy.
    pub fn turn_pairs(
        &mut self,
        pairs: ValueId,
        [cosines, sines]: [ValueId; 2],
        axis: usize,
    ) -> Result<ValueId> {
        let signs = self.vector(&[-1.0, 1.0])?;
        let signs = self.cast(signs, self.element_type(pairs))?;
        let signs = self.along(signs, axis, self.rank(pairs))?;
        let sines = self.binary(Binary::Mul, sines, signs)?;
        let swapped = self.reverse(pairs, axis)?;
        let own = self.binary(Binary::Mul, pairs, cosines)?;
        let other = self.binary(Binary::Mul, swapped, sines)?;
        self.binary(Binary::Add, own, other)
    }
}
