//! Strings as numbers. Each string of a file gets a code, and a tensor of strings holds `I64` codes.
//!
//! That is sound while strings are only moved, tested for equality and looked up.

use std::collections::HashSet;
use std::mem::take;

use microtome_convert::ElementType;
use microtome_onnx::strings::{DEFAULT_LABEL, Table};

use super::{Boundary, Slot, Step};
use crate::error::{Result, bail, ensure, quoted};
use crate::onnx::proto::{self, kind};
use crate::onnx::tensor::STRING;

/// Where a node's attributes say that strings go in and come out.
#[derive(Clone, Copy, Default)]
pub struct TextUse {
    takes: bool,
    gives: bool,
}

/// Rewrites a node's strings as codes, under the names that its operator has for integers.
pub fn encode(node: &mut proto::Node, table: &Table) -> Result<TextUse> {
    let mut text = TextUse::default();
    for attribute in &mut node.attributes {
        let tensor = attribute.tensor.as_mut();
        if let Some(tensor) = tensor.filter(|tensor| tensor.data_type == STRING) {
            tensor.int64_data = codes(take(&mut tensor.string_data), table)?;
            tensor.data_type = ElementType::I64.to_onnx();
            tensor.raw_data.clear();
            text.takes |= attribute.name == "keys_tensor";
            text.gives |= attribute.name.starts_with("value");
            continue;
        }

        let (name, side) = match (node.operator.as_str(), attribute.name.as_str()) {
            ("Cast", "to") if attribute.int == Some(STRING.into()) => {
                attribute.int = Some(ElementType::I64.to_onnx().into());
                (text.takes, text.gives) = (true, true);
                continue;
            }
            ("Constant", "value_string") => {
                *attribute = single("value_int", attribute.string.take(), table)?;
                text.gives = true;
                continue;
            }
            ("Constant", "value_strings") => ("value_ints", &mut text.gives),
            ("LabelEncoder", "keys_strings") => ("keys_int64s", &mut text.takes),
            ("LabelEncoder", "values_strings") => ("values_int64s", &mut text.gives),
            ("OneHotEncoder", "cats_strings") => ("cats_int64s", &mut text.takes),
            ("TreeEnsembleClassifier", "classlabels_strings") => {
                ("classlabels_int64s", &mut text.gives)
            }
            ("LinearClassifier" | "SVMClassifier", "classlabels_strings") => {
                ("classlabels_ints", &mut text.gives)
            }
            _ => continue,
        };
        *side = true;
        attribute.ints = codes(take(&mut attribute.strings), table)?;
        (attribute.name, attribute.kind) = (name.to_owned(), kind::INTS);
    }

    if node.operator == "LabelEncoder" && text.gives {
        let attributes = &mut node.attributes;
        let default = attributes
            .iter_mut()
            .find(|each| each.name == "default_string");
        let default = default.map_or(Some(DEFAULT_LABEL.to_vec()), |each| each.string.take());
        attributes.retain(|each| each.name != "default_int64");
        attributes.push(single("default_int64", default, table)?);
    }
    Ok(text)
}

fn single(name: &str, text: Option<Vec<u8>>, table: &Table) -> Result<proto::Attribute> {
    Ok(proto::Attribute {
        name: name.to_owned(),
        int: codes(vec![text.unwrap_or_default()], table)?.pop(),
        kind: kind::INT,
        ..Default::default()
    })
}

fn codes(strings: Vec<Vec<u8>>, table: &Table) -> Result<Vec<i64>> {
    let code = |text: Vec<u8>| match table.find(&String::from_utf8_lossy(&text)) {
        Some(code) => Ok(code as i64),
        None => bail!(
            Unsupported,
            "the string {} is in an unexpected place",
            quoted(text)
        ),
    };
    strings.into_iter().map(code).collect()
}

/// Refuses a model in which a code could pass for a number, or a number for a code.
pub fn check(inputs: &[Boundary], steps: &[Step], outputs: &[Boundary]) -> Result<()> {
    let inputs = inputs.iter().filter(|input| input.is_text);
    let mut texts: HashSet<Slot> = inputs.map(|input| input.slot).collect();
    follow(steps, &mut texts)?;
    for output in outputs {
        ensure!(
            output.is_text == texts.contains(&output.slot),
            InvalidModel,
            "output {} must be declared as strings if, and only if, it holds them",
            quoted(&output.name)
        );
    }
    Ok(())
}

fn follow(steps: &[Step], texts: &mut HashSet<Slot>) -> Result<()> {
    for step in steps {
        for block in &step.blocks {
            follow(&block.steps, texts).map_err(|error| error.within(step))?;
            ensure!(
                !block.outputs.iter().any(|slot| texts.contains(slot)),
                Unsupported,
                "{step}: string tensors cannot leave a subgraph"
            );
        }

        let is_text = |slot: &Option<Slot>| slot.is_some_and(|slot| texts.contains(&slot));
        let given: Vec<bool> = step.inputs.iter().map(is_text).collect();
        // The inputs that may hold strings, all or none, and whether the outputs then do.
        let (operands, passes_on) = match step.operator.name {
            _ if step.text.takes => (0..1, false),
            "ArrayFeatureExtractor"
            | "Expand"
            | "Flatten"
            | "Gather"
            | "GatherElements"
            | "GatherND"
            | "Identity"
            | "Reshape"
            | "ReverseSequence"
            | "Slice"
            | "Split"
            | "Squeeze"
            | "Tile"
            | "Transpose"
            | "Unsqueeze" => (0..1, true),
            "Concat" => (0..given.len(), true),
            "Where" => (1..3, true),
            "Equal" => (0..2, false),
            "Shape" | "Size" => (0..1, false),
            _ => (0..0, false),
        };
        let any = step.text.takes || given.contains(&true);
        if (0..given.len()).any(|index| given[index] != (any && operands.contains(&index))) {
            bail!(
                Unsupported,
                "{step}: string tensors can only be moved, compared with strings and looked up"
            );
        }

        let count = match step.text.gives {
            true => 1,
            false if any && passes_on => step.outputs.len(),
            false => 0,
        };
        texts.extend(step.outputs.iter().take(count).flatten());
    }
    Ok(())
}
