//! What ONNX Runtime tells its users of a model's file, and a device has no use for.
//!
//! The messages are those of `onnx.proto`, cut down to the fields that are read.

use prost::Message;
use prost::bytes::Bytes;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::errors::InvalidModel;
use crate::telemetry::Record;

/// Text is bytes, because not every exporter writes UTF-8.
type Text = Vec<u8>;

#[derive(Message)]
struct Model {
    #[prost(bytes, tag = 2)]
    producer_name: Text,
    #[prost(bytes, tag = 4)]
    domain: Text,
    #[prost(int64, optional, tag = 5)]
    version: Option<i64>,
    #[prost(bytes, tag = 6)]
    description: Text,
    #[prost(message, required, tag = 7)]
    graph: Graph,
    #[prost(message, repeated, tag = 14)]
    properties: Vec<Property>,
}

#[derive(Message)]
struct Property {
    #[prost(bytes, tag = 1)]
    key: Text,
    #[prost(bytes, tag = 2)]
    value: Text,
}

#[derive(Message)]
struct Graph {
    #[prost(bytes, tag = 2)]
    name: Text,
    #[prost(bytes, tag = 10)]
    description: Text,
}

fn decode<M: Message + Default>(py: Python<'_>, bytes: Bytes) -> PyResult<M> {
    py.detach(|| M::decode(bytes))
        .map_err(|error| InvalidModel::new_err(format!("the ONNX file is damaged: {error}")))
}

fn text(bytes: &Text) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn metadata<'py>(py: Python<'py>, file: Bytes) -> PyResult<Record<'py>> {
    let model: Model = decode(py, file)?;
    let texts = [
        ("producer_name", &model.producer_name),
        ("graph_name", &model.graph.name),
        ("domain", &model.domain),
        ("description", &model.description),
        ("graph_description", &model.graph.description),
    ];
    let record = texts
        .map(|(name, bytes)| (name, text(bytes)))
        .into_py_dict(py)?;

    // ONNX Runtime's value for a file that has none.
    record.set_item("version", model.version.unwrap_or(i64::MAX))?;
    let pair = |property: &Property| (text(&property.key), text(&property.value));
    let properties = model.properties.iter().map(pair).into_py_dict(py)?;
    record.set_item("custom_metadata_map", properties)?;
    Ok(record)
}
