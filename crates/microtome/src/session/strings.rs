//! What a session does to strings on their way to the device and back.

use std::borrow::Cow;

use microtome_onnx::quoted;

use super::{Session, check_types};
use crate::texts::Texts;
use crate::{Codebook, ElementType, Error, ErrorKind, Result, Tensor};

impl Session {
    pub(super) fn has_strings(&self) -> bool {
        self.vocabulary.is_needed() || self.text.is_some()
    }

    /// Has `compute` run the device's part of a model that has strings.
    pub(super) fn run_with_strings(
        &self,
        inputs: &[Tensor],
        compute: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (inputs, codebook) = self.encode_strings(inputs)?;
        let mut outputs = compute(&inputs).map_err(|error| name_unknown(error, &codebook))?;
        self.decode_strings(&mut outputs, &codebook)?;
        Ok(outputs)
    }

    /// The inputs of the device's part of the model, and the codes of the strings among them.
    pub(super) fn encode_strings(&self, inputs: &[Tensor]) -> Result<(Vec<Tensor>, Codebook)> {
        check_types(&self.info().inputs, inputs, &self.vocabulary)?;
        let inputs = match &self.text {
            Some((stage, _)) => stage.run(inputs)?,
            None => inputs.iter().map(Cow::Borrowed).collect(),
        };

        let (ports, mut codebook) = (self.model.info(), self.vocabulary.codebook());
        let inputs = (ports.inputs.iter().zip(inputs)).map(|(port, input)| match input {
            _ if input.strings().is_some() && self.vocabulary.covers(&port.name) => {
                encode(&input, &mut codebook)
            }
            Cow::Borrowed(input) => input.reshaped(input.shape().to_vec()),
            Cow::Owned(input) => Ok(input),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        Ok((inputs, codebook))
    }

    pub(super) fn decode_strings(&self, outputs: &mut [Tensor], codebook: &Codebook) -> Result<()> {
        for (port, output) in self.model.info().outputs.iter().zip(outputs) {
            if self.vocabulary.covers(&port.name) {
                let codes = output.as_slice()?.iter();
                output.attach(Texts::collect(codes.map(|&code| codebook.decode(code)))?);
            }
        }
        Ok(())
    }
}

fn encode(input: &Tensor, codebook: &mut Codebook) -> Result<Tensor> {
    let mut codes = Tensor::zeroed(ElementType::I64, input.shape().to_vec())?;
    let places = codes.as_bytes_mut().as_chunks_mut().0.iter_mut();
    for (place, text) in places.zip(input.texts()?.iter()) {
        *place = codebook.encode(text)?.to_le_bytes();
    }
    Ok(codes)
}

/// Names the strings that the model does not know, since a device's errors show only codes.
fn name_unknown(error: Error, codebook: &Codebook) -> Error {
    const MAX_SHOWN: usize = 5;

    let show = |(text, code)| format!("{} (sent as {code})", quoted(text));
    let shown: Vec<_> = codebook.unknown().take(MAX_SHOWN).map(show).collect();
    if shown.is_empty() || error.kind() != ErrorKind::InvalidArgument {
        return error;
    }
    Error::invalid(format!(
        "{error}; the model does not know {}",
        shown.join(", ")
    ))
}
