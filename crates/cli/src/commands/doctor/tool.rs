//! Asks other programs, which on a broken machine may never answer.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// `nvidia-smi` can take several seconds to wake an idle card.
const TIMEOUT: Duration = Duration::from_secs(20);

pub fn within_patience<T: Send + 'static>(ask: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || drop(sender.send(ask())));
    receiver.recv_timeout(TIMEOUT).ok()
}

/// The absolute folders that a variable such as `PATH` lists.
pub fn folders(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    let folders = env::split_paths(&list);
    folders.filter(|folder| folder.is_absolute()).collect()
}

/// What a program on `PATH` prints, or `None` if there is no such program.
pub fn ask(name: &str, arguments: &[&str]) -> Option<Result<String>> {
    let mut candidates = folders("PATH").into_iter().map(|folder| folder.join(name));
    let mut command = Command::new(candidates.find(|path| path.is_file())?);
    command.args(arguments).stdin(Stdio::null());

    let run = || {
        let output = within_patience(move || command.output())
            .with_context(|| format!("{name} does not answer"))?
            .with_context(|| format!("cannot run {name}"))?;
        let [printed, complaint] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());

        let reason = printed
            .lines()
            .chain(complaint.lines())
            .find(|line| !line.is_empty());
        ensure!(
            output.status.success(),
            "{name} failed: {}",
            reason.unwrap_or("it gave no reason")
        );
        Ok(printed)
    };
    Some(run())
}

/// The number that a version starts with.
pub fn major(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}
