//! The runs behind `docs/reliability.md`. They are short unless the environment asks for more.

mod campaign;
mod cycles;
mod floods;
mod footprint;
mod guest;
mod hostile;
mod kills;
mod lending;
mod overwork;
mod raw;
mod recuts;
mod soak;
mod stage;
mod workload;

use std::fmt::Debug;
use std::str::FromStr;

/// The value of `MICROTOME_TEST_<name>`.
fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    let name = format!("MICROTOME_TEST_{name}");
    std::env::var(&name).map_or(default, |text| text.parse().expect(&name))
}

fn device() -> String {
    setting("DEVICE", "cpu".to_owned())
}

/// Whether the VFs share one worker.
fn is_on_gpu() -> bool {
    device() != "cpu"
}

fn seed() -> u64 {
    setting("SEED", 1)
}

/// A daemon's configuration, with a VF for each number of clients.
fn config(max_clients: &[usize]) -> String {
    let device = device();
    let mut text =
        format!("device = \"{device}\"\nshare_cores = true\nmetrics = \"127.0.0.1:0\"\n");
    for count in max_clients {
        text += &format!("[[vf]]\nmemory = \"256MiB\"\nmax_clients = {count}\n");
    }
    text
}
