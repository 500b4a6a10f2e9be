//! The distinct entries of a tensor, which the host finds between two stages.

use std::cmp::Ordering;

use microtome_convert::Element;

use super::counting::{Entries, stand_in_for_entries};
use super::prelude::*;
use crate::ir::{Constant, Tensor};

pub const OPERATORS: &[Operator] = &[Operator::new("Unique", 1, unique_shapes)
    .with(&["axis sorted"])
    .on_host(unique)];

fn unique_shapes(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, count) = (call.input(0)?, graph.unknown_length());
    let entries = match call.attributes.int("axis")? {
        Some(axis) => graph.shape(x).swap_remove(axis_among(axis, graph.rank(x))?),
        None => graph.elements(x),
    };
    let mut outputs = vec![stand_in_for_entries(graph, call, count.clone())?];
    for length in [&count, &entries, &count] {
        outputs.push(graph.unknown(ElementType::I64, vec![length.clone()])?);
    }
    Ok(outputs)
}

fn unique(call: &HostCall) -> Result<Vec<Tensor>> {
    match call.input(0)?.tensor_type().element_type {
        ElementType::U64 => distinct(call, &call.converted(0, ElementType::U64)?, u64::cmp),
        // Every NaN is one value, which comes last.
        float if float.is_float() => {
            distinct(call, &call.converted(0, ElementType::F64)?, |a: &f64, b| {
                a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            })
        }
        _ => distinct(call, &call.converted(0, ElementType::I64)?, i64::cmp),
    }
}

fn distinct<T: Element>(
    call: &HostCall,
    keys: &Constant,
    compare: impl Fn(&T, &T) -> Ordering,
) -> Result<Vec<Tensor>> {
    let entries = Entries::of(call)?;
    let (keys, [outer, size, inner]) = (keys.elements::<T>(), entries.around);
    let entry =
        |index| (0..outer).flat_map(move |line| &keys[(line * size + index) * inner..][..inner]);
    let compare_entries = |&a: &usize, &b: &usize| {
        if outer * inner == 1 {
            return compare(&keys[a], &keys[b]);
        }
        let mut orders = entry(a).zip(entry(b)).map(|(a, b)| compare(a, b));
        orders
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    };

    let _lists = call.budget.charge(size * 56, "finding distinct entries")?;
    let mut order: Vec<_> = (0..size).collect();
    order.sort_by(compare_entries);
    call.check_cancelled()?;
    let mut groups: Vec<_> = order
        .chunk_by(|a, b| compare_entries(a, b).is_eq())
        .collect();
    if !call.step.attributes.flag("sorted", true)? {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; size];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&index| inverse[index] = number);
    }

    let list = |numbers: &mut dyn ExactSizeIterator<Item = usize>, label| -> Result<Tensor> {
        let list = Tensor::collect(&[numbers.len()], numbers.map(|it| it as i64), call.budget)?;
        Ok(list.with_open_axis(0, label))
    };
    let firsts = groups.iter().map(|group| group[0]);
    Ok(vec![
        entries.pick(call, firsts.clone())?,
        list(&mut firsts.clone(), call.label())?,
        list(&mut inverse.into_iter(), entries.label(call))?,
        list(&mut groups.iter().map(|group| group.len()), call.label())?,
    ])
}
