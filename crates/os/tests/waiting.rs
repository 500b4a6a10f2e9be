//! The back-off, which shares no memory and only decides when the handshake begins.

use std::time::{Duration, Instant};

use microtome_os::wait::Backoff;

#[test]
fn a_wait_sleeps_only_after_half_a_millisecond_and_then_until_there_is_progress() {
    let (mut backoff, start) = (Backoff::default(), Instant::now());
    while !backoff.pause() {
        assert!(start.elapsed().as_secs() < 60, "it never sleeps");
    }
    assert!(start.elapsed() >= Duration::from_micros(500));
    assert!(backoff.pause());

    backoff.reset();
    assert!(!backoff.pause());
}
