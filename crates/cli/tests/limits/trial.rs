//! The table of limits, and a process with little memory and time in which to try one.

use std::fmt::Display;
use std::process::Command;

use microtome::DeviceOptions;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MEMORY_BYTES: u64 = 1 << 30;
/// Processor time, so that a busy machine fails no trial.
const SECONDS: u64 = 60;

const IS_TRIAL: &str = "MICROTOME_TEST_IS_TRIAL";

/// What each row limits, and to how much.
pub fn table() -> impl Iterator<Item = (&'static str, usize)> {
    let lines = include_str!("../../../../docs/limits.md").lines();
    lines
        .filter(|line| line.starts_with('|'))
        .skip(2)
        .map(|line| {
            let cells: Vec<_> = line.split('|').map(str::trim).collect();
            (cells[2], number(cells[3]))
        })
}

fn number(text: &str) -> usize {
    match (text.strip_prefix("2^"), text.split_once(' ')) {
        (Some(power), _) => 1 << number(power),
        (_, Some((count, "KiB"))) => number(count) << 10,
        (_, Some((count, "MiB"))) => number(count) << 20,
        (_, Some((count, "GiB"))) => number(count) << 30,
        _ => text.replace(',', "").parse().unwrap(),
    }
}

/// Runs the `test` of this name again in a capped process, which gives `check` the row's limit.
pub fn run(test: &str, row: &str, check: fn(usize)) {
    if std::env::var_os(IS_TRIAL).is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args([test, "--exact"])
            .env(IS_TRIAL, "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return assert!(said.contains("ok. 1 passed"), "{}: {said}", output.status);
    }

    for (resource, most) in [(Resource::Data, MEMORY_BYTES), (Resource::Cpu, SECONDS)] {
        let limit = Rlimit {
            current: Some(most),
            ..getrlimit(resource)
        };
        setrlimit(resource, limit).unwrap();
    }
    let (_, limit) = table().find(|(what, _)| *what == row).unwrap();
    microtome_conformance::watchdog(move || check(limit));
}

/// A device whose quota is far above the process's cap, so that only a limit can stop a trial.
pub fn options() -> DeviceOptions {
    let cores = microtome_os::topology::process_cores().unwrap();
    let one_core = DeviceOptions::embedded().cores(cores.into_iter().take(1));
    one_core.memory(1 << 36)
}

/// Checks that `result` is a refusal which has `limit` as one of its numbers.
#[track_caller]
pub fn assert_names<T>(limit: usize, result: Result<T, impl Display>) {
    let message = format!("{:#}", result.err().expect("it passed the limit"));
    let mut numbers = message.split(|character: char| !character.is_ascii_digit());
    assert!(
        numbers.any(|it| it == limit.to_string()),
        "no {limit} in: {message}"
    );
}

/// Checks that `attempt` succeeds at the limit, and that one more is refused by name.
#[track_caller]
pub fn assert_edge<T, E: Display>(limit: usize, mut attempt: impl FnMut(usize) -> Result<T, E>) {
    if let Err(error) = attempt(limit) {
        panic!("at the limit: {error:#}");
    }
    assert_names(limit, attempt(limit + 1));
}

/// Checks that `limit` things can be held at once, and no more until one has gone.
#[track_caller]
pub fn assert_holds<T>(limit: usize, mut make: impl FnMut() -> microtome::Result<T>) -> Vec<T> {
    let mut held: Vec<_> = (0..limit).map(|_| make().unwrap()).collect();
    assert_names(limit, make());
    held.pop();
    held.push(make().unwrap());
    held
}
