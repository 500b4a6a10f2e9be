//! An inference over HTTP: a JSON object, and after it any tensors in Triton's binary form.

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderName;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::json::{self, List};
use super::{JSON, Reply, reply};
use crate::compute;
use crate::failure::{Result, fail, quoted};
use crate::inference::{self, Data, Datatype, Input, Output, Request, Wanted};
use crate::limits::{MAX_AXES, MAX_TENSORS};
use crate::repository::{Repository, Target};

/// How many of the body's bytes are JSON.
const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

#[derive(Deserialize)]
#[serde(expecting = "an object with \"inputs\"")]
struct Message<'a> {
    id: Option<String>,
    #[serde(borrow)]
    parameters: Option<Parameters<'a>>,
    inputs: List<InputMessage<'a>, MAX_TENSORS>,
    outputs: Option<List<OutputMessage<'a>, MAX_TENSORS>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object that describes an input")]
struct InputMessage<'a> {
    name: String,
    datatype: String,
    shape: List<i64, MAX_AXES>,
    #[serde(borrow)]
    parameters: Option<Parameters<'a>>,
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object that names an output")]
struct OutputMessage<'a> {
    name: String,
    #[serde(borrow)]
    parameters: Option<Parameters<'a>>,
}

/// Those of a request, an input and an output together. Any others are ignored.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, expecting = "an object of parameters")]
struct Parameters<'a> {
    timeout: u64,
    #[serde(borrow)]
    sequence_id: Option<&'a RawValue>,
    binary_data_output: bool,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: usize,
    shared_memory_region: Option<IgnoredAny>,
}

pub async fn infer(
    repository: &Repository,
    target: Target<'_>,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<Reply> {
    let stated = headers
        .get(JSON_LENGTH)
        .map(|it| it.to_str().ok()?.parse().ok());
    let Some(length) = stated
        .unwrap_or(Some(body.len()))
        .filter(|&it| it <= body.len())
    else {
        let size = body.len();
        fail!(
            Invalid,
            "Inference-Header-Content-Length is not a number within the body's {size} bytes"
        );
    };
    let (text, repaired) = (&body[..length], &mut Vec::new());
    let message: Message = match json::parse(text) {
        Ok(message) => message,
        Err(failure) => {
            *repaired = compute(length, || json::quote_non_finite(text)).ok_or(failure)?;
            json::parse(repaired)?
        }
    };

    let parameters = message.parameters.unwrap_or_default();
    let outputs = message.outputs.map_or_else(Vec::new, |List(all)| all);
    let own_choice = |it: &OutputMessage| it.parameters?.binary_data;
    let choices = Vec::from_iter(outputs.iter().map(own_choice));
    let is_binary = |index: usize| {
        (choices.get(index).copied().flatten()).unwrap_or(parameters.binary_data_output)
    };

    let request = Request {
        inputs: inputs(message.inputs.0, body.slice(length..))?,
        outputs: outputs.into_iter().map(wanted).collect::<Result<_>>()?,
        timeout: parameters.timeout,
        is_in_a_sequence: (parameters.sequence_id)
            .is_some_and(|id| !matches!(id.get(), "0" | r#""""#)),
    };
    let response = inference::infer(repository, target, &request, None).await?;

    let mut writer = Writer::default();
    writer.field(r#"{"model_name":"#, target.name);
    writer.field(r#","model_version":"#, response.version.to_string());
    message
        .id
        .into_iter()
        .for_each(|id| writer.field(r#","id":"#, id));
    let bytes = response
        .outputs
        .iter()
        .map(|it| it.tensor.as_bytes().len())
        .sum();
    Ok(compute(bytes, || {
        writer.finish(&response.outputs, is_binary)
    }))
}

fn inputs(messages: Vec<InputMessage<'_>>, mut binary: Bytes) -> Result<Vec<Input<'_>>> {
    let mut inputs = Vec::new();
    for InputMessage {
        name,
        datatype,
        shape: List(shape),
        parameters,
        data,
    } in messages
    {
        let data = match (checked(parameters)?.binary_data_size, data) {
            (None, Some(data)) => Data::Json(data.get()),
            (Some(size), None) if size <= binary.len() => Data::Raw(binary.split_to(size)),
            (Some(size), None) => {
                let (name, left) = (quoted(&name), binary.len());
                fail!(
                    Invalid,
                    "input {name} has a binary_data_size of {size}, and {left} bytes are left"
                );
            }
            _ => fail!(
                Invalid,
                "input {} needs either data or a binary_data_size",
                quoted(&name)
            ),
        };
        inputs.push(Input {
            name,
            datatype,
            shape,
            data,
        });
    }
    if !binary.is_empty() {
        fail!(
            Invalid,
            "the body has {} bytes that belong to no input",
            binary.len()
        );
    }
    Ok(inputs)
}

fn wanted(OutputMessage { name, parameters }: OutputMessage) -> Result<Wanted> {
    let classes = checked(parameters)?.classification;
    Ok(Wanted { name, classes })
}

fn checked(parameters: Option<Parameters>) -> Result<Parameters> {
    match parameters.unwrap_or_default() {
        it if it.shared_memory_region.is_some() => inference::refuse_shared_memory(),
        it => Ok(it),
    }
}

/// Writes the JSON piece by piece, since serde has no way to write `NaN`.
#[derive(Default)]
struct Writer {
    json: Vec<u8>,
    /// Present once an output is binary, even an empty one.
    binary: Option<Vec<u8>>,
}

#[derive(Serialize)]
struct OutputParameters<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_data_size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<&'a str>,
}

impl Writer {
    fn field(&mut self, start: &str, value: impl Serialize) {
        self.json.extend(start.as_bytes());
        serde_json::to_writer(&mut self.json, &value).expect("a vector takes any plain value");
    }

    fn finish(mut self, outputs: &[Output], is_binary: impl Fn(usize) -> bool) -> Reply {
        self.json.extend(br#","outputs":["#);
        for (index, output) in outputs.iter().enumerate() {
            self.json.extend((index > 0).then_some(b','));
            self.output(output, is_binary(index));
        }
        self.json.extend(b"]}");

        let (length, Some(binary)) = (self.json.len(), self.binary) else {
            return reply(JSON, self.json);
        };
        self.json.extend(binary);
        let mut reply = reply("application/octet-stream", self.json);
        reply.headers_mut().insert(JSON_LENGTH, length.into());
        reply
    }

    fn output(&mut self, output: &Output, is_binary: bool) {
        self.field(r#"{"name":"#, &output.name);
        self.field(r#","datatype":"#, output.datatype.name());
        self.field(r#","shape":"#, &output.shape);
        let binary_data_size = is_binary.then(|| {
            let binary = self.binary.get_or_insert_default();
            let start = binary.len();
            Datatype::write_raw(&output.tensor, binary);
            binary.len() - start
        });
        let keys = output.keys.as_deref();
        if is_binary || keys.is_some() {
            self.field(
                r#","parameters":"#,
                OutputParameters {
                    binary_data_size,
                    keys,
                },
            );
        }
        if !is_binary {
            self.json.extend(br#","data":"#);
            inference::write_json(&output.tensor, &mut self.json);
        }
        self.json.push(b'}');
    }
}
