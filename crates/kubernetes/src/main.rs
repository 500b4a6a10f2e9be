//! `microtome-kubernetes`, the driver for Kubernetes's dynamic resource allocation (DRA).
//!
//! It owns the translation between one node's VFs and Kubernetes's slices, claims and CDI devices,
//! and is internal. It reaches the daemon through the public library, as any operator would, and
//! stands in no tenant's path: it may end at any moment, and running pods do not notice.

mod cdi;
mod claims;
mod daemon;
mod device;
mod inventory;
mod kubelet;
mod sizes;
mod slices;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::claims::Claims;
use crate::daemon::Daemon;

/// The driver's name in slices, classes and selectors.
const DRIVER: &str = "vf.microtome";

/// How long the API server may take over one request.
const API_LIMIT: Duration = Duration::from_secs(15);

/// Offers the VFs of this node's `microtome serve` to Kubernetes
///
/// The API server is the one that KUBECONFIG names, or else the pod's own.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// This node's name in the cluster
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: String,

    /// The daemon's run directory, which must have the same path here as on the node
    #[arg(long, env = "MICROTOME_RUN_DIR", value_name = "FOLDER")]
    #[arg(default_value = "/run/microtome", value_parser = absolute)]
    run_dir: PathBuf,

    /// A group that the VFs admit. Containers that get a VF join it, and so need not be root
    #[arg(long, value_name = "GID", value_parser = clap::value_parser!(u32).range(1..))]
    tenant_group: Option<u32>,

    /// Where the kubelet looks for plugins
    #[arg(long, value_name = "FOLDER")]
    #[arg(default_value = "/var/lib/kubelet/plugins_registry")]
    registry_dir: PathBuf,

    /// Where the container runtime looks for CDI specifications
    #[arg(long, value_name = "FOLDER", default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,

    /// How often to compare the prepared claims with the API server's
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    audit_interval: u64,
}

fn absolute(path: &str) -> Result<PathBuf, &'static str> {
    match path.starts_with('/') {
        true => Ok(path.into()),
        false => Err("the container runtime needs an absolute path"),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .init();

    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(options));
    // A call to a daemon that has stalled must not keep us from ending.
    runtime.shutdown_background();
    result
}

async fn serve(options: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let client = kube::Client::try_default()
        .await
        .context("cannot find the API server: run in a pod, or set KUBECONFIG")?;
    let socket = kubelet::Socket::bind(&options.registry_dir)?;
    let specifications = cdi::Folder::open(
        options.cdi_dir,
        options.run_dir.clone(),
        options.tenant_group,
    )?;

    // Each has a connection of its own, so that a slow reset does not look like a dead daemon.
    let connect = || Daemon::new(options.run_dir.clone());
    let claims = Claims::restore(
        client.clone(),
        options.node.clone(),
        connect(),
        specifications,
    )?;
    let claims = Arc::new(claims);
    let (offer, offered) = watch::channel(Vec::new());

    tokio::select! {
        error = socket.serve(claims.clone()) => Err(error),
        never = inventory::follow(connect(), claims.subscribe(), offer) => match never {},
        never = slices::publish(client, options.node, offered) => match never {},
        never = claims.audit(Duration::from_secs(options.audit_interval)) => match never {},
        never = claims.keep_sizes() => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Waits for an answer of the API server, whose client would wait for minutes.
async fn ask_api<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(API_LIMIT, request).await;
    match answer.context("the API server does not answer")? {
        Ok(value) => Ok(value),
        Err(kube::Error::Api(status)) => Err(anyhow::Error::msg(status.message)),
        Err(error) => Err(error.into()),
    }
}
