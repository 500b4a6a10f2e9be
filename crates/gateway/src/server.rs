//! Listeners and connections, and the drain at SIGTERM. Every port speaks both HTTP and gRPC.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tracing::{info, warn};

use crate::gateway::Gateway;
use crate::limits::{
    MAX_CONNECTIONS, MAX_DRAIN, MAX_HEADER_BYTES, MAX_IDLE, MAX_QUEUE, MAX_SILENCE,
};
use crate::options::Options;
use crate::{grpc, http};

static CONNECTIONS: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);

pub async fn serve(gateway: &'static Gateway, options: &Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let files = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
    let tls = files.map(|(chain, key)| tls(chain, key)).transpose()?;
    let listeners = listen(gateway, options).await?;
    allow_many_connections();

    let connections = GracefulShutdown::new();
    let accept = |listener| accept(gateway, listener, tls.as_ref(), &connections);
    tokio::select! {
        _ = join_all(listeners.into_iter().map(accept)) => {}
        () = stop_signal() => {}
    }

    gateway.is_draining.send_replace(true);
    info!("draining: the requests in progress will be answered");
    tokio::select! {
        drained = timeout(MAX_DRAIN, connections.shutdown()) => {
            drained.unwrap_or_else(|_| warn!("some requests were not answered within {MAX_DRAIN:?}"));
        }
        () = stop_signal() => {}
    }
    Ok(())
}

async fn listen(gateway: &Gateway, options: &Options) -> Result<Vec<TcpListener>> {
    let (mut listeners, mut places) = (Vec::new(), Vec::new());
    for (protocol, address) in options.addresses() {
        let listener = (TcpListener::bind(address).await)
            .with_context(|| format!("cannot listen for {protocol} on {address}"))?;
        if !address.ip().is_loopback() && !gateway.has_api_key() {
            warn!("there is no API key, so anyone who reaches {address} can use the models");
        }
        places.push(format!("{protocol} on {}", listener.local_addr()?));
        listeners.push(listener);
    }
    info!("ready: {}", places.join(", "));
    Ok(listeners)
}

/// The usual soft limit on files is far below the limit on connections.
fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

fn tls(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read certificates from {}", chain.display()))?;
    ensure!(
        !certificates.is_empty(),
        "{} holds no certificate in PEM",
        chain.display()
    );
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a private key from {}", key.display()))?;

    // The provider that the Kubernetes driver has. The other is a C library that takes minutes to build.
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
    let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, key)
        .context("cannot use this key with this certificate")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

async fn accept(
    gateway: &'static Gateway,
    listener: TcpListener,
    tls: Option<&TlsAcceptor>,
    connections: &GracefulShutdown,
) {
    loop {
        let place = CONNECTIONS.acquire().await;
        match listener.accept().await {
            Ok((stream, _)) => {
                let connection = connect(gateway, stream, tls.cloned(), connections.watcher());
                tokio::spawn(async move {
                    connection.await;
                    drop(place);
                });
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// A connection that fails is its client's affair, so nothing is logged.
async fn connect(
    gateway: &'static Gateway,
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    watcher: Watcher,
) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return converse(gateway, stream, watcher).await;
    };
    let handshake = tokio::select! {
        handshake = timeout(MAX_SILENCE, tls.accept(stream)) => handshake,
        () = gateway.until_draining() => return,
    };
    if let Ok(Ok(stream)) = handshake {
        converse(gateway, stream, watcher).await;
    }
}

async fn converse(
    gateway: &'static Gateway,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    watcher: Watcher,
) {
    let has_spoken = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_spoken.store(true, Relaxed);
        async move {
            Ok::<_, Infallible>(match grpc::is_grpc(&request) {
                true => Box::pin(grpc::answer(gateway, request)).await,
                false => http::answer(gateway, request).await,
            })
        }
    });

    let narrow = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(MAX_IDLE)
        .max_buf_size(MAX_HEADER_BYTES)
        .title_case_headers(true);
    builder
        .http2()
        .max_header_list_size(narrow(MAX_HEADER_BYTES))
        .max_concurrent_streams(narrow(MAX_QUEUE));

    let silence = async {
        sleep(MAX_SILENCE).await;
        if has_spoken.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        _ = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)) => {}
        () = silence => {}
    }
}
