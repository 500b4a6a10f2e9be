//! The determinant and the inverse of square matrices, which the host computes between two stages.

use super::prelude::*;
use crate::ir::Tensor;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Det", 1, |graph, call| stand_in(graph, call, 2)).on_host(determinants),
    Operator::microsoft("Inverse", 1, |graph, call| stand_in(graph, call, 0)).on_host(inverses),
];

/// Half precision is left in `F32`.
fn result_type(given: ElementType) -> ElementType {
    if given == ElementType::F64 {
        given
    } else {
        ElementType::F32
    }
}

/// Stands for a tensor like the input, without its last `dropped` axes.
fn stand_in(graph: &mut Emitter, call: &Call, dropped: usize) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let mut shape = graph.shape(x);
    shape.truncate(shape.len().saturating_sub(dropped));
    Ok(vec![
        graph.unknown(result_type(graph.element_type(x)), shape)?,
    ])
}

/// Gauss-Jordan elimination, which makes the identity of the first `size` columns of `rows`. It
/// gives their determinant.
fn eliminate(call: &HostCall, rows: &mut [Vec<f64>], size: usize) -> Result<f64> {
    let mut determinant = 1.0;
    for column in 0..size {
        call.check_cancelled()?;
        let by_size =
            |a: &usize, b: &usize| rows[*a][column].abs().total_cmp(&rows[*b][column].abs());
        let best = (column..size).max_by(by_size).unwrap_or(column);
        rows.swap(column, best);
        let mut pivot_row = std::mem::take(&mut rows[column]);
        let pivot = pivot_row[column];
        // A singular matrix has an inverse of infinities and NaN, and a determinant that stays zero.
        if determinant != 0.0 {
            determinant *= if best == column { pivot } else { -pivot };
        }
        pivot_row.iter_mut().for_each(|element| *element /= pivot);
        for row in rows.iter_mut().filter(|row| !row.is_empty()) {
            let factor = row[column];
            for (element, above) in row.iter_mut().zip(&pivot_row).skip(column) {
                *element -= factor * above;
            }
        }
        rows[column] = pivot_row;
    }
    Ok(determinant)
}

/// The determinant of each matrix or, if `inverts`, its inverse.
fn solve(call: &HostCall, inverts: bool) -> Result<Vec<Tensor>> {
    let (x, numbers) = (call.input(0)?, call.converted(0, ElementType::F64)?);
    let (batch, size) = match *x.shape() {
        [ref batch @ .., rows, columns] if rows == columns => (batch, rows),
        _ => bail!(
            InvalidShape,
            "it takes square matrices, not shape {:?}",
            x.shape()
        ),
    };
    let shape = if inverts { x.shape() } else { batch };
    let count: usize = batch.iter().product();
    let _workspace = call
        .budget
        .charge((count + 2) * (size * size + 1) * 16, "solving matrices")?;

    let (mut results, mut lines) = (Vec::new(), numbers.elements::<f64>().chunks(size.max(1)));
    for _ in 0..count {
        let row = |(index, line): (usize, &[f64])| {
            let identity = (0..size)
                .filter(|_| inverts)
                .map(|column| f64::from(column == index));
            line.iter().copied().chain(identity).collect()
        };
        let mut rows: Vec<Vec<_>> = lines.by_ref().take(size).enumerate().map(row).collect();
        let determinant = eliminate(call, &mut rows, size)?;
        match inverts {
            true => results.extend(rows.iter().flat_map(|row| &row[size..])),
            false => results.push(determinant),
        }
    }
    let y = Tensor::collect(shape, results, call.budget)?;
    Ok(vec![Tensor {
        elements: call.cast(&y, result_type(x.tensor_type().element_type))?,
        labels: x.labels[..shape.len()].to_vec(),
        ..y
    }])
}

fn determinants(call: &HostCall) -> Result<Vec<Tensor>> {
    solve(call, false)
}

fn inverses(call: &HostCall) -> Result<Vec<Tensor>> {
    solve(call, true)
}
