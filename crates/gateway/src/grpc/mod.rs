//! The methods of `inference.GRPCInferenceService`.

mod infer;
mod messages;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::server::Grpc;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use self::messages::{
    ConfigResponse, IndexRequest, IndexResponse, InferRequest, LoadRequest, ModelRequest, Verdict,
};
use crate::body::{Charge, Upload};
use crate::failure::{Failure, Kind, Result, fail, quoted};
use crate::gateway::Gateway;
use crate::inference::descriptions;
use crate::limits::{MAX_REQUEST_BYTES, MIN_QUEUE};
use crate::repository::Target;

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
}

pub async fn answer(gateway: &'static Gateway, request: Request<Incoming>) -> Response<Body> {
    (route(gateway, request).await).unwrap_or_else(|failure| Status::from(failure).into_http())
}

async fn route(gateway: &'static Gateway, request: Request<Incoming>) -> Result<Response<Body>> {
    let uri = request.uri().clone();
    let method =
        (uri.path().strip_prefix("/inference.GRPCInferenceService/")).unwrap_or(uri.path());
    if !matches!(method, "ServerLive" | "ServerReady") {
        gateway.authorize(request.headers())?;
    }
    let (repository, deadline) = (&gateway.repository, deadline(request.headers()));
    if method == "ModelStreamInfer" {
        return Ok(stream(gateway, request, deadline).await);
    }

    let (head, body) = request.into_parts();
    let call = Call(head, Upload::new(body).read(None).await?);
    let verdict = |is_so| Ok(Verdict { is_so });
    Ok(match method {
        "ModelInfer" => {
            call.unary(|it| infer::unary(repository, it, deadline))
                .await
        }
        "ServerLive" => call.unary(|()| async { verdict(true) }).await,
        "ServerReady" => call.unary(|()| async { verdict(gateway.is_ready()) }).await,
        "ServerMetadata" => {
            call.unary(|()| async { Ok(descriptions::server_metadata()) })
                .await
        }
        "ModelReady" => {
            let ready = |it| async move { verdict(repository.model(target(&it)).await.is_ok()) };
            call.unary(ready).await
        }
        "ModelMetadata" => {
            let describe =
                |it| async move { descriptions::model_metadata(repository, target(&it)).await };
            call.unary(describe).await
        }
        "ModelConfig" => {
            let describe = |it| async move {
                let config = descriptions::model_config(repository, target(&it)).await?;
                Ok(ConfigResponse { config })
            };
            call.unary(describe).await
        }
        "ModelStatistics" => {
            let describe =
                |it| async move { descriptions::statistics(repository, target(&it)).await };
            call.unary(describe).await
        }
        "RepositoryIndex" => {
            let index = |IndexRequest { ready }| async move {
                let models = descriptions::index(repository, ready);
                Ok(IndexResponse { models })
            };
            call.unary(index).await
        }
        "RepositoryModelLoad" => {
            let load = |it: LoadRequest| async move {
                repository.start(&it.model_name, it.parameters.keys()).await
            };
            call.unary(load).await
        }
        "RepositoryModelUnload" => {
            let unload = |it: LoadRequest| async move { repository.stop(&it.model_name).await };
            call.unary(unload).await
        }
        _ => fail!(
            WrongMethod,
            "the method {} is not supported",
            quoted(method)
        ),
    })
}

fn target(ModelRequest { name, version }: &ModelRequest) -> Target<'_> {
    Target { name, version }
}

/// A request of one message, which has been read within the limits.
struct Call(Parts, bytes::Bytes);

impl Call {
    async fn unary<Asked, Answer, Work>(self, method: impl Fn(Asked) -> Work) -> Response<Body>
    where
        Asked: Message + Default + 'static,
        Answer: Message + 'static,
        Work: Future<Output = Result<Answer>>,
    {
        // The bytes stay counted until the answer is ready, with any that decompressing adds.
        let Self(head, bytes) = self;
        let sent = bytes.len();
        let service = tower::service_fn(move |request: tonic::Request<Asked>| {
            let mut charge = Charge::default();
            let added = request.get_ref().encoded_len().saturating_sub(sent);
            let work = charge.add(added).map(|()| method(request.into_inner()));
            async move {
                let _counted = charge;
                Ok(tonic::Response::new(work?.await?))
            }
        });
        (server().unary(service, Request::from_parts(head, Full::new(bytes.clone())))).await
    }
}

/// Answers in the order of the requests, and runs many of them at once.
async fn stream(
    gateway: &'static Gateway,
    request: Request<Incoming>,
    deadline: Option<Instant>,
) -> Response<Body> {
    let service = tower::service_fn(move |request: tonic::Request<Streaming<InferRequest>>| {
        let infer =
            move |it| async move { Ok(infer::in_stream(&gateway.repository, it, deadline).await) };
        let requests = request.into_inner().take_until(gateway.until_draining());
        let answers = requests.map_ok(infer).try_buffered(MIN_QUEUE);
        std::future::ready(Ok(tonic::Response::new(answers)))
    });
    server().streaming(service, request).await
}

fn server<Answer, Asked>() -> Grpc<ProstCodec<Answer, Asked>>
where
    Answer: Message + 'static,
    Asked: Message + Default + 'static,
{
    Grpc::new(ProstCodec::default())
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(MAX_REQUEST_BYTES)
}

fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Instant::now().checked_add(unit.checked_mul(count.parse().ok()?)?)
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind {
            Kind::Invalid => Code::InvalidArgument,
            Kind::Unauthenticated => Code::Unauthenticated,
            Kind::NotFound => Code::NotFound,
            Kind::WrongMethod => Code::Unimplemented,
            Kind::Unloadable => Code::FailedPrecondition,
            Kind::TooLarge | Kind::NoMemory | Kind::Overloaded => Code::ResourceExhausted,
            Kind::DeadlinePassed => Code::DeadlineExceeded,
            Kind::Unavailable => Code::Unavailable,
            Kind::Internal => Code::Internal,
        };
        Self::new(code, failure.message)
    }
}
