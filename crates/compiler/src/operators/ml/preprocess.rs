//! The steps of a scikit-learn pipeline around its model.

use microtome_convert::Element;

use super::feature_rows;
use super::linear::precise_rows;
use crate::operators::ANY;
use crate::operators::normalization::divide_unless_zero;
use crate::operators::prelude::*;
use crate::operators::reduce::{l1_norm, l2_norm};

pub const OPERATORS: &[Operator] = &[
    Operator::ml("ArrayFeatureExtractor", 2, extract_features),
    Operator::ml("Binarizer", 1, binarize).with(&["threshold"]),
    Operator::ml("FeatureVectorizer", ANY, join_features).with(&["inputdimensions"]),
    Operator::ml("Imputer", 1, impute).with(&[
        "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
    ]),
    // A default string is unused where the values are numbers.
    Operator::ml("LabelEncoder", 1, encode_labels).with(&[
        "keys_floats keys_int64s keys_tensor values_floats values_int64s values_tensor",
        "default_float default_int64 default_string default_tensor",
    ]),
    Operator::ml("Normalizer", 1, normalize).with(&["norm"]),
    Operator::ml("OneHotEncoder", 1, encode_one_hot).with(&["cats_int64s zeros"]),
    Operator::ml("Scaler", 1, scale).with(&["offset scale"]),
    Operator::ml("ZipMap", 1, zip_map).with(&["classlabels_int64s classlabels_strings"]),
];

/// An attribute that has one entry, or one for each feature of `x`, in the type of `x`.
fn per_feature<T: Element>(
    graph: &mut Emitter,
    x: ValueId,
    list: &[T],
    name: &str,
) -> Result<ValueId> {
    ensure!(
        !list.is_empty(),
        InvalidModel,
        "attribute {name} is missing"
    );
    let shape = graph.shape(x);
    ensure!(
        list.len() == 1
            || (shape.len() <= 2
                && shape
                    .last()
                    .is_some_and(|last| graph.same(last, list.len()))),
        InvalidShape,
        "{name} has {} entries, which do not fit an input of {shape:?}",
        list.len()
    );
    let vector = graph.literal(
        &[list.len()][..usize::from(list.len() > 1)],
        list.iter().copied(),
    )?;
    graph.cast(vector, graph.element_type(x))
}

fn scale(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut x = call.input(0)?;
    if graph.element_type(x) != ElementType::F64 {
        x = graph.cast(x, ElementType::F32)?;
    }
    let offset = per_feature(graph, x, call.attributes.floats("offset")?, "offset")?;
    let scale = per_feature(graph, x, call.attributes.floats("scale")?, "scale")?;
    let centred = graph.binary(Binary::Sub, x, offset)?;
    let y = graph.binary(Binary::Mul, centred, scale)?;
    Ok(vec![graph.cast(y, ElementType::F32)?])
}

fn impute(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, attributes) = (call.input(0)?, call.attributes);
    let (imputed, replaced) = if graph.element_type(x).is_float() {
        let imputed = per_feature(
            graph,
            x,
            attributes.floats("imputed_value_floats")?,
            "imputed_value_floats",
        )?;
        let replaced = attributes.float_or("replaced_value_float", 0.0)?;
        if replaced.is_nan() {
            let is_number = graph.compare(Comparison::Equal, x, x)?;
            return Ok(vec![graph.select(is_number, x, imputed)?]);
        }
        (imputed, graph.literal(&[], [replaced])?)
    } else {
        let imputed = per_feature(
            graph,
            x,
            attributes.ints("imputed_value_int64s")?,
            "imputed_value_int64s",
        )?;
        (
            imputed,
            graph.literal(&[], [attributes.int_or("replaced_value_int64", 0)?])?,
        )
    };
    let replaced = graph.cast(replaced, graph.element_type(x))?;
    let is_missing = graph.compare(Comparison::Equal, x, replaced)?;
    Ok(vec![graph.select(is_missing, imputed, x)?])
}

fn binarize(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let element_type = graph.element_type(x);
    let real = if element_type.is_float() {
        x
    } else {
        graph.cast(x, ElementType::F64)?
    };
    let above = graph.exceeds(real, call.attributes.float_or("threshold", 0.0)?)?;
    Ok(vec![graph.cast(above, element_type)?])
}

fn normalize(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    type Norm = fn(&mut Emitter, ValueId, &[usize]) -> Result<ValueId>;
    let norms: [(&str, Norm); 3] = [
        ("MAX", |graph, x, axes| {
            graph.reduce(Reduction::Max, x, axes)
        }),
        ("L1", l1_norm),
        ("L2", l2_norm),
    ];
    let x = precise_rows(graph, call)?;
    let norm = call.attributes.choice("norm", &norms)?(graph, x, &[1])?;
    let y = divide_unless_zero(graph, x, norm)?;
    let y = graph.cast(y, ElementType::F32)?;
    Ok(vec![graph.reshape(y, &graph.shape(call.input(0)?))?])
}

fn extract_features(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    let rank = graph.rank(x);
    ensure!(rank > 0, InvalidShape, "a scalar has no features");
    let x = graph.raise_rank(x, 2)?;
    let last = graph.rank(x) - 1;
    let list = graph.flatten(indices)?;
    Ok(vec![graph.gather(x, list, last)?])
}

fn join_features(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (inputs, widths) = (call.all_inputs()?, call.attributes.ints("inputdimensions")?);
    ensure!(
        widths.len() == inputs.len(),
        InvalidModel,
        "it has {} inputdimensions for {} inputs",
        widths.len(),
        inputs.len()
    );
    let mut parts = Vec::new();
    for (&input, &width) in inputs.iter().zip(widths) {
        let input = graph.raise_rank(input, 2)?;
        let ([rows, size, inner], width) =
            (graph.around(input, 1), length(width, "inputdimensions")?);
        let matrix = graph.reshape(input, &shape![&rows, &size * &inner])?;
        // A wider input is cut and a narrower one is padded.
        let kept = (size * inner).minimum(width);
        let matrix = graph.narrow(matrix, 1, 0, &kept)?;
        parts.extend([
            graph.cast(matrix, ElementType::F32)?,
            graph.zeros(ElementType::F32, &[rows, Length::from(width) - kept])?,
        ]);
    }
    Ok(vec![graph.concat(&parts, 1)?])
}

/// The map's values, as a tensor. Its keys never reach the device, so they may be strings.
fn zip_map(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = feature_rows(graph, call)?;
    let labels = call.attributes.ints("classlabels_int64s")?.len()
        + call.attributes.texts("classlabels_strings")?.len();
    let columns = &graph.shape(x)[1];
    ensure!(
        graph.same(labels, columns),
        InvalidShape,
        "it has {labels} labels for {columns} columns"
    );
    Ok(vec![graph.cast(x, ElementType::F32)?])
}

/// The position in the file's list `keys` of each element of `x`, or the list's length if it is absent.
fn positions(graph: &mut Emitter, x: ValueId, keys: ValueId, strict: bool) -> Result<ValueId> {
    let count = graph.fixed_elements(keys)?;
    let working = if graph.element_type(keys).is_float() {
        ElementType::F64
    } else {
        ElementType::I64
    };
    let (x, keys) = (graph.cast(x, working)?, graph.cast(keys, working)?);
    let keys = graph.reshape(keys, &[count])?;
    let known = graph.known(keys)?;
    let _order = graph.budget.charge_heap(count * 24, "sorting keys")?;
    graph.spend(count)?;
    let order = match working {
        ElementType::F64 => ascending::<f64>(known.elements()),
        _ => ascending::<i64>(known.elements()),
    };
    ensure!(
        order.len() == count && count > 0,
        Unsupported,
        "its keys must be distinct, and there must be one"
    );

    let order: Vec<i64> = order
        .into_iter()
        .chain([count])
        .map(|index| index as i64)
        .collect();
    let (picks, order) = (graph.vector(&order[..count])?, graph.vector(&order)?);
    let sorted = graph.gather(keys, picks, 0)?;
    let lookup = Op::Lookup {
        keys: graph.known(sorted)?,
        strict,
    };
    let ranks = graph.emit(lookup, &[x], ElementType::I64, graph.shape(x))?;
    graph.gather(order, ranks, 0)
}

/// The positions of the distinct keys in ascending order, with NaN last.
fn ascending<T: PartialOrd>(keys: &[T]) -> Vec<usize> {
    let is_nan = |index: usize| keys[index].partial_cmp(&keys[index]).is_none();
    let compare = |a: usize, b: usize| {
        keys[a]
            .partial_cmp(&keys[b])
            .unwrap_or(is_nan(a).cmp(&is_nan(b)))
    };
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by(|&a, &b| compare(a, b));
    order.dedup_by(|a, b| compare(*a, *b).is_eq());
    order
}

fn encode_one_hot(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let list = call.attributes.ints("cats_int64s")?;
    let categories = graph.vector(list)?;
    let found = positions(graph, x, categories, !call.attributes.flag("zeros", true)?)?;
    let found = graph.reshape(found, &[&graph.shape(x)[..], &shape![1]].concat())?;
    let columns = graph.literal(&[list.len()], 0i64..)?;
    let hot = graph.compare(Comparison::Equal, found, columns)?;
    Ok(vec![graph.cast(hot, ElementType::F32)?])
}

fn encode_labels(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, attributes) = (call.input(0)?, call.attributes);
    let mut list = |name: &str| {
        let [tensor, floats, ints] =
            ["tensor", "floats", "int64s"].map(|form| format!("{name}_{form}"));
        let list = match attributes.tensor(&tensor)? {
            Some(tensor) => graph.constant(tensor.clone())?,
            None if attributes.has(&floats) => graph.vector(attributes.floats(&floats)?)?,
            None => graph.vector(attributes.ints(&ints)?)?,
        };
        graph.flatten(list)
    };
    let (keys, values) = (list("keys")?, list("values")?);
    graph.same_type(x, keys)?;
    ensure!(
        graph.elements(keys) == graph.elements(values),
        InvalidModel,
        "its keys and values differ in number"
    );

    let element_type = graph.element_type(values);
    let default = match attributes.tensor("default_tensor")? {
        Some(tensor) => graph.constant(tensor.clone())?,
        None if element_type.is_float() => {
            graph.vector(&[attributes.float_or("default_float", -0.0)?])?
        }
        None => graph.vector(&[attributes.int_or("default_int64", -1)?])?,
    };
    let default = graph.cast(default, element_type)?;
    let default = graph.reshape(default, &[1])?;
    let table = graph.concat(&[values, default], 0)?;
    let found = positions(graph, x, keys, false)?;
    Ok(vec![graph.gather(table, found, 0)?])
}
