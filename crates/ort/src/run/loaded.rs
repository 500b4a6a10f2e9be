//! Keeps a part loaded on its device, through forks, resets and changes of its default inputs.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use microtome::{ErrorKind, Session, Tensor};
use microtome_os::thread::lock;

use super::attachment::{Attachment, is_lost};
use crate::boundary::{Failure, Result, Value};
use crate::compile::{Part, PartFile};

/// How long runs wait for a lost VF, as when its daemon is restarted.
const RETURN_LIMIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct LoadedPart {
    pub file: PartFile,
    attachment: Arc<Attachment>,
    state: Mutex<State>,
}

struct State {
    /// `None` from a failure to load it again until a success.
    model: Option<Arc<Model>>,
    /// For each input of the file, whether the device is given it. The others are weights there.
    is_fed: Vec<bool>,
    lost_at: Option<Instant>,
}

/// One load of the part.
struct Model {
    session: Session,
    /// For each input of the session, its position in the file.
    inputs: Vec<usize>,
    /// The positions of the inputs that it holds as weights.
    defaults: Vec<usize>,
}

impl Model {
    fn new(session: Session, file: &PartFile, is_fed: &[bool]) -> Result<Arc<Self>> {
        let names = Vec::from_iter(file.inputs.iter().map(|input| &input.name));
        let inputs = super::positions(session.info().inputs.iter().map(|port| &port.name), &names)?;
        let defaults = (0..is_fed.len()).filter(|&index| !is_fed[index]).collect();
        Ok(Arc::new(Self {
            session,
            inputs,
            defaults,
        }))
    }
}

impl LoadedPart {
    pub fn new(Part { file, session }: Part, attachment: Arc<Attachment>) -> Result<Self> {
        let is_fed = Vec::from_iter(file.inputs.iter().map(|input| input.default.is_none()));
        let model = Some(Model::new(session, &file, &is_fed)?);
        let state = Mutex::new(State {
            model,
            is_fed,
            lost_at: None,
        });
        Ok(Self {
            file,
            attachment,
            state,
        })
    }

    /// Inputs and outputs are in the order of the file. A run that loses its device is repeated once,
    /// which is safe since a model keeps no state.
    #[inline]
    pub fn run(&self, inputs: &[Value<'_>], keep_going: impl Fn() -> bool) -> Result<Vec<Tensor>> {
        let mut may_repeat = true;
        loop {
            let model = self.model_for(inputs, &keep_going)?;
            let tensors = model.inputs.iter().map(|&index| inputs[index].to_tensor());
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

    /// A load whose weights agree with these inputs.
    #[inline]
    fn model_for(
        &self,
        inputs: &[Value<'_>],
        keep_going: &impl Fn() -> bool,
    ) -> Result<Arc<Model>> {
        loop {
            let model = lock(&self.state).model.clone();
            let model = model.map_or_else(|| self.load_again(keep_going), Ok)?;

            // ORT passes a default just as it passes a caller's value, so only their bytes tell.
            let mut replaced = Vec::new();
            for &index in &model.defaults {
                if let Some(default) = &self.file.inputs[index].default
                    && (inputs[index].shape != default.shape
                        || *inputs[index].bytes()?
                            != self.file.source.as_bytes()?[default.bytes.clone()])
                {
                    replaced.push(index);
                }
            }
            if replaced.is_empty() {
                return Ok(model);
            }
            self.discard(&model, &replaced);
        }
    }

    /// Has the next run load the part again, with the `fed` inputs no longer as weights.
    #[cold]
    fn discard(&self, model: &Arc<Model>, fed: &[usize]) {
        let mut state = lock(&self.state);
        // Another thread may have loaded it again already.
        if state
            .model
            .take_if(|current| Arc::ptr_eq(current, model))
            .is_some()
        {
            for &index in fed {
                state.is_fed[index] = true;
            }
        }
    }

    #[cold]
    fn load_again(&self, keep_going: &impl Fn() -> bool) -> Result<Arc<Model>> {
        loop {
            let mut state = lock(&self.state);
            if let Some(model) = &state.model {
                return Ok(model.clone());
            }
            let inputs = self.file.inputs.iter().zip(&state.is_fed);
            let fed = inputs.filter(|&(input, &is_fed)| is_fed && input.default.is_some());
            let source = match &Vec::from_iter(fed.map(|(input, _)| input.name.as_str()))[..] {
                [] => self.file.source.clone(),
                names => self.file.source.feeding(names)?,
            };

            let error = match self.attachment.load(&source) {
                Ok(session) => {
                    let model = Model::new(session, &self.file, &state.is_fed)?;
                    state.lost_at = None;
                    return Ok(state.model.insert(model).clone());
                }
                Err(error) => error,
            };
            let may_return = matches!(
                error.kind(),
                ErrorKind::Busy | ErrorKind::DeviceLost | ErrorKind::NotFound
            );
            let away = state.lost_at.get_or_insert_with(Instant::now).elapsed();
            if !may_return || away > RETURN_LIMIT || !keep_going() {
                return Err(Failure::from(error));
            }
            drop(state);
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}
