//! The strings of a model, which a device sees as numbers.

use std::collections::HashMap;
use std::sync::Arc;

use microtome_onnx::Signature;
use microtome_onnx::strings::Table;

use crate::{Error, ModelSource, Result};

/// The labels and categories of a model whose file has inputs or outputs of strings.
///
/// On a device such a tensor is `int64` and holds a *code* for each string. A [`Codebook`] also has
/// codes for strings that the model does not know. A [`Session`](crate::Session) translates by itself,
/// so this is for programs that fill queues. Clones share their strings.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    tensors: Arc<[String]>,
    /// The inputs that only the text stage reads.
    texts: Arc<[String]>,
    /// The inputs that are maps, with ONNX's type of their keys.
    maps: Arc<HashMap<String, i32>>,
    known: Arc<Table>,
}

/// Translates between strings and codes for one run, at a cost that does not depend on the size of
/// the [`Vocabulary`].
///
/// Each string that the model does not know gets a code of its own, since the model may compare it
/// with another or pass it on.
#[derive(Clone, Debug, Default)]
pub struct Codebook {
    known: Arc<Table>,
    unknown: Table,
}

impl ModelSource {
    /// The model's strings. It is empty if no input or output holds any.
    pub fn vocabulary(&self) -> Result<Vocabulary> {
        let string_ports = |source: &Self| -> Result<Vec<String>> {
            let Signature {
                inputs, outputs, ..
            } = Signature::read(source.skeleton())?;
            let ports = inputs.into_iter().chain(outputs);
            Ok(ports
                .filter(|port| port.holds_strings())
                .map(|port| port.name)
                .collect())
        };
        let (for_device, stage) = self.parts()?;
        let (mut tensors, mut known) = (string_ports(for_device)?, Table::default());
        if !tensors.is_empty() {
            microtome_onnx::check(for_device.skeleton())?;
            known = Table::of::<Error>(for_device.skeleton(), |_| Ok(()))?;
        }

        let (mut texts, mut maps) = (Vec::new(), HashMap::new());
        if let Some(stage) = stage {
            maps = Signature::read(self.skeleton())?.maps;
            tensors.extend(string_ports(self)?);
            texts.extend(stage.own_inputs().map(str::to_owned));
        }
        Ok(Vocabulary {
            tensors: tensors.into(),
            texts: texts.into(),
            maps: Arc::new(maps),
            known: Arc::new(known),
        })
    }
}

impl Vocabulary {
    pub(crate) fn is_needed(&self) -> bool {
        !self.tensors.is_empty()
    }

    /// The type of an input's keys, `string` or `int64`, if it is a map. See [`Tensor::from_map`](crate::Tensor::from_map).
    pub fn key_type(&self, input: &str) -> Option<&'static str> {
        let is_string = *self.maps.get(input)? == microtome_onnx::tensor::STRING;
        Some(if is_string { "string" } else { "int64" })
    }

    /// Whether the model looks inside the strings of this input, as a tokenizer does, so that any
    /// string means something to it.
    pub fn reads_as_text(&self, input: &str) -> bool {
        self.texts.iter().any(|name| name == input)
    }

    /// Whether the input or output of this name holds strings.
    pub fn covers(&self, tensor: &str) -> bool {
        self.tensors.iter().any(|name| name == tensor)
    }

    /// The code of a string, if the model knows it.
    pub fn code(&self, text: &str) -> Option<i64> {
        self.known.find(text).map(|code| code as i64)
    }

    /// Every string, each at the position of its code.
    pub fn strings(&self) -> &[String] {
        self.known.strings()
    }

    /// A codebook that has met no unknown string yet.
    pub fn codebook(&self) -> Codebook {
        Codebook {
            known: self.known.clone(),
            unknown: Table::default(),
        }
    }
}

impl Codebook {
    /// The code to give the device for a string. It fails only if there is no memory for a new one.
    pub fn encode(&mut self, text: &str) -> Result<i64> {
        let Self { known, unknown } = self;
        let code = match known.find(text) {
            Some(code) => code,
            None => known.strings().len() + unknown.intern(text)?,
        };
        Ok(code as i64)
    }

    /// The string of a code that the device gave. It is empty for a number that is no code.
    pub fn decode(&self, code: i64) -> &str {
        let (known, unknown) = (self.known.strings(), self.unknown.strings());
        let find = |index: usize| {
            known
                .get(index)
                .or_else(|| unknown.get(index - known.len()))
        };
        usize::try_from(code)
            .ok()
            .and_then(find)
            .map_or("", |text| text)
    }

    /// The strings that were encoded and that the model does not know, with their codes, in order.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, i64)> {
        let texts = self.unknown.strings().iter().map(String::as_str);
        texts.zip(self.known.strings().len() as i64..)
    }
}
