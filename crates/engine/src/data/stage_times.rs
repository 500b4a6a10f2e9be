//! Where the time of a model in stages goes. Its data decides which launches run, so they are
//! summed by kind.

use std::sync::LazyLock;

use microtome_convert::ElementType;

use crate::probe::{CardCounter, Layer, Observer};

/// What such a model has in place of layers.
pub(super) static LAYERS: LazyLock<[Layer; 3]> = LazyLock::new(|| {
    let generic = format!("launches of the stages {}", Layer::GENERIC);
    ["launches of the stages", &generic, "between the stages"].map(|kernel| Layer {
        kernel: kernel.to_owned(),
        ..Layer::default()
    })
});

/// The nanoseconds of one op in kernels, and in the evaluator.
#[derive(Clone, Copy, Default)]
pub(super) struct StageTimes([u64; 2]);

impl StageTimes {
    /// Adds the times of one stage, which has these layers.
    pub(super) fn of<'a>(&'a mut self, layers: &'a [Layer]) -> impl Observer {
        Adder {
            times: self,
            layers,
        }
    }

    /// Tells them as those of [`LAYERS`], one after another.
    pub(super) fn report(self, total_ns: u64, observer: &mut dyn Observer) {
        let [kernels, generic] = self.0;
        observer.time(0, 0, kernels);
        observer.time(1, kernels, generic);
        observer.time(
            2,
            kernels + generic,
            total_ns.saturating_sub(kernels + generic),
        );
    }
}

struct Adder<'a> {
    times: &'a mut StageTimes,
    layers: &'a [Layer],
}

impl Observer for Adder<'_> {
    fn time(&mut self, layer: usize, _: u64, duration_ns: u64) {
        let is_generic = self.layers[layer].kernel.contains(Layer::GENERIC);
        self.times.0[usize::from(is_generic)] += duration_ns;
    }

    fn values(&mut self, _: usize, _: ElementType, _: &[u8]) {}

    fn count(&mut self, _: usize, _: CardCounter, _: f64) {}
}
