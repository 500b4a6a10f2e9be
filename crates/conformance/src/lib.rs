//! One suite for every back end and every way of attaching, and the fixtures that it is built from.
//!
//! Internal to Microtome. Its cases know only the public API: not where the device is, how fast it
//! is, or how many rows it runs at once. Each has at most one device open, and fits in 256 MiB.

#![forbid(unsafe_code)]

mod cases;
pub mod lanes;
pub mod late;
pub mod lists;
pub mod models;
pub mod overtaking;
pub mod recording;
pub mod rig;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use cases::{CASES, batches_for_mixed_lengths};
use microtome::DeviceOptions;

/// A test of the device that the options open. It panics if the device fails it.
pub type Case = fn(&DeviceOptions);

/// Far longer than any test takes on a loaded machine, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `body` on a thread of its own, and panics if that panics or hangs.
pub fn watchdog(body: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        body();
    });

    assert!(
        ended.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout),
        "the test hangs: it has run for {PATIENCE:?}"
    );
    if let Err(panic) = thread.join() {
        std::panic::resume_unwind(panic);
    }
}

/// Runs one of [`CASES`] under the [`watchdog`].
pub fn run(name: &str, options: &DeviceOptions) {
    let &(_, case) = CASES
        .iter()
        .find(|(known, _)| *known == name)
        .unwrap_or_else(|| panic!("there is no case {name:?}"));
    let options = options.clone();
    watchdog(move || case(&options));
}

/// Makes a `#[test]` of every case.
///
/// Its argument is called once for each test. It returns the `DeviceOptions`, and a guard that
/// lives until the test ends, such as the server that offers the device.
#[macro_export]
macro_rules! suite {
    ($open:expr) => {
        fn run_conformance_case(name: &str) {
            let open = $open;
            let (options, _guard) = open();
            $crate::run(name, &options);
        }

        $crate::with_cases!($crate::declare_tests);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! declare_tests {
    ($($area:ident { $($case:ident)* })*) => {$(
        mod $area {$(
            #[test]
            fn $case() {
                super::run_conformance_case(concat!(stringify!($area), "::", stringify!($case)));
            }
        )*}
    )*};
}
