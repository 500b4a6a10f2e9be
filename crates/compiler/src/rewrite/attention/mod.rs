//! Attention and rotary positions, as exporters spell them.

mod rotary;
mod scores;

use microtome_convert::ElementType;

use self::scores::{Scores, unscaled};
use super::pattern::{Match, Pattern, Variable, either, node, reshaped, sole};
use super::rewriter::{Rewriter, Rule, rule};
use super::views::view_of;
use crate::emit::{Scoring, strides_of};
use crate::error::Result;
use crate::ir::{Binary, Comparison, Length, NanGuard, Op, ScoreEdit, ValueId};

const SCORES: Variable = Variable(0);
const SOFTMAX: Variable = Variable(1);
const WEIGHTS: Variable = Variable(2);
const VALUES: Variable = Variable(3);
const GUARDED: Variable = Variable(4);

pub fn rules() -> Vec<Rule> {
    let softmax = node!(Op::Softmax { log: false, .. }, SCORES).named(SOFTMAX);
    let is_number = node!(Op::Compare(Comparison::Equal), GUARDED, GUARDED);
    let thrice_read = reshaped(&softmax).such_that(|graph, value| graph.readers(value) == 3);
    let guarded = node!(Op::Select, is_number, thrice_read.named(GUARDED), 0.0);
    let weights = sole(reshaped(either([softmax, guarded])));
    let weights = either([rounded(weights.clone()), weights]).named(WEIGHTS);
    vec![
        rule(node!(Op::MatMul, weights, VALUES), attention),
        rotary::rule(),
    ]
}

/// A value that is rounded to half precision and widened again, which attention need not do.
fn rounded(pattern: Pattern) -> Pattern {
    let half = sole(node!(Op::Cast, pattern)).such_that(|graph, value| {
        matches!(
            graph.element_type(value),
            ElementType::F16 | ElementType::Bf16
        )
    });
    sole(reshaped(node!(Op::Cast, reshaped(half))))
}

fn attention(graph: &mut Rewriter, found: Match, root: ValueId) -> Result<Option<ValueId>> {
    let weights = graph.shape(found[WEIGHTS]);
    let (leading, matrix) = weights.split_at(weights.len() - 2);
    let is_over_keys = matches!(
        graph.producer(found[SOFTMAX]).map(|node| &node.op),
        Some(&Op::Softmax { axis, .. }) if graph.around(found[SOFTMAX], axis)[1..] == [matrix[1].clone(), 1.into()]
    );
    let is_single = |value| graph.element_type(value) == ElementType::F32;
    let fits = is_over_keys
        && graph.shape(root).starts_with(leading)
        && [root, found[SCORES]].into_iter().all(is_single);
    let Some(scores) = fits
        .then(|| Scores::trace(graph, found[SCORES], matrix))
        .flatten()
    else {
        return Ok(None);
    };

    // Reshapes on the way may cut the leading axes anew, as Swin's do for its windows.
    let shapes = scores.edits.iter().map(|edit| &edit.shape[..]);
    let finest = shapes.chain([&weights[..]]).max_by_key(|shape| shape.len());
    let mut shape = finest.unwrap_or(&weights).to_vec();
    if shape.len() < 3 {
        shape.insert(0, 1.into());
    }
    let guard = match found.get(GUARDED) {
        Some(_) => NanGuard::Always,
        None => NanGuard::Off,
    };
    let Some(mut scoring) = scoring(graph, &scores, &shape, guard)? else {
        return Ok(None);
    };

    let mut scale = |graph: &mut Rewriter, value| {
        let (source, factor) = unscaled(graph, value);
        scoring.op.scale *= factor;
        let shape = graph.shape(value);
        graph.reshape(source, &shape)
    };
    let queries = scale(graph, scores.factors[0])?;
    let columns = scale(graph, scores.factors[1])?;
    let keys = transposed(graph, columns)?;
    let keys = scale(graph, keys)?;

    let common = &shape[..shape.len() - 2];
    let queries = stacked(graph, queries, &scores.leading, common)?;
    let keys = stacked(graph, keys, &scores.leading, common)?;
    let values = stacked(graph, found[VALUES], leading, common)?;
    let [keys, values] = unrepeated(graph, [keys, values])?;
    graph.attention([queries, keys, values], &scoring).map(Some)
}

/// The edits, if their operands can broadcast to scores of `shape`.
fn scoring(
    graph: &mut Rewriter,
    scores: &Scores,
    shape: &[Length],
    guard: NanGuard,
) -> Result<Option<Scoring>> {
    let mut scoring = Scoring::new(scores.scale, guard);
    for edit in &scores.edits {
        scoring.op.edits.push(edit.kind);
        let Some(mut operand) = edit.operand else {
            continue;
        };
        let Some(own) = regrouped(&graph.shape(operand), &edit.shape, shape) else {
            return Ok(None);
        };
        if edit.kind == ScoreEdit::Add {
            operand = graph.with_number(Binary::Mul, operand, edit.factor)?;
        }
        scoring.operands.push(graph.reshape(operand, &own)?);
    }
    Ok(Some(scoring))
}

/// The shape that broadcasts to `to` as `own` does to `from`, which has as many elements.
fn regrouped(own: &[Length], from: &[Length], to: &[Length]) -> Option<Vec<Length>> {
    let mut axes =
        (from.iter().rev()).zip(own.iter().rev().map(Some).chain(std::iter::repeat(None)));
    let (mut left, mut repeats) = (Length::from(1), false);
    let mut result = to.to_vec();
    for length in result.iter_mut().rev().filter(|length| !length.is(1)) {
        while left.exact_div(length).is_none() {
            let (whole, own) = axes.find(|(whole, _)| !whole.is(1))?;
            let next_repeats = own.is_none_or(|own| own.is(1));
            if !left.is(1) && next_repeats != repeats || !next_repeats && own != Some(whole) {
                return None;
            }
            (left, repeats) = (left * whole, next_repeats);
        }
        left = left.exact_div(length)?;
        if repeats {
            *length = 1.into();
        }
    }
    Some(result)
}

/// `columns` with its last two axes swapped, which mostly undoes a transpose.
fn transposed(graph: &mut Rewriter, columns: ValueId) -> Result<ValueId> {
    fn swapped<T>(mut list: Vec<T>) -> Vec<T> {
        let length = list.len();
        list.swap(length - 2, length - 1);
        list
    }

    let shape = graph.shape(columns);
    if let Some((written, view)) = view_of(graph, columns)
        && let Some(source) = graph.writer(columns).map(|node| node.inputs[0])
        && written.ends_with(&shape[shape.len() - 2..])
        && graph.shape(source) == swapped(written)
        && swapped(view.strides) == strides_of(&graph.shape(source))
    {
        return graph.reshape(source, &swapped(shape));
    }
    graph.transpose(columns, &swapped(Vec::from_iter(0..shape.len())))
}

/// The matrices of `x`, broadcast to the `leading` axes of their product, under the `common` ones.
fn stacked(
    graph: &mut Rewriter,
    x: ValueId,
    leading: &[Length],
    common: &[Length],
) -> Result<ValueId> {
    let matrix = graph.shape(x).split_off(leading.len());
    let whole = graph.expand(x, &[leading, &matrix].concat())?;
    graph.reshape(whole, &[common, &matrix].concat())
}

/// The keys and values from before a view repeated each for several heads, if one did.
fn unrepeated(graph: &mut Rewriter, heads: [ValueId; 2]) -> Result<[ValueId; 2]> {
    let repetition = |value| {
        let (mut written, view) = view_of(graph, value)?;
        let mut shape = graph.shape(value);
        let head_axis = shape.len() - 3;
        let head: Length = shape[head_axis + 1..].iter().product();
        let spacings = strides_of(&written);
        let is_repeat = |&axis: &usize| {
            spacings[axis] == head && view.strides[axis].is(0) && !written[axis].is(1)
        };
        let axis = (0..written.len()).find(is_repeat)?;

        let count = std::mem::replace(&mut written[axis], 1.into()).fixed()?;
        shape[head_axis] = shape[head_axis].exact_div(&count.into())?;
        Some((count, graph.writer(value)?.inputs[0], written, view, shape))
    };
    let [Some(keys), Some(values)] = heads.map(repetition) else {
        return Ok(heads);
    };
    if keys.0 != values.0 {
        return Ok(heads);
    }
    let [keys, values] = [keys, values].map(|(_, source, written, view, shape)| {
        let once = graph.view(source, view.offset, &written, &view.strides)?;
        graph.reshape(once, &shape)
    });
    Ok([keys?, values?])
}
