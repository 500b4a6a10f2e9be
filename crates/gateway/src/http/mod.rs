//! The HTTP endpoints, which `openapi.json` describes.

mod embeddings;
mod infer;
mod json;

use std::collections::BTreeMap;

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::body::Body;

use crate::body::{self, Upload};
use crate::failure::{Failure, Kind, Result, fail, quoted};
use crate::gateway::Gateway;
use crate::inference::descriptions;
use crate::metrics;
use crate::repository::Target;

const JSON: &str = "application/json";
const OPENAPI: &str = include_str!("../../openapi.json");

type Reply = Response<Body>;

#[derive(Clone, Copy)]
enum Route<'a> {
    Live,
    Ready,
    Metrics,
    OpenApi,
    ServerMetadata,
    ModelMetadata(Target<'a>),
    ModelReady(Target<'a>),
    ModelConfig(Target<'a>),
    Statistics(Target<'a>),
    Infer(Target<'a>),
    Index,
    Load(&'a str),
    Unload(&'a str),
    /// These two are OpenAI's, and the last two are those of Text Embeddings Inference.
    Models(Option<&'a str>),
    Embeddings,
    Embed(Option<&'a str>),
    Rerank(Option<&'a str>),
}

impl<'a> Route<'a> {
    fn find(path: &[&'a str]) -> Option<Self> {
        let of_model = |name, version, rest: &[&str]| {
            let target = Target { name, version };
            Some(match rest {
                [] => Self::ModelMetadata(target),
                ["ready"] => Self::ModelReady(target),
                ["config"] => Self::ModelConfig(target),
                ["stats"] => Self::Statistics(target),
                ["infer"] => Self::Infer(target),
                _ => return None,
            })
        };
        Some(match *path {
            ["v2", "health", "live"] => Self::Live,
            ["v2", "health", "ready"] | ["health"] => Self::Ready,
            ["metrics"] => Self::Metrics,
            ["openapi.json"] => Self::OpenApi,
            ["v2"] => Self::ServerMetadata,
            ["v2", "models", "stats"] => of_model("", "", &["stats"])?,
            ["v2", "models", name, "versions", version, ref rest @ ..] => {
                of_model(name, version, rest)?
            }
            ["v2", "models", name, ref rest @ ..] => of_model(name, "", rest)?,
            ["v2", "repository", "index"] => Self::Index,
            ["v2", "repository", "models", name, "load"] => Self::Load(name),
            ["v2", "repository", "models", name, "unload"] => Self::Unload(name),
            ["v1", "models", ref name @ ..] => Self::Models(name.last().copied()),
            ["v1", "embeddings"] => Self::Embeddings,
            // Hugging Face's client posts to the address that it is given.
            ["embed"] | [] => Self::Embed(None),
            ["models", name, "embed"] | ["models", name] => Self::Embed(Some(name)),
            ["rerank"] => Self::Rerank(None),
            ["models", name, "rerank"] => Self::Rerank(Some(name)),
            _ => return None,
        })
    }

    fn method(self) -> &'static str {
        match self {
            Self::Infer(_) | Self::Index | Self::Load(_) | Self::Unload(_) => "POST",
            Self::Embeddings | Self::Embed(_) | Self::Rerank(_) => "POST",
            _ => "GET",
        }
    }
}

pub async fn answer(gateway: &Gateway, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let (path, upload) = (head.uri.path(), Upload::new(body));
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let segments = Vec::from_iter(segments.map(|it| percent_decode_str(it).decode_utf8_lossy()));
    let Some(route) = Route::find(&Vec::from_iter(segments.iter().map(AsRef::as_ref))) else {
        let message = format_args!("there is no endpoint {}: see /openapi.json", quoted(path));
        return refusal(Route::OpenApi, Kind::NotFound.because(message));
    };
    (serve(gateway, route, &head, upload).await).unwrap_or_else(|failure| refusal(route, failure))
}

async fn serve(gateway: &Gateway, route: Route<'_>, head: &Parts, upload: Upload) -> Result<Reply> {
    if !matches!(route, Route::Live | Route::Ready) {
        gateway.authorize(&head.headers)?;
    }
    let method = if head.method == Method::HEAD {
        "GET"
    } else {
        head.method.as_str()
    };
    if method != route.method() {
        fail!(
            WrongMethod,
            "{} takes {}: see /openapi.json",
            quoted(head.uri.path()),
            route.method()
        );
    }
    let body = match method {
        "POST" => {
            upload
                .read(head.headers.get(header::CONTENT_ENCODING))
                .await?
        }
        _ => bytes::Bytes::new(),
    };

    let repository = &gateway.repository;
    Ok(match route {
        Route::Infer(target) => infer::infer(repository, target, &head.headers, body).await?,
        Route::Embeddings => embeddings::openai(repository, &body).await?,
        Route::Embed(model) => embeddings::embed(repository, model, &body).await?,
        Route::Rerank(model) => embeddings::rerank(repository, model, &body).await?,
        Route::Models(model) => embeddings::models(repository, model)?,
        Route::Live => as_json(json!({"live": true})),
        Route::Ready if gateway.is_ready() => as_json(json!({"ready": true})),
        Route::Ready => fail!(Unavailable, "the gateway is ending, or no device answers"),
        Route::Metrics => reply(
            metrics::CONTENT_TYPE,
            metrics::render(repository).await.into(),
        ),
        Route::OpenApi => reply(JSON, OPENAPI.into()),
        Route::ServerMetadata => as_json(descriptions::server_metadata()),
        Route::ModelMetadata(it) => as_json(descriptions::model_metadata(repository, it).await?),
        Route::ModelReady(it) => {
            as_json(json!({"name": repository.model(it).await?.name, "ready": true}))
        }
        Route::ModelConfig(it) => as_json(descriptions::model_config(repository, it).await?),
        Route::Statistics(it) => as_json(descriptions::statistics(repository, it).await?),
        Route::Index => as_json(descriptions::index(
            repository,
            RepositoryRequest::read(&body)?.ready,
        )),
        Route::Load(name) => {
            repository
                .start(name, RepositoryRequest::read(&body)?.parameters.keys())
                .await?;
            as_json(json!({}))
        }
        Route::Unload(name) => {
            repository.stop(name).await?;
            as_json(json!({}))
        }
    })
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct RepositoryRequest {
    ready: bool,
    parameters: BTreeMap<String, IgnoredAny>,
}

impl RepositoryRequest {
    fn read(body: &[u8]) -> Result<Self> {
        match body.trim_ascii() {
            [] => Ok(Self::default()),
            text => json::parse(text),
        }
    }
}

fn reply(content_type: &'static str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(Body::new(Full::new(body::held(body))));
    (reply.headers_mut()).insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn as_json(value: impl Serialize) -> Reply {
    reply(
        JSON,
        serde_json::to_vec(&value).expect("every key is a string"),
    )
}

/// A failure in the form that the endpoint's clients know.
fn refusal(route: Route, Failure { kind, message }: Failure) -> Reply {
    let is_tei = matches!(route, Route::Embed(_) | Route::Rerank(_));
    let status = match kind {
        Kind::Invalid if is_tei => StatusCode::UNPROCESSABLE_ENTITY,
        Kind::Invalid | Kind::Unloadable => StatusCode::BAD_REQUEST,
        Kind::Unauthenticated => StatusCode::UNAUTHORIZED,
        Kind::NotFound => StatusCode::NOT_FOUND,
        Kind::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        Kind::TooLarge | Kind::NoMemory => StatusCode::PAYLOAD_TOO_LARGE,
        Kind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        Kind::DeadlinePassed => StatusCode::GATEWAY_TIMEOUT,
        Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let (openai_type, tei_type) = match kind {
        Kind::Overloaded => ("rate_limit_error", "Overloaded"),
        Kind::Unavailable => ("server_error", "Unhealthy"),
        Kind::Internal | Kind::DeadlinePassed => ("server_error", "Backend"),
        _ => ("invalid_request_error", "Validation"),
    };
    let mut reply = as_json(match route {
        Route::Models(_) | Route::Embeddings => {
            json!({"error": {"message": message, "type": openai_type, "param": null, "code": null}})
        }
        _ if is_tei => json!({"error": message, "error_type": tei_type}),
        _ => json!({"error": message}),
    });

    *reply.status_mut() = status;
    let advice = match kind {
        Kind::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
        Kind::WrongMethod => Some((header::ALLOW, route.method())),
        Kind::Overloaded => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    (reply.headers_mut()).extend(advice.map(|(name, it)| (name, HeaderValue::from_static(it))));
    reply
}
