//! A Triton model's `config.pbtxt`.

mod text_format;

use std::ops::RangeBounds;

use self::text_format::Message;
use crate::failure::{Result, fail, quoted};
use crate::folder::Folder;

const FILE: &str = "config.pbtxt";

/// These change how soon an answer comes or how it is counted, which is the device's business.
const IGNORED: [&str; 8] = [
    "dynamic_batching",
    "instance_group",
    "metric_tags",
    "model_metrics",
    "model_warmup",
    "optimization",
    "parameters",
    "response_cache",
];

/// The default is that of a model with no such file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// If it is not 0, every tensor has a first axis that its `dims` leave out.
    pub max_batch_size: i32,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub filename: Option<String>,
    versions: Versions,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub data_type: Option<String>,
    /// The shape that clients see.
    pub dims: Vec<i64>,
    /// The shape that the model sees, if that differs.
    pub reshape: Option<Vec<i64>>,
    /// How an image is laid out, which only clients care about.
    pub format: Option<String>,
    pub label_filename: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Versions {
    #[default]
    Newest,
    Latest(usize),
    Specific(Vec<u64>),
}

impl Config {
    /// That of the model `name`, whose folder this is.
    pub fn read(folder: &Folder, name: &str) -> Result<Self> {
        if folder.metadata(FILE).is_none() {
            return Ok(Self::default());
        }
        Self::parse(&folder.read_text(FILE)?, name).map_err(|error| folder.failure(FILE, error))
    }

    fn parse(text: &str, name: &str) -> Result<Self> {
        let mut file = Message::parse(text)?;
        let expected = [
            ("name", name),
            ("platform", "onnxruntime_onnx"),
            ("backend", "onnxruntime"),
            ("runtime", ""),
        ];
        for (setting, expected) in expected {
            if let Some(other) = file.text(setting)?.filter(|it| it != expected) {
                fail!(
                    Unloadable,
                    "{setting} is {}, and must be {expected:?}",
                    quoted(&other)
                );
            }
        }
        for mut policy in file.messages("model_transaction_policy")? {
            refuse_if_set(&mut policy, "decoupled")?;
        }

        let mut tensors = |setting| {
            let tensors = file.messages(setting)?.into_iter().map(Tensor::parse);
            tensors.collect::<Result<_>>()
        };
        let config = Self {
            inputs: tensors("input")?,
            outputs: tensors("output")?,
            max_batch_size: numbers(&mut file, "max_batch_size", 0..)?
                .pop()
                .unwrap_or(0),
            filename: file.text("default_model_filename")?,
            versions: Versions::parse(file.messages("version_policy")?.pop().unwrap_or_default())?,
        };
        IGNORED.into_iter().for_each(|setting| file.ignore(setting));
        refuse_the_rest(&file)?;
        Ok(config)
    }

    /// Which of the versions that are there, in rising order, are served.
    pub fn choose(&self, mut versions: Vec<u64>) -> Vec<u64> {
        let count = match &self.versions {
            Versions::Newest => 1,
            Versions::Latest(count) => *count,
            Versions::Specific(chosen) => {
                versions.retain(|version| chosen.contains(version));
                versions.len()
            }
        };
        versions.split_off(versions.len().saturating_sub(count))
    }
}

impl Tensor {
    fn parse(mut message: Message) -> Result<Self> {
        let flags = [
            "allow_ragged_batch",
            "is_non_linear_format_io",
            "is_shape_tensor",
            "optional",
        ];
        for flag in flags {
            refuse_if_set(&mut message, flag)?;
        }
        let shape = |mut reshape| numbers(&mut reshape, "shape", -1..);
        let tensor = Self {
            name: message.text("name")?.unwrap_or_default(),
            data_type: message.text("data_type")?,
            dims: numbers(&mut message, "dims", -1..)?,
            reshape: message.messages("reshape")?.pop().map(shape).transpose()?,
            format: message.text("format")?,
            label_filename: message.text("label_filename")?,
        };
        refuse_the_rest(&message)?;
        Ok(tensor)
    }
}

impl Versions {
    fn parse(mut policy: Message) -> Result<Self> {
        let mut versions = Self::Newest;
        if let Some(mut latest) = policy.messages("latest")?.pop() {
            versions = Self::Latest(
                numbers(&mut latest, "num_versions", 1..)?
                    .pop()
                    .unwrap_or(1),
            );
        } else if let Some(mut specific) = policy.messages("specific")?.pop() {
            versions = Self::Specific(numbers(&mut specific, "versions", ..)?);
        } else if !policy.messages("all")?.is_empty() {
            versions = Self::Latest(usize::MAX);
        }
        refuse_the_rest(&policy)?;
        Ok(versions)
    }
}

fn numbers<T: std::str::FromStr + PartialOrd>(
    message: &mut Message,
    setting: &str,
    allowed: impl RangeBounds<T>,
) -> Result<Vec<T>> {
    let parse = |text: String| match text.parse() {
        Ok(number) if allowed.contains(&number) => Ok(number),
        _ => fail!(Unloadable, "{setting} cannot be {}", quoted(&text)),
    };
    message.texts(setting)?.into_iter().map(parse).collect()
}

fn refuse_if_set(message: &mut Message, flag: &str) -> Result<()> {
    match message.text(flag)?.as_deref() {
        None | Some("false" | "False" | "f" | "0") => Ok(()),
        Some(_) => refuse(flag),
    }
}

/// A setting that we do not know might change the answers.
fn refuse_the_rest(message: &Message) -> Result<()> {
    message.first_unread().map_or(Ok(()), refuse)
}

fn refuse(setting: &str) -> Result<()> {
    fail!(
        Unloadable,
        "the setting {} is not supported",
        quoted(setting)
    )
}
