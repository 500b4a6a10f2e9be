//! Weights of a few bits, with a scale for each block of a row.

use super::{count, plus};
use crate::emit::BlockMatrix;
use crate::evaluate::block_code;
use crate::ir::{Constant, TensorType};
use crate::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::microsoft("GatherBlockQuantized", 4, gather)
        .with(&["bits block_size gather_axis quantize_axis"])
        .on_stored_types(),
    Operator::microsoft("MatMulBnb4", 3, matmul_by_table)
        .with(&["K N block_size quant_type training_mode transB"]),
    Operator::microsoft("MatMulNBits", 6, matmul)
        .with(&["K N accuracy_level bits block_size weight_prepacked"]),
];

/// The `accuracy_level` that allows the input to be rounded to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// What the codes of bitsandbytes' FP4 stand for, in twelfths. The top bit is the sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// What those of its NF4 stand for: quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn bits(call: &Call) -> Result<usize> {
    match call.attributes.int_or("bits", 4)? {
        bits @ (2 | 4 | 8) => length(bits, "bits"),
        bits => bail!(Unsupported, "bits = {bits} is not supported"),
    }
}

/// A constant input of this type, whose elements are as many as those of `shape`.
fn weight(
    graph: &mut Emitter,
    value: ValueId,
    element_type: ElementType,
    shape: &[usize],
    what: &str,
) -> Result<Constant> {
    let needed = TensorType::checked(element_type, shape.to_vec())?;
    ensure!(
        graph.element_type(value) == element_type
            && graph.same(graph.elements(value), needed.elements()),
        InvalidShape,
        "its {what} is {}, and must be {needed}",
        graph.tensor_type(value)
    );
    let value = graph.reshape(value, shape)?;
    graph.known(value)
}

fn block_matrix(graph: &mut Emitter, call: &Call) -> Result<BlockMatrix> {
    use ElementType::{F32, I32, U8};
    call.attributes.only("weight_prepacked", 0)?;
    let (rows, depth) = (count(call, "N")?, count(call, "K")?);
    let (bits, block) = (bits(call)?, count(call, "block_size")?);
    ensure!(
        block.is_multiple_of(8),
        InvalidModel,
        "block_size cannot be {block}"
    );
    let blocks = depth.div_ceil(block);

    let zero_points = call
        .optional(3)
        .map(|points| match graph.element_type(points) {
            U8 => weight(
                graph,
                points,
                U8,
                &[rows, (blocks * bits).div_ceil(8)],
                "zero_points",
            ),
            _ => weight(graph, points, F32, &[rows, blocks], "zero_points"),
        });
    let groups = call.optional(4).map(|groups| {
        let groups = graph.flatten(groups)?;
        let used = graph.elements(groups).minimum(depth);
        let groups = graph.narrow(groups, 0, 0, used)?;
        let groups = weight(graph, groups, I32, &[depth], "g_idx")?;
        let is_block = |&group: &i32| usize::try_from(group).is_ok_and(|it| it < blocks);
        ensure!(
            groups.elements().iter().all(is_block),
            InvalidModel,
            "its g_idx names a block outside its {blocks}"
        );
        Ok(groups)
    });
    Ok(BlockMatrix {
        depth,
        bits,
        block,
        codes: weight(
            graph,
            call.input(1)?,
            U8,
            &[rows, blocks, block * bits / 8],
            "input B",
        )?,
        scales: weight(graph, call.input(2)?, F32, &[rows, blocks], "scales")?,
        zero_points: zero_points.transpose()?,
        groups: groups.transpose()?,
    })
}

fn matmul(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, matrix) = (graph.single(call.input(0)?)?, block_matrix(graph, call)?);
    let layer = matrix.as_layer(call.attributes.int_or("accuracy_level", 0)? == INT8_ACCURACY);
    let (mut shape, rows) = (graph.shape(x), matrix.codes.shape()[0]);
    let y = match (layer, shape.pop()) {
        (Some(layer), Some(depth)) if graph.same(&depth, matrix.depth) => {
            shape.push(rows.into());
            graph.emit(Op::BlockDense(layer), &[x], ElementType::F32, shape)?
        }
        _ => graph.dense_of_dequantized(x, matrix)?,
    };
    Ok(vec![plus(graph, y, call.optional(5))?])
}

/// Here blocks run on from one row into the next, and a byte has its first code in its high bits.
fn matmul_by_table(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("transB", 1)?;
    let (shape, block) = (
        [count(call, "N")?, count(call, "K")?],
        count(call, "block_size")?,
    );
    let elements = TensorType::checked(ElementType::F32, shape.to_vec())?.elements();
    let codes = weight(
        graph,
        call.input(1)?,
        ElementType::U8,
        &[elements.div_ceil(2)],
        "input B",
    )?;
    let scales = weight(
        graph,
        call.input(2)?,
        ElementType::F32,
        &[elements.div_ceil(block)],
        "absmax",
    )?;
    let is_normal = call.attributes.flag("quant_type", false)?;
    let table = match is_normal {
        true => NF4,
        false => std::array::from_fn(|code| FP4_TWELFTHS[code % 8] / [12.0, -12.0][code / 8]),
    };
    let recipe = ("table", codes.id(), scales.id(), block, is_normal);
    let weights = graph.derived_weight(recipe, &shape, move |matrix| {
        let (codes, scales) = (codes.passing()?, scales.passing()?);
        let (codes, scales) = (codes.bytes(), scales.elements::<f32>());
        for (index, element) in matrix.iter_mut().enumerate() {
            *element = table[usize::from(block_code(codes, index ^ 1, 4))] * scales[index / block];
        }
        Ok(())
    })?;
    Ok(vec![graph.dense(call.input(0)?, weights)?])
}

/// The codes of `x` as `F32`. Those of a `U8` tensor are packed along its last axis.
fn unpack(graph: &mut Emitter, x: ValueId, bits: usize) -> Result<ValueId> {
    if graph.element_type(x) != ElementType::U8 || bits == 8 {
        return graph.cast(x, ElementType::F32);
    }
    let (mut shape, each) = (graph.shape(x), 8 / bits);
    let codes = (0..=u8::MAX)
        .flat_map(|byte| (0..each).map(move |index| f32::from(block_code(&[byte], index, bits))));
    let table = graph.literal(&[256, each], codes)?;
    let bytes = graph.cast(x, ElementType::I32)?;
    let codes = graph.gather(table, bytes, 0)?;
    if let Some(last) = shape.last_mut() {
        *last = &*last * each;
    }
    graph.reshape(codes, &shape)
}

/// Only the entries that are picked are dequantized, so a table of embeddings stays small.
fn gather(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (data, bits) = (call.input(0)?, bits(call)?);
    let (rank, is_bytes) = (
        graph.rank(data),
        graph.element_type(data) == ElementType::U8,
    );
    let axis = axis_among(call.attributes.int_or("gather_axis", 0)?, rank)?;
    let blocked = axis_among(call.attributes.int_or("quantize_axis", 1)?, rank)?;
    ensure!(
        !is_bytes || bits == 8 || axis < rank - 1,
        Unsupported,
        "gathering along the packed axis is not supported"
    );
    let size = graph.fixed(&graph.shape(data)[axis])? as f64;
    let block = match length(call.attributes.int_or("block_size", 128)?, "block_size")? {
        0 => graph.fixed(&graph.shape(data)[blocked])?.max(1),
        block => block,
    };

    // An index out of range picks zeros.
    let given = graph.cast(call.input(1)?, ElementType::I64)?;
    let list = graph.flatten(given)?;
    let (is_forward, wrapped) = (
        graph.exceeds(list, -1)?,
        graph.with_number(Binary::Add, list, size)?,
    );
    let list = graph.select(is_forward, list, wrapped)?;
    let indices = graph.with_number(Binary::Max, list, 0)?;
    let indices = graph.with_number(Binary::Min, indices, size - 1.0)?;
    let is_inside = graph.compare(Comparison::Equal, list, indices)?;

    let picked = graph.gather(data, indices, axis)?;
    let codes = unpack(graph, picked, bits)?;
    let mut shape = graph.shape(codes);
    // A scale or a zero point for each element that was picked.
    let spread = |graph: &mut Emitter, parameter: ValueId| {
        ensure!(
            graph.rank(parameter) == rank,
            InvalidShape,
            "scales of shape {:?} do not fit its data",
            graph.shape(parameter)
        );
        if blocked == axis {
            let parameter = unpack(graph, parameter, bits)?;
            let blocks = graph.with_number(Binary::Div, indices, block as f64)?;
            return graph.gather(parameter, blocks, axis);
        }
        let picked = match graph.shape(parameter)[axis].is(1) {
            true => parameter,
            false => graph.gather(parameter, indices, axis)?,
        };
        let picked = unpack(graph, picked, bits)?;
        graph.repeat_each(picked, blocked, block, &shape[blocked])
    };
    let centred = match call.optional(3) {
        Some(points) => {
            let points = spread(graph, points)?;
            graph.binary(Binary::Sub, codes, points)?
        }
        None if is_bytes => graph.with_number(Binary::Sub, codes, 1 << (bits - 1))?,
        None => codes,
    };
    let scales = spread(graph, call.input(2)?)?;
    let y = graph.binary(Binary::Mul, centred, scales)?;
    let is_inside = graph.along(is_inside, axis, rank)?;
    let y = graph.keep(is_inside, y, 0)?;
    shape.splice(axis..=axis, graph.shape(given));
    Ok(vec![graph.reshape(y, &shape)?])
}
