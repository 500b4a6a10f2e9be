//! OpenAI's embeddings and models, and `/embed` and `/rerank` of Text Embeddings Inference.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::json::{self, List};
use super::{Reply, as_json};
use crate::compute;
use crate::failure::{Result, fail, quoted};
use crate::limits::MAX_TEXTS;
use crate::repository::{Entry, Repository, Target};
use crate::text::{self, EmbedOptions, Embeddings, Side, Task, Text, Truncation};

#[derive(Deserialize)]
#[serde(expecting = "an object with \"input\"")]
struct OpenAiRequest<'a> {
    #[serde(borrow)]
    input: &'a RawValue,
    model: Option<String>,
    encoding_format: Option<Encoding>,
    dimensions: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize)]
struct OpenAiResponse<'a> {
    object: &'static str,
    model: &'a str,
    data: Vec<OpenAiEmbedding<'a>>,
    usage: serde_json::Value,
}

#[derive(Serialize)]
struct OpenAiEmbedding<'a> {
    object: &'static str,
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Float(&'a [f32]),
    Base64(String),
}

pub async fn openai(repository: &Repository, body: &[u8]) -> Result<Reply> {
    let request: OpenAiRequest = json::parse(body)?;
    let name = choose(repository, request.model.as_deref(), Task::Embed)?;
    let options = EmbedOptions {
        dimensions: request.dimensions,
        ..EmbedOptions::default()
    };
    let texts = texts(request.input).map_err(|failure| failure.within("input"))?;
    let embeddings = run(repository, &name, &texts, &options).await?;

    let tokens = embeddings.tokens;
    let data = (embeddings.vectors.iter().enumerate()).map(|(index, vector)| OpenAiEmbedding {
        object: "embedding",
        index,
        embedding: match request.encoding_format {
            Some(Encoding::Base64) => {
                let bytes = Vec::from_iter(vector.iter().flat_map(|it| it.to_le_bytes()));
                Vector::Base64(BASE64.encode(bytes))
            }
            Some(Encoding::Float) | None => Vector::Float(vector),
        },
    });
    Ok(compute(embeddings.bytes(), || {
        as_json(OpenAiResponse {
            object: "list",
            model: &name,
            data: data.collect(),
            usage: json!({"prompt_tokens": tokens, "total_tokens": tokens}),
        })
    }))
}

pub fn models(repository: &Repository, name: Option<&str>) -> Result<Reply> {
    let describe =
        |id: &str| json!({"id": id, "object": "model", "created": 0, "owned_by": "microtome"});
    let mut models = repository.models();
    models.retain(|_, entry| !entry.versions.is_empty());
    Ok(as_json(match name.map(without_owner) {
        None => {
            json!({"object": "list", "data": Vec::from_iter(models.keys().map(|it| describe(it)))})
        }
        Some(name) if models.contains_key(name) => describe(name),
        Some(name) => fail!(NotFound, "there is no model {}", quoted(name)),
    }))
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"inputs\"")]
struct EmbedRequest<'a> {
    #[serde(borrow)]
    inputs: &'a RawValue,
    model: Option<String>,
    truncate: Option<bool>,
    truncation_direction: Option<Side>,
    prompt_name: Option<String>,
    normalize: Option<bool>,
    dimensions: Option<usize>,
}

pub async fn embed(repository: &Repository, model: Option<&str>, body: &[u8]) -> Result<Reply> {
    let request: EmbedRequest = json::parse(body)?;
    let name = choose(repository, model.or(request.model.as_deref()), Task::Embed)?;
    let options = EmbedOptions {
        truncation: Truncation::new(request.truncate, request.truncation_direction),
        prompt_name: request.prompt_name,
        normalize: request.normalize,
        dimensions: request.dimensions,
    };
    let texts = texts(request.inputs).map_err(|failure| failure.within("inputs"))?;
    let embeddings = run(repository, &name, &texts, &options).await?;
    Ok(compute(embeddings.bytes(), || as_json(&embeddings.vectors)))
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"query\" and \"texts\"")]
struct RerankRequest {
    query: String,
    texts: List<String, MAX_TEXTS>,
    model: Option<String>,
    truncate: Option<bool>,
    truncation_direction: Option<Side>,
    raw_scores: Option<bool>,
    return_text: Option<bool>,
}

#[derive(Serialize)]
struct Rank<'a> {
    index: usize,
    score: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
}

pub async fn rerank(repository: &Repository, model: Option<&str>, body: &[u8]) -> Result<Reply> {
    let request: RerankRequest = json::parse(body)?;
    let name = choose(repository, model.or(request.model.as_deref()), Task::Rerank)?;
    let truncation = Truncation::new(request.truncate, request.truncation_direction);
    let (query, texts) = (&request.query, &request.texts.0);
    let work = |model: std::sync::Arc<_>| async move {
        text::score(&model, query, texts, truncation).await
    };
    let logits = repository.serve(latest(&name), None, work).await?;

    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&left, &right| logits[right].total_cmp(&logits[left]));
    let rank = |index: usize| Rank {
        index,
        score: match request.raw_scores {
            Some(true) => logits[index],
            _ => text::sigmoid(logits[index]),
        },
        text: (request.return_text == Some(true)).then(|| &texts[index][..]),
    };
    Ok(as_json(Vec::from_iter(order.into_iter().map(rank))))
}

async fn run(
    repository: &Repository,
    name: &str,
    texts: &[Text],
    options: &EmbedOptions,
) -> Result<Embeddings> {
    let work = |model: std::sync::Arc<_>| async move { text::embed(&model, texts, options).await };
    repository.serve(latest(name), None, work).await
}

fn latest(name: &str) -> Target<'_> {
    Target { name, version: "" }
}

/// A text, a list of texts, a list of tokens, or a list of such lists.
fn texts(input: &RawValue) -> Result<Vec<Text>> {
    fn list<T: for<'a> Deserialize<'a>>(json: &str, text: fn(T) -> Text) -> Result<Vec<Text>> {
        let List::<T, MAX_TEXTS>(items) = json::parse(json.as_bytes())?;
        Ok(items.into_iter().map(text).collect())
    }

    let json = input.get();
    match json
        .strip_prefix('[')
        .map(|rest| rest.trim_start().bytes().next())
    {
        None if json.starts_with('"') => Ok(vec![Text::Words(json::parse(json.as_bytes())?)]),
        None => fail!(
            Invalid,
            "it must be a string or a list, and is {}",
            quoted(json)
        ),
        Some(Some(b'0'..=b'9')) => Ok(vec![Text::Tokens(json::parse(json.as_bytes())?)]),
        Some(Some(b'[')) => list(json, Text::Tokens),
        Some(_) => list(json, Text::Words),
    }
}

/// The model that is named, or else the only one for the task.
fn choose(repository: &Repository, name: Option<&str>, task: Task) -> Result<String> {
    if let Some(name) = name.filter(|name| !name.is_empty()) {
        return Ok(without_owner(name).to_owned());
    }
    let models = repository.models();
    let task_of = |entry: &Entry| Some(entry.versions.last()?.files.text.as_ref()?.1);
    let mut names = Vec::from_iter(models.iter().filter(|(_, it)| task_of(it).is_some()));
    // A folder may not say what it is for.
    if names.iter().any(|(_, it)| task_of(it) == Some(task)) {
        names.retain(|(_, it)| task_of(it) == Some(task));
    }
    match Vec::from_iter(names.into_iter().map(|(name, _)| name))[..] {
        [name] => Ok(name.clone()),
        [] => fail!(NotFound, "no model has a tokenizer.json"),
        ref names => fail!(Invalid, "set \"model\" to one of {names:?}"),
    }
}

/// Programs name a model as its hub does, `OWNER/NAME`, and a folder has only the name.
fn without_owner(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
