//! The answers that describe the server and its models. Each is both a JSON object and a gRPC
//! message, with the names and numbers of Triton's `inference` package.

use std::sync::atomic::Ordering::Relaxed;

use prost::Message;
use serde::{Serialize, Serializer};

use super::{Datatype, Port};
use crate::failure::Result;
use crate::repository::{Entry, Repository, State, Target, Version};
use crate::statistics::Histogram;

/// Triton's name for a model that is an ONNX file.
const PLATFORM: &str = "onnxruntime_onnx";
const FORMATS: [&str; 3] = ["FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"];

#[derive(Message, Serialize)]
pub struct ServerMetadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    version: String,
    #[prost(string, repeated, tag = 3)]
    extensions: Vec<String>,
}

pub fn server_metadata() -> ServerMetadata {
    let extensions = [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "statistics",
    ];
    ServerMetadata {
        name: env!("CARGO_PKG_NAME").to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        extensions: extensions.map(str::to_owned).into(),
    }
}

#[derive(Message, Serialize)]
pub struct ModelMetadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, repeated, tag = 2)]
    versions: Vec<String>,
    #[prost(string, tag = 3)]
    platform: String,
    #[prost(message, repeated, tag = 4)]
    inputs: Vec<TensorMetadata>,
    #[prost(message, repeated, tag = 5)]
    outputs: Vec<TensorMetadata>,
}

#[derive(Message, Serialize)]
struct TensorMetadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    datatype: String,
    #[prost(int64, repeated, tag = 3)]
    shape: Vec<i64>,
}

pub async fn model_metadata(repository: &Repository, target: Target<'_>) -> Result<ModelMetadata> {
    let model = repository.model(target).await?;
    let describe = |port: &Port| TensorMetadata {
        name: port.name.clone(),
        datatype: port.datatype.name().to_owned(),
        shape: shape(port),
    };
    let versions = match target.version {
        "" => repository.entry(target.name).unwrap_or_default().numbers(),
        _ => vec![model.version],
    };
    Ok(ModelMetadata {
        name: model.name.clone(),
        versions: versions.iter().map(u64::to_string).collect(),
        platform: PLATFORM.to_owned(),
        inputs: model.signature.inputs.iter().map(describe).collect(),
        outputs: model.signature.outputs.iter().map(describe).collect(),
    })
}

/// The protocol has no way to say that the number of axes is open.
fn shape(port: &Port) -> Vec<i64> {
    port.shape.clone().unwrap_or_else(|| vec![-1])
}

#[derive(Message, Serialize)]
pub struct ModelConfig {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    platform: String,
    #[prost(int32, tag = 4)]
    max_batch_size: i32,
    #[prost(message, repeated, tag = 5)]
    input: Vec<InputConfig>,
    #[prost(message, repeated, tag = 6)]
    output: Vec<OutputConfig>,
    #[prost(string, tag = 17)]
    backend: String,
}

#[derive(Message, Serialize)]
struct InputConfig {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int32, tag = 2)]
    #[serde(serialize_with = "type_name")]
    data_type: i32,
    #[prost(int32, tag = 3)]
    #[serde(serialize_with = "format_name")]
    format: i32,
    #[prost(int64, repeated, tag = 4)]
    dims: Vec<i64>,
    #[prost(message, optional, tag = 5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    reshape: Option<Reshape>,
}

#[derive(Message, Serialize)]
struct OutputConfig {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int32, tag = 2)]
    #[serde(serialize_with = "type_name")]
    data_type: i32,
    #[prost(int64, repeated, tag = 3)]
    dims: Vec<i64>,
    #[prost(message, optional, tag = 5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    reshape: Option<Reshape>,
}

#[derive(Message, Serialize)]
struct Reshape {
    #[prost(int64, repeated, tag = 1)]
    shape: Vec<i64>,
}

fn type_name<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    Datatype::from_config_number(*number)
        .map(Datatype::config_name)
        .serialize(serializer)
}

fn format_name<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    FORMATS
        .get(number.unsigned_abs() as usize)
        .serialize(serializer)
}

pub async fn model_config(repository: &Repository, target: Target<'_>) -> Result<ModelConfig> {
    let model = repository.model(target).await?;
    let output = |port: &Port| {
        let in_sample = |shape: Vec<i64>| shape.into_iter().skip(port.is_batched.into()).collect();
        OutputConfig {
            name: port.name.clone(),
            data_type: port.datatype.config_number(),
            dims: in_sample(shape(port)),
            reshape: (port.reshape.clone().map(in_sample)).map(|shape| Reshape { shape }),
        }
    };
    let input = |port: &Port| {
        let OutputConfig {
            name,
            data_type,
            dims,
            reshape,
        } = output(port);
        let format = (0..)
            .zip(FORMATS)
            .find(|(_, it)| port.format.as_deref() == Some(it));
        let format = format.map_or(0, |(number, _)| number);
        InputConfig {
            name,
            data_type,
            format,
            dims,
            reshape,
        }
    };
    Ok(ModelConfig {
        name: model.name.clone(),
        platform: PLATFORM.to_owned(),
        max_batch_size: model.signature.max_batch_size,
        input: model.signature.inputs.iter().map(input).collect(),
        output: model.signature.outputs.iter().map(output).collect(),
        backend: "onnxruntime".to_owned(),
    })
}

#[derive(Message, Serialize)]
pub struct StatisticsList {
    #[prost(message, repeated, tag = 1)]
    model_stats: Vec<ModelStatistics>,
}

#[derive(Message, Serialize)]
struct ModelStatistics {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    version: String,
    /// Milliseconds since the Unix epoch.
    #[prost(uint64, tag = 3)]
    last_inference: u64,
    #[prost(uint64, tag = 4)]
    inference_count: u64,
    #[prost(uint64, tag = 5)]
    execution_count: u64,
    #[prost(message, required, tag = 6)]
    inference_stats: Phases,
    /// Always empty, since only the device knows the size of each batch.
    #[prost(message, repeated, tag = 7)]
    batch_stats: Vec<()>,
}

#[derive(Message, Serialize)]
struct Phases {
    #[prost(message, required, tag = 1)]
    success: Total,
    #[prost(message, required, tag = 2)]
    fail: Total,
    #[prost(message, required, tag = 3)]
    queue: Total,
    #[prost(message, required, tag = 4)]
    compute_input: Total,
    #[prost(message, required, tag = 5)]
    compute_infer: Total,
    #[prost(message, required, tag = 6)]
    compute_output: Total,
    #[prost(message, required, tag = 7)]
    cache_hit: Total,
    #[prost(message, required, tag = 8)]
    cache_miss: Total,
}

#[derive(Clone, Copy, Message, Serialize)]
struct Total {
    #[prost(uint64, tag = 1)]
    count: u64,
    #[prost(uint64, tag = 2)]
    ns: u64,
}

/// An empty name or version stands for all of them.
pub async fn statistics(repository: &Repository, target: Target<'_>) -> Result<StatisticsList> {
    let versions = match (target.name, target.version) {
        ("", _) => repository
            .models()
            .into_values()
            .flat_map(|it| it.versions)
            .collect(),
        (name, "") => {
            repository.find(target).await?;
            repository.entry(name).unwrap_or_default().versions
        }
        _ => vec![repository.find(target).await?],
    };
    repository.count_batches().await;
    Ok(StatisticsList {
        model_stats: versions.iter().map(|it| model_statistics(it)).collect(),
    })
}

fn model_statistics(version: &Version) -> ModelStatistics {
    let total = |times: &Histogram| Total {
        count: times.count(),
        ns: times.nanoseconds.get(),
    };
    let (statistics, ran) = (&version.statistics, total(&version.statistics.ran));
    // The device's time includes its copies.
    let copies = Total { ns: 0, ..ran };
    ModelStatistics {
        name: version.name.clone(),
        version: version.files.version.to_string(),
        last_inference: match ran.count {
            0 => 0,
            _ => statistics.last_use_microseconds.load(Relaxed) / 1000,
        },
        inference_count: statistics.inferences.get(),
        execution_count: statistics.batches.get(),
        inference_stats: Phases {
            success: total(&statistics.succeeded),
            fail: total(&statistics.failed),
            queue: total(&statistics.waited),
            compute_input: copies,
            compute_infer: ran,
            compute_output: copies,
            ..Phases::default()
        },
        batch_stats: Vec::new(),
    }
}

#[derive(Message, Serialize)]
pub struct IndexEntry {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    #[serde(skip_serializing_if = "String::is_empty")]
    version: String,
    #[prost(string, tag = 3)]
    state: String,
    #[prost(string, tag = 4)]
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
}

pub fn index(repository: &Repository, is_only_ready: bool) -> Vec<IndexEntry> {
    let mut index = Vec::new();
    for (
        name,
        Entry {
            versions,
            refusal,
            is_stopped,
        },
    ) in repository.models()
    {
        let mut add = |version, is_ready: bool, reason| {
            index.extend((is_ready || !is_only_ready).then(|| IndexEntry {
                name: name.clone(),
                version,
                state: (if is_ready { "READY" } else { "UNAVAILABLE" }).to_owned(),
                reason,
            }));
        };
        for version in versions {
            let (is_ready, reason) = match version.state() {
                _ if is_stopped => (false, "unloaded".to_owned()),
                State::Loaded(_) => (true, String::new()),
                State::Unloaded => (true, "loads when it is next used".to_owned()),
                State::Failed(failure) => (false, failure.message),
            };
            add(version.files.version.to_string(), is_ready, reason);
        }
        if let Some(failure) = refusal {
            add(String::new(), false, failure.message);
        }
    }
    index
}
