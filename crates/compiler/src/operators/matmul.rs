//! Matrix products.

use super::indexing::take_along;
use super::prelude::*;
use super::quantization::IntegerLayer;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Gemm", 3, gemm).with(&["alpha beta transA transB"]),
    Operator::new("GroupedMatMul", 4, by_groups).with(&["transB"]),
    Operator::new("MatMul", 2, |graph, call| {
        Ok(vec![matmul(graph, call.input(0)?, call.input(1)?)?])
    }),
];

/// NumPy's `matmul`.
pub fn matmul(graph: &mut Emitter, a: ValueId, b: ValueId) -> Result<ValueId> {
    let (left, right) = (graph.rank(a), graph.rank(b));
    ensure!(
        left > 0 && right > 0,
        InvalidShape,
        "it cannot multiply scalars"
    );
    match right {
        2 => by_matrix(graph, a, b, false, None),
        _ => general(graph, a, b),
    }
}

/// `a [.., K]` times a matrix, plus a bias that broadcasts to the result.
fn by_matrix(
    graph: &mut Emitter,
    a: ValueId,
    b: ValueId,
    transposed: bool,
    mut bias: Option<ValueId>,
) -> Result<ValueId> {
    let element_type = graph.same_type(a, b)?;
    let columns_axis = usize::from(!transposed);
    let channels_first = [columns_axis, 1 - columns_axis];

    let y = if let Some(layer) = IntegerLayer::find(graph, a, b, columns_axis, &mut bias)? {
        let weights = graph.transpose(layer.weights, &channels_first)?;
        let shape = graph.dense_shape(a, weights)?;
        let op = Op::QuantizedDense(layer.with_weights(graph, weights)?);
        graph.emit(op, &[layer.input], ElementType::F32, shape)?
    } else if graph.is_constant(b)
        && !graph.is_empty(b)
        && element_type.is_float()
        && element_type != ElementType::F64
    {
        let weights = graph.transpose(b, &channels_first)?;
        graph.dense(a, weights)?
    } else {
        let matrix = graph.transpose(b, &[1 - columns_axis, columns_axis])?;
        general(graph, a, matrix)?
    };
    bias.map_or(Ok(y), |bias| add_bias(graph, y, bias))
}

fn add_bias(graph: &mut Emitter, y: ValueId, bias: ValueId) -> Result<ValueId> {
    graph.check_broadcasts(bias, &graph.shape(y))?;
    graph.binary(Binary::Add, y, bias)
}

fn general(graph: &mut Emitter, a: ValueId, b: ValueId) -> Result<ValueId> {
    let element_type = graph.same_type(a, b)?;
    let (left, right) = (graph.shape(a), graph.shape(b));
    let b = if let [depth] = &right[..] {
        graph.reshape(b, &shape![depth, 1])?
    } else {
        b
    };
    let rank = left.len().max(right.len()).max(2);
    let (a, b) = (graph.raise_rank(a, rank)?, graph.raise_rank(b, rank)?);

    let (a_shape, b_shape) = (graph.shape(a), graph.shape(b));
    ensure!(
        graph.same(&a_shape[rank - 1], &b_shape[rank - 2]),
        InvalidShape,
        "cannot multiply {left:?} by {right:?}"
    );
    let mut shape = graph.broadcast_shapes(&a_shape[..rank - 2], &b_shape[..rank - 2])?;
    let (rows, columns) = (a_shape[rank - 2].clone(), b_shape[rank - 1].clone());
    let inputs = [graph.widen(a)?, graph.widen(b)?];
    let (computed, full) = (
        graph.element_type(inputs[0]),
        [&shape[..], &shape![&rows, &columns]].concat(),
    );
    let y = match a_shape[rank - 1].number() {
        Some(0) => graph.zeros(computed, &full)?,
        _ => graph.emit(Op::MatMul, &inputs, computed, full)?,
    };

    // A vector gives the result no axis.
    shape.extend((left.len() > 1).then_some(rows));
    shape.extend((right.len() > 1).then_some(columns));
    let y = graph.reshape(y, &shape)?;
    graph.cast(y, element_type)
}

fn gemm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (mut a, b) = (call.input(0)?, call.input(1)?);
    let rank = graph.rank(a);
    ensure!(
        graph.rank(b) == 2 && (rank == 2 || (rank > 0 && call.opset >= 29)),
        InvalidShape,
        "it multiplies matrices, not {:?} and {:?}",
        graph.shape(a),
        graph.shape(b)
    );
    let (alpha, beta) = (
        call.attributes.float_or("alpha", 1.0)?,
        call.attributes.float_or("beta", 1.0)?,
    );
    let scalable =
        graph.element_type(a).is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
    ensure!(
        scalable,
        Unsupported,
        "a fractional alpha or beta is not supported for integers"
    );

    let mut order: Vec<_> = (0..rank).collect();
    if call.attributes.flag("transA", false)? && rank > 1 {
        order.swap(rank - 2, rank - 1);
        a = graph.transpose(a, &order)?;
    }
    let transposed = call.attributes.flag("transB", false)?;
    let bias = call.optional(2).filter(|_| beta != 0.0);
    let bias = bias
        .map(|bias| graph.with_number(Binary::Mul, bias, beta))
        .transpose()?;
    let y = if alpha == 1.0 {
        by_matrix(graph, a, b, transposed, bias)?
    } else {
        let product = by_matrix(graph, a, b, transposed, None)?;
        let y = graph.with_number(Binary::Mul, product, alpha)?;
        bias.map_or(Ok(y), |bias| add_bias(graph, y, bias))?
    };
    Ok(vec![y])
}

/// Each row of `[M, K]` times each of the matrices that its `[M, S]` indices choose.
fn by_groups(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, mut weights, chosen) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let shapes = [x, weights, chosen].map(|it| graph.shape(it));
    let ([rows, depth], [groups, _, _], [_, picks]) =
        (&shapes[0][..], &shapes[1][..], &shapes[2][..])
    else {
        bail!(InvalidShape, "its inputs cannot have the shapes {shapes:?}");
    };
    if call.attributes.int_or("transB", 0)? != 0 {
        weights = graph.transpose(weights, &[0, 2, 1])?;
    }
    let result = shape![rows, picks, &graph.shape(weights)[2]];

    // A few rows fetch their matrices, and many are multiplied by all.
    let y = if graph.at_most(rows * picks, groups) {
        let (matrices, x) = (
            graph.gather(weights, chosen, 0)?,
            graph.reshape(x, &shape![rows, 1, 1, depth])?,
        );
        let products = matmul(graph, x, matrices)?;
        graph.reshape(products, &result)?
    } else {
        let products = matmul(graph, x, weights)?;
        let products = graph.transpose(products, &[1, 0, 2])?;
        let chosen = graph.reshape(chosen, &shape![rows, picks, 1])?;
        let chosen = graph.expand(chosen, &result)?;
        take_along(graph, products, chosen, 1)?
    };
    let bias = call
        .optional(3)
        .map(|bias| graph.gather(bias, chosen, 0))
        .transpose()?;
    Ok(vec![bias.map_or(Ok(y), |bias| add_bias(graph, y, bias))?])
}
