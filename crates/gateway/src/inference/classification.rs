//! Triton's classification extension: an output's best classes, each as `SCORE:INDEX[:LABEL]`.

use microtome::Tensor;

use super::{Datatype, Output, Port};
use crate::failure::{Result, fail};

pub fn best(port: &Port, tensor: &Tensor, count: usize) -> Result<Output> {
    let Some(scores) = Datatype::floats(tensor) else {
        fail!(
            Invalid,
            "output {:?} holds no numbers to classify by",
            port.name
        );
    };
    let batch = tensor.shape().first().copied().filter(|_| port.is_batched);
    let classes = scores.len() / batch.unwrap_or(1).max(1);
    let count = count.min(classes);
    let decimals = if tensor.element_type().is_float() {
        6
    } else {
        0
    };

    let mut texts = Vec::new();
    for row in scores.chunks(classes.max(1)) {
        let mut order = Vec::from_iter(0..classes);
        order.sort_by(|&left, &right| row[right].total_cmp(&row[left]));
        texts.extend(order[..count].iter().map(|&class| {
            let label = port.labels.get(class).filter(|label| !label.is_empty());
            let label = label.map(|label| format!(":{label}")).unwrap_or_default();
            format!("{:.decimals$}:{class}{label}", row[class])
        }));
    }
    let shape = Vec::from_iter(batch.into_iter().chain([count]));
    Ok(Output {
        name: port.name.clone(),
        datatype: Datatype::String,
        tensor: Tensor::from_strings(&shape, texts)?,
        shape,
        keys: None,
    })
}
