//! Embeddings and reranking, as a model's own files tell sentence-transformers to do them.
//!
//! Each text is a call of its own, at its own length. The device merges the calls that wait together.

mod dense;
mod embedder;
mod inputs;
mod pooling;
mod tokenizer;

use futures_util::{StreamExt, TryStreamExt, stream};
use microtome::{Dimension, ModelInfo, Tensor};
use serde::Deserialize;

use self::embedder::Embedder;
use self::inputs::Inputs;
pub use self::tokenizer::{Side, Truncation};
use self::tokenizer::{Tokenizer, Tokens};
use crate::compute;
use crate::failure::{Kind, Result, fail};
use crate::folder::Folder;
use crate::inference::Datatype;
use crate::limits::{MAX_REQUEST_BYTES, MAX_TEXT_BYTES};
use crate::model::Model;

/// How many of one request's texts are at the device together. Other requests come between the rest.
const TEXTS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Embed,
    Rerank,
}

/// What we read of a transformer's `config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelConfig {
    architectures: Option<Vec<String>>,
    model_type: String,
    max_position_embeddings: Option<i64>,
    is_causal: Option<bool>,
}

impl ModelConfig {
    fn read(folder: &Folder) -> Result<Self> {
        Ok(folder.read_json("config.json")?.unwrap_or_default())
    }

    fn is_for(&self, purpose: &str) -> bool {
        (self.architectures.iter().flatten()).any(|name| name.ends_with(purpose))
    }
}

/// What the model in a folder is for, if it has a tokenizer.
pub fn task(folder: &Folder) -> Option<Task> {
    let classifies =
        || ModelConfig::read(folder).is_ok_and(|it| it.is_for("ForSequenceClassification"));
    (folder.has_file(tokenizer::FILE)).then(|| {
        if classifies() {
            Task::Rerank
        } else {
            Task::Embed
        }
    })
}

pub struct TextModel {
    tokenizer: Tokenizer,
    inputs: Inputs,
    head: Head,
}

enum Head {
    Embedder(Embedder),
    /// The position of the output that holds one score.
    Score(usize),
}

impl TextModel {
    pub fn load(folder: &Folder, info: &ModelInfo) -> Result<Self> {
        let config = ModelConfig::read(folder)?;
        let inputs = Inputs::new(&info.inputs)?;
        let is_score = |shape: &[Dimension]| matches!(shape, [_] | [_, Dimension::Fixed(1)]);
        let score = (info.outputs.iter()).position(|it| it.shape.as_deref().is_some_and(is_score));
        let head = match score {
            Some(position) => Head::Score(position),
            None if config.is_for("ForSequenceClassification") => {
                fail!(
                    Invalid,
                    "it is a classifier of several labels, and a reranker gives one score"
                )
            }
            None => Head::Embedder(Embedder::load(folder, &config, &info.outputs)?),
        };
        Ok(Self {
            tokenizer: Tokenizer::load(folder, &config, inputs.fixed_length())?,
            inputs,
            head,
        })
    }
}

pub enum Text {
    Words(String),
    /// The model's own, with any special ones.
    Tokens(Vec<u32>),
}

/// What is not set follows the model's files.
#[derive(Default)]
pub struct EmbedOptions {
    pub truncation: Truncation,
    pub prompt_name: Option<String>,
    pub normalize: Option<bool>,
    pub dimensions: Option<usize>,
}

pub struct Embeddings {
    pub vectors: Vec<Vec<f32>>,
    pub tokens: usize,
}

impl Embeddings {
    pub fn bytes(&self) -> usize {
        self.vectors.iter().map(|it| size_of_val(&it[..])).sum()
    }
}

pub async fn embed(model: &Model, texts: &[Text], options: &EmbedOptions) -> Result<Embeddings> {
    let TextModel {
        tokenizer, head, ..
    } = model.text()?;
    let Head::Embedder(embedder) = head else {
        fail!(
            Invalid,
            "model {:?} gives scores and not embeddings: use /rerank",
            model.name
        );
    };
    let prompt = embedder.prompt(options.prompt_name.as_deref())?;
    let skipped = match embedder.pools_prompts() || prompt.is_empty() {
        true => 0,
        false => tokenizer.count_prompt(prompt)?,
    };

    let one = |index: usize| async move {
        let (tokens, skipped) = match &texts[index] {
            Text::Words(words) => {
                let encode =
                    || tokenizer.encode(&[prompt, words].concat(), None, options.truncation);
                (compute(checked_size(words)?, encode)?, skipped)
            }
            Text::Tokens(ids) => (tokenizer.take(ids, options.truncation)?, 0),
        };
        let output = run(model, &tokens, embedder.output()).await?;
        let count = tokens.ids.len();
        Ok((
            embedder.embed(&output, skipped.min(count)..count, options)?,
            count,
        ))
    };
    let (vectors, counts): (_, Vec<_>) = each(texts.len(), one).await?.into_iter().unzip();
    Ok(Embeddings {
        vectors,
        tokens: counts.into_iter().sum(),
    })
}

/// The logit of each text as an answer to the query.
pub async fn score(
    model: &Model,
    query: &str,
    texts: &[String],
    truncation: Truncation,
) -> Result<Vec<f32>> {
    let TextModel {
        tokenizer, head, ..
    } = model.text()?;
    let &Head::Score(output) = head else {
        fail!(
            Invalid,
            "model {:?} gives embeddings and not scores: use /embed",
            model.name
        );
    };
    if checked_size(query)? * texts.len() > MAX_REQUEST_BYTES {
        let limit = MAX_REQUEST_BYTES >> 20;
        fail!(
            TooLarge,
            "the query, once for each text, is more than the limit of {limit} MiB"
        );
    }

    let one = |index: usize| async move {
        let text = &texts[index];
        let encode = || tokenizer.encode(query, Some(text), truncation);
        let tokens = compute(query.len() + checked_size(text)?, encode)?;
        match floats(&run(model, &tokens, output).await?)?[..] {
            [logit] => Ok(logit),
            ref all => fail!(
                Invalid,
                "the model gives {} scores, and a reranker gives one",
                all.len()
            ),
        }
    };
    each(texts.len(), one).await
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// Does the work for each of `count` texts, and gives the results in order.
async fn each<T, Work>(count: usize, work: impl Fn(usize) -> Work) -> Result<Vec<T>>
where
    Work: Future<Output = Result<T>>,
{
    if count == 0 {
        fail!(Invalid, "the list of texts is empty");
    }
    let numbered = |index| {
        let work = work(index);
        async move {
            work.await
                .map_err(|it| it.within(format_args!("text {index}")))
        }
    };
    let results = stream::iter(0..count).map(numbered).buffered(TEXTS_AT_ONCE);
    results.try_collect().await
}

async fn run(model: &Model, tokens: &Tokens, output: usize) -> Result<Tensor> {
    let inputs = model.text()?.inputs.fill(tokens)?;
    Ok(model.run([output].into(), inputs, 1).await?.swap_remove(0))
}

fn checked_size(text: &str) -> Result<usize> {
    if text.len() > MAX_TEXT_BYTES {
        fail!(
            TooLarge,
            "it is longer than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        );
    }
    Ok(text.len())
}

fn floats(tensor: &Tensor) -> Result<std::borrow::Cow<'_, [f32]>> {
    if let Ok(floats) = tensor.as_slice() {
        return Ok(floats.into());
    }
    let wide = Datatype::floats(tensor)
        .ok_or_else(|| Kind::Invalid.because("the model's output holds no numbers"))?;
    #[expect(clippy::cast_possible_truncation, reason = "answers are float32")]
    Ok(wide.into_iter().map(|it| it as f32).collect())
}
