//! One version of a model, on a device.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use microtome::{AsyncSession, Tensor};

use crate::failure::Result;
use crate::inference::Signature;
use crate::statistics::Statistics;
use crate::text::TextModel;

pub struct Model {
    pub name: String,
    pub version: u64,
    /// The position of its device among the gateway's.
    pub device: usize,
    pub session: AsyncSession,
    pub signature: Signature,
    /// Or why it takes no texts. It still takes tensors then.
    pub text: Result<TextModel>,
    pub statistics: Arc<Statistics>,
    /// How many of the device's batches are in the statistics already.
    pub counted_batches: AtomicU64,
}

impl Model {
    /// Gives the outputs at these positions, for inputs that hold so many samples.
    pub async fn run(
        &self,
        outputs: Arc<[usize]>,
        inputs: Vec<Tensor>,
        samples: usize,
    ) -> Result<Vec<Tensor>> {
        let answer = self.session.submit(outputs, inputs.into()).await?;
        self.statistics.waited.record(answer.waited);
        self.statistics.ran.record(answer.ran);
        self.statistics.inferences.add(samples as u64);
        Ok(answer.outputs)
    }

    pub fn text(&self) -> Result<&TextModel> {
        self.text.as_ref().map_err(Clone::clone)
    }

    /// Brings the statistics up to date with the device's count. It blocks.
    pub fn count_batches(&self) {
        if let Ok(batches) = self.session.session().model().xstat("batches") {
            let counted = self.counted_batches.fetch_max(batches, Relaxed);
            self.statistics.batches.add(batches.saturating_sub(counted));
        }
    }
}
