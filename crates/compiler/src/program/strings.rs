//! Strings as numbers. Each string of a file gets a code, and a tensor of strings holds `I64` codes.
//!
//! That is sound while strings are only moved, tested for equality and looked up.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use microtome_convert::ElementType;

use super::{Boundary, Slot, Step};
use crate::Charge;
use crate::error::{Result, bail, ensure, quoted};
use crate::onnx::proto::{self, kind};
use crate::onnx::tensor::STRING;

/// What the table spends on a string, beside its bytes.
const ENTRY_BYTES: usize = 160;

/// Where a node's attributes say that strings go in and come out.
#[derive(Clone, Copy, Default)]
pub struct TextUse {
    takes: bool,
    gives: bool,
}

/// Codes count up from zero, in the order in which the nodes mention the strings.
#[derive(Default)]
pub struct Vocabulary(HashMap<Vec<u8>, i64>);

impl Vocabulary {
    /// The strings, each at the position of its code.
    pub fn strings(&self) -> Vec<&[u8]> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable_by_key(|&(_, code)| code);
        entries.into_iter().map(|(text, _)| &text[..]).collect()
    }

    fn codes(&mut self, strings: Vec<Vec<u8>>, charge: &mut Charge) -> Result<Vec<i64>> {
        let bytes = strings.iter().map(|text| text.len() + ENTRY_BYTES).sum();
        charge.grow(bytes, "the model's strings")?;
        let code = |text| {
            let next = self.0.len() as i64;
            *self.0.entry(text).or_insert(next)
        };
        Ok(strings.into_iter().map(code).collect())
    }

    /// Rewrites a node's strings as codes, under the names that its operator has for integers.
    pub fn encode(&mut self, node: &mut proto::Node, charge: &mut Charge) -> Result<TextUse> {
        let mut text = TextUse::default();
        for attribute in &mut node.attributes {
            let tensor = attribute.tensor.as_mut();
            if let Some(tensor) = tensor.filter(|tensor| tensor.data_type == STRING) {
                tensor.int64_data = self.codes(take(&mut tensor.string_data), charge)?;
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
                    *attribute = self.single("value_int", attribute.string.take(), charge)?;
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
            attribute.ints = self.codes(take(&mut attribute.strings), charge)?;
            (attribute.name, attribute.kind) = (name.to_owned(), kind::INTS);
        }

        if node.operator == "LabelEncoder" && text.gives {
            let attributes = &mut node.attributes;
            let default = attributes
                .iter_mut()
                .find(|each| each.name == "default_string");
            let default = default.map_or(Some(b"_Unused".to_vec()), |each| each.string.take());
            attributes.retain(|each| each.name != "default_int64");
            attributes.push(self.single("default_int64", default, charge)?);
        }
        Ok(text)
    }

    fn single(
        &mut self,
        name: &str,
        text: Option<Vec<u8>>,
        charge: &mut Charge,
    ) -> Result<proto::Attribute> {
        Ok(proto::Attribute {
            name: name.to_owned(),
            int: self.codes(vec![text.unwrap_or_default()], charge)?.pop(),
            kind: kind::INT,
            ..Default::default()
        })
    }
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
