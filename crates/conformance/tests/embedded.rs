//! The suite on each form of the embedded device.

use std::sync::Arc;

use microtome::DeviceOptions;
use microtome_conformance::late::LateBackend;
use microtome_conformance::recording::RecordingBackend;
use microtome_conformance::{batches_for_mixed_lengths, lanes, overtaking, suite, watchdog};
use microtome_cpu::CpuBackend;

fn embedded() -> DeviceOptions {
    DeviceOptions::embedded().memory(256 << 20)
}

fn late() -> DeviceOptions {
    embedded().internal_backend(Arc::new(LateBackend::default()))
}

mod threaded {
    use super::*;

    suite!(|| (embedded(), ()));

    #[test]
    fn short_ops_run_between_the_launches_of_an_endless_one() {
        watchdog(|| overtaking::short_ops_run_between_the_launches_of_an_endless_one(&embedded()));
    }
}

mod inline {
    use super::*;

    suite!(|| (embedded().inline(true), ()));

    #[test]
    fn texts_of_different_lengths_share_a_batch() {
        let batches = batches_for_mixed_lengths(&embedded().inline(true));
        assert!(batches <= 3, "they took {batches} batches");
    }
}

mod portable {
    use super::*;

    suite!(|| (
        embedded().internal_backend(Arc::new(CpuBackend::portable())),
        ()
    ));
}

mod late {
    use super::*;

    suite!(|| (late(), ()));

    #[test]
    fn short_batches_complete_while_long_ones_are_in_flight() {
        watchdog(|| overtaking::short_batches_complete_while_long_ones_are_in_flight(&embedded()));
    }
}

mod late_inline {
    use super::*;

    suite!(|| (late().inline(true), ()));

    #[test]
    fn a_model_that_fits_once_serves_every_queue_pair() {
        let options = late().inline(true);
        watchdog(move || lanes::a_model_that_fits_once_serves_every_queue_pair(&options));
    }
}

mod recording {
    use super::*;

    suite!(|| (
        embedded().internal_backend(Arc::new(RecordingBackend::default())),
        ()
    ));
}
