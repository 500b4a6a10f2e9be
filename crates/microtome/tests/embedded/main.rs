//! What only the embedded device promises. Most tests look at the whole process, so each of those
//! runs in one of its own.

#![cfg(feature = "embedded")]

mod allocation;
mod dispatcher;
mod failure;
mod fork;
mod guest;
mod invariance;
mod kernels;
mod loading;
mod mapping;
mod strings;

use std::process::Command;

use microtome::DeviceOptions;
use microtome_conformance::watchdog;

/// The embedded device with an engine thread, and then inline.
fn both_ways() -> [DeviceOptions; 2] {
    [false, true].map(|inline| DeviceOptions::embedded().inline(inline))
}

/// Runs the calling test again as the only one in a process, and there runs `body`.
fn alone(body: fn()) {
    const ALONE: &str = "MICROTOME_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return watchdog(body);
    }

    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(ALONE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "{stdout}{stderr}"
    );
}
