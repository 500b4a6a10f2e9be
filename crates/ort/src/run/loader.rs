//! Keeps a part loaded on its device, through forks, resets and changes of its weights.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use microtome::{ErrorKind, Session, Tensor};
use microtome_os::thread::lock;

use super::attachment::{Attachment, is_lost};
use super::{Inputs, positions};
use crate::boundary::Result;
use crate::compile::{Digest, Loaded, Part, Weight};

/// How long runs wait for a lost VF, as when its daemon is restarted.
const RETURN_LIMIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct Loader {
    attachment: Arc<Attachment>,
    state: Mutex<State>,
}

struct State {
    /// `None` from when it must be loaded again until that succeeds.
    model: Option<Arc<Model>>,
    /// For each of the part's inputs, whether the device holds it as a weight.
    is_weight: Vec<bool>,
    lost_at: Option<Instant>,
}

/// One load of the part. Positions are among the part's inputs.
struct Model {
    session: Session,
    /// The position of each input of the session.
    inputs: Vec<usize>,
    /// The weights that a caller may replace. ORT passes a default just as it passes a caller's value,
    /// so every run compares them.
    defaults: Vec<(usize, Digest)>,
    /// The other weights. ORT's graph does not show the values that a program has put in their place by
    /// `AddInitializer`, so the first run compares them.
    constants: Vec<(usize, Digest)>,
    has_compared_constants: AtomicBool,
}

impl Model {
    fn new(part: &Part, Loaded { session, digests }: Loaded) -> Result<Arc<Self>> {
        let names = Vec::from_iter(part.inputs.iter().map(|input| &input.name));
        let weights = (0..)
            .zip(digests)
            .filter_map(|(index, digest)| Some((index, digest?)));
        let (constants, defaults) =
            weights.partition(|&(index, _): &(usize, _)| part.inputs[index].is_constant);
        Ok(Arc::new(Self {
            inputs: positions(session.info().inputs.iter().map(|port| &port.name), &names)?,
            session,
            defaults,
            constants,
            has_compared_constants: AtomicBool::new(false),
        }))
    }

    /// The positions of the weights that have another value in this run.
    #[inline]
    fn stale_weights(&self, inputs: &Inputs<'_>) -> Result<Vec<usize>> {
        let is_first = !self.has_compared_constants.load(Relaxed);
        let constants = if is_first { &self.constants[..] } else { &[] };
        let mut stale = Vec::new();
        for &(index, digest) in self.defaults.iter().chain(constants) {
            if inputs.weight(index)?.digest() != digest {
                stale.push(index);
            }
        }
        if is_first && stale.is_empty() {
            self.has_compared_constants.store(true, Relaxed);
        }
        Ok(stale)
    }
}

impl Loader {
    pub fn new(part: &Part, loaded: Loaded, attachment: Arc<Attachment>) -> Result<Self> {
        let state = State {
            is_weight: loaded.digests.iter().map(Option::is_some).collect(),
            model: Some(Model::new(part, loaded)?),
            lost_at: None,
        };
        Ok(Self {
            attachment,
            state: Mutex::new(state),
        })
    }

    /// Gives the part's outputs. A run that loses its device is repeated once, which is safe since
    /// a model keeps no state.
    #[inline]
    pub fn run(&self, inputs: &Inputs<'_>, keep_going: impl Fn() -> bool) -> Result<Vec<Tensor>> {
        let mut may_repeat = true;
        loop {
            let model = lock(&self.state).model.clone();
            let model = model.map_or_else(|| self.load_again(inputs, &keep_going), Ok)?;
            let stale = model.stale_weights(inputs)?;
            if !stale.is_empty() {
                // A default that has been replaced once is passed on every run from now on.
                let replaced = stale
                    .into_iter()
                    .filter(|&index| !inputs.part.inputs[index].is_constant);
                self.discard(&model, &Vec::from_iter(replaced));
                continue;
            }

            let tensors = model
                .inputs
                .iter()
                .map(|&index| inputs.value(index)?.to_tensor());
            match model
                .session
                .run_while(&tensors.collect::<Result<Vec<_>>>()?, &keep_going)
            {
                Err(error) if is_lost(&error) && std::mem::take(&mut may_repeat) => {
                    self.discard(&model, &[])
                }
                outputs => return Ok(outputs?),
            }
        }
    }

    /// Has the next run load the part again, with the `fed` inputs no longer as weights.
    #[cold]
    fn discard(&self, model: &Arc<Model>, fed: &[usize]) {
        let mut state = lock(&self.state);
        // Another thread may have loaded it again already.
        state.model.take_if(|current| Arc::ptr_eq(current, model));
        for &index in fed {
            state.is_weight[index] = false;
        }
    }

    /// Loads the part with the weights of this run.
    #[cold]
    fn load_again(
        &self,
        inputs: &Inputs<'_>,
        keep_going: &impl Fn() -> bool,
    ) -> Result<Arc<Model>> {
        loop {
            let mut state = lock(&self.state);
            if let Some(model) = &state.model {
                return Ok(model.clone());
            }

            let device = match self.attachment.device() {
                Ok(device) => device,
                Err(error) => {
                    let away = state.lost_at.get_or_insert_with(Instant::now).elapsed();
                    if !may_return(&error) || away > RETURN_LIMIT || !keep_going() {
                        return Err(error.into());
                    }
                    drop(state);
                    std::thread::sleep(RETRY_INTERVAL);
                    continue;
                }
            };
            state.lost_at = None;

            let weights = inputs.weights(|index| state.is_weight[index])?;
            let loaded = Loaded {
                session: device.load(&inputs.part.source(weights.iter().flatten())?)?,
                digests: weights
                    .iter()
                    .map(|weight| weight.as_ref().map(Weight::digest))
                    .collect(),
            };
            return Ok(state.model.insert(Model::new(inputs.part, loaded)?).clone());
        }
    }
}

/// Whether a device that cannot be opened may be on its way back.
fn may_return(error: &microtome::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Busy | ErrorKind::DeviceLost | ErrorKind::NotFound
    )
}
