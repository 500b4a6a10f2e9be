//! The daemon's log, which it never waits for.
//!
//! Every tenant that comes or goes adds a line. If the daemon wrote them itself, a pipe that nobody
//! reads or a paused terminal would in the end stop every VF from taking tenants.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use microtome_os::thread;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const THREAD_NAME: &str = "microtome-log";
/// Room for a few lines from each of 255 VFs at once. Further lines are dropped.
const MAX_WAITING_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Log {
    writer: NonBlocking,
    guard: WorkerGuard,
}

impl Log {
    /// Sends this process's `tracing` events to standard error.
    pub fn start() -> Result<Self> {
        let start_writer = || {
            NonBlockingBuilder::default()
                .buffered_lines_limit(MAX_WAITING_LINES)
                .thread_name(THREAD_NAME)
                .finish(io::stderr())
        };
        // The writer's thread inherits the blocked signals of this one. They are the daemon's to take.
        let starter = thread::spawn(THREAD_NAME, start_writer).ok();
        let started = starter.and_then(|starter| starter.join().ok());
        let (writer, guard) = started.context("cannot start the log's thread")?;

        tracing_subscriber::fmt()
            .with_writer(writer.clone())
            .with_ansi(false)
            .with_target(false)
            .init();
        Ok(Self { writer, guard })
    }

    /// Says how many lines were dropped, and gives the others a moment to be written.
    pub fn finish(mut self) {
        let dropped = self.writer.error_counter().dropped_lines();
        if dropped > 0 {
            let line = format!("the log was not read; lines lost: {dropped}\n");
            let _ = self.writer.write_all(line.as_bytes());
        }

        // A guard that cannot flush complains on standard output, which may be the same full pipe.
        let (done, flushed) = mpsc::channel::<()>();
        let _ = thread::spawn(THREAD_NAME, move || drop((self.guard, done)));
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}
