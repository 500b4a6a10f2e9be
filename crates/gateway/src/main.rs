//! `microtome-gateway`, which serves a folder of models over HTTP and gRPC.
//!
//! It owns the protocols, tokenizers and pooling, and is internal. It is an ordinary tenant that uses
//! only the public library, so batching, quotas and checking stay in the device.
//!
//! A request comes in through `server`, and `http` or `grpc` decodes it. The `repository` admits it
//! and has its model loaded. `inference` turns tensors into a call of that model, and `text` does the
//! same for texts.

mod body;
mod failure;
mod folder;
mod gateway;
mod grpc;
mod http;
mod inference;
mod limits;
mod metrics;
mod model;
mod options;
mod repository;
mod server;
mod statistics;
mod text;
mod triton;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::gateway::Gateway;
use crate::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Reporting that stderr is closed would panic.
        .log_internal_errors(false)
        .init();

    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    // It lasts as long as the process, so that no request need count references to it.
    let gateway = Box::leak(Box::new(Gateway::new(options)?));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(server::serve(gateway, options));
    // A call to a device that has stalled must not keep us from ending.
    runtime.shutdown_background();
    result
}

/// Does some work whose time grows with `bytes`. If that is long, other requests move to another thread.
fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    const LONG_WORK_BYTES: usize = 64 << 10;
    match bytes < LONG_WORK_BYTES {
        true => work(),
        false => tokio::task::block_in_place(work),
    }
}

/// No lock here guards a state that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    (mutex.lock()).unwrap_or_else(std::sync::PoisonError::into_inner)
}
