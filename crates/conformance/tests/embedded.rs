//! The suite on each form of the embedded device.

use std::sync::Arc;

use microtome::DeviceOptions;
use microtome_conformance::late::LateBackend;
use microtome_conformance::recording::RecordingBackend;
use microtome_conformance::{lanes, suite, watchdog};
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
}

mod inline {
    use super::*;

    suite!(|| (embedded().inline(true), ()));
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
