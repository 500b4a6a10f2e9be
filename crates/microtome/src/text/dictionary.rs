//! `DictVectorizer`: puts each value of a map in the column of its key.

use hashbrown::HashMap;
use microtome_onnx::{bail, ensure};

use super::call::{Call, Kernel, Known};
use crate::{ElementType, Error, Result, Tensor};

pub const NAME: &str = "ai.onnx.ml.DictVectorizer";

pub fn vectorize(call: &Call) -> Result<Kernel> {
    let input = call.input(0)?;
    let Some(element_type) = ElementType::from_onnx(input.element_type).filter(|_| input.is_map)
    else {
        bail!(
            Unsupported,
            "it takes only an input of the model that is a map to numbers"
        );
    };
    let strings = call
        .texts("string_vocabulary")?
        .into_iter()
        .map(str::to_owned);
    let keys = strings.chain(call.ints("int64_vocabulary").iter().map(i64::to_string));
    let (width, columns): (_, HashMap<_, _>) = (keys.clone().count(), keys.zip(0..).collect());
    ensure!(
        width > 0 && columns.len() == width,
        Unsupported,
        "its keys must be distinct, and there must be one"
    );

    let output = Known {
        width: Some(width),
        ..Known::numbers(element_type, Some(2))
    };
    Kernel::unary(output, move |map| {
        let keys = map
            .strings()
            .ok_or_else(|| Error::invalid("it takes a map: give one by Tensor::from_map"))?;
        let (mut row, size) = (
            Tensor::zeroed(element_type, vec![1, width])?,
            element_type.size(),
        );
        for (key, value) in keys.zip(map.as_bytes().chunks(size)) {
            if let Some(column) = columns.get(key) {
                row.as_bytes_mut()[column * size..][..size].copy_from_slice(value);
            }
        }
        Ok(row)
    })
}
