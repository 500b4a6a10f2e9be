//! The kernel of a fused node.

mod attachment;
mod fallback;
mod loader;
mod options;

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock};

use ort_sys::{OrtKernelContext, OrtStatusPtr};

pub use self::attachment::Attachment;
use self::fallback::Fallback;
use self::loader::Loader;
pub use self::options::RunOptions;
use self::options::TerminateFlag;
use crate::boundary::sys::{API_VERSION, NodeComputeInfo};
use crate::boundary::{Call, Failure, Result, Value, without_panic};
use crate::compile::{Loaded, Part, Weight};
use crate::provider::Context;

/// ORT's own words, which programs look for.
const TERMINATED: &str = "Exiting due to terminate flag being set to true.";

/// ORT holds a pointer to the first field, which is one to the whole. Any threads may run it at once.
#[repr(C)]
pub struct Kernel {
    table: NodeComputeInfo,
    context: Arc<Context>,
    part: Part,
    loader: Loader,
    /// For each input of the part, its position among those of the fused node.
    inputs: Vec<usize>,
    /// For each output of the fused node, its position among those of the part.
    outputs: Vec<usize>,
    terminate: TerminateFlag,
    /// Made when the device first fails a run. It is `None` if ORT cannot run the part either.
    fallback: OnceLock<Option<Fallback>>,
    /// Set once the log has said that ORT answers in the device's place.
    has_warned: OnceLock<()>,
}

impl Kernel {
    /// `inputs` and `outputs` are the names of the fused node's.
    pub fn new(
        context: Arc<Context>,
        (part, loaded): (Part, Loaded),
        inputs: &[String],
        outputs: &[String],
    ) -> Result<Self> {
        Ok(Self {
            table: NodeComputeInfo {
                version: API_VERSION,
                create_state,
                compute,
                release_state,
            },
            inputs: positions(part.inputs.iter().map(|input| &input.name), inputs)?,
            outputs: positions(outputs, &part.outputs)?,
            loader: Loader::new(&part, loaded, context.attachment.clone())?,
            terminate: TerminateFlag::find(context.api)?,
            fallback: OnceLock::new(),
            has_warned: OnceLock::new(),
            part,
            context,
        })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let inputs = Inputs {
            call,
            part: &self.part,
            positions: &self.inputs,
        };
        let options = RunOptions::current();
        let keep_going = || !options.is_terminated(self.terminate);
        match without_panic(|| self.loader.run(&inputs, keep_going)) {
            Ok(tensors) => (self.outputs.iter().enumerate())
                .try_for_each(|(index, &position)| call.give_tensor(index, &tensors[position])),
            Err(_) if !keep_going() => Err(Failure::new(TERMINATED)),
            Err(failure) => self.fall_back(&inputs, failure),
        }
    }

    /// Has ORT compute a run that the device has failed. If the inputs are at fault, the error is ORT's.
    #[cold]
    fn fall_back(&self, inputs: &Inputs<'_>, failure: Failure) -> Result<()> {
        let Context {
            api,
            logger,
            settings,
            ..
        } = &*self.context;
        let create = || {
            let fallback = Fallback::new(*api, inputs, settings.threads);
            fallback
                .inspect_err(|why| {
                    logger.warn(format_args!("ONNX Runtime cannot take over: {why}"))
                })
                .ok()
        };
        let fallback = settings
            .may_fall_back
            .then(|| self.fallback.get_or_init(create));
        let Some(Some(fallback)) = fallback else {
            return Err(failure);
        };

        let values = fallback.run(inputs, RunOptions::current())?;
        self.has_warned.get_or_init(|| {
            logger.warn(format_args!(
                "ONNX Runtime computes the runs that the device fails: {failure}"
            ));
        });
        for (index, &position) in self.outputs.iter().enumerate() {
            // SAFETY: ORT made the value on the CPU, and it lives until this function returns.
            let value = unsafe { Value::new(*api, values[position].get()) }?;
            inputs.call.give_value(index, &value)?;
        }
        Ok(())
    }
}

/// The values of a part's inputs in one run, by their positions in the part.
struct Inputs<'a> {
    call: &'a Call<'a>,
    part: &'a Part,
    positions: &'a [usize],
}

impl<'a> Inputs<'a> {
    #[inline]
    fn value(&self, index: usize) -> Result<Value<'a>> {
        self.call.input(self.positions[index])
    }

    fn weight(&self, index: usize) -> Result<Weight<'a>> {
        Weight::new(&self.part.inputs[index].name, &self.value(index)?)
    }

    /// An entry for each input, which is a weight if the input is `chosen`.
    fn weights(&self, chosen: impl Fn(usize) -> bool) -> Result<Vec<Option<Weight<'a>>>> {
        let entry = |index| chosen(index).then(|| self.weight(index)).transpose();
        (0..self.positions.len()).map(entry).collect()
    }
}

/// Where each of `names` stands in `list`.
fn positions<'a>(
    names: impl IntoIterator<Item = &'a String>,
    list: &[impl AsRef<str>],
) -> Result<Vec<usize>> {
    let known: HashMap<_, _> = list.iter().map(AsRef::as_ref).zip(0..).collect();
    let missing = |name| {
        Failure::new(format!(
            "ONNX Runtime and Microtome disagree on where {name:?} is computed"
        ))
    };
    names
        .into_iter()
        .map(|name| {
            known
                .get(name.as_str())
                .copied()
                .ok_or_else(|| missing(name))
        })
        .collect()
}

/// The kernel holds all that a run needs, so there is no further state.
unsafe extern "C" fn create_state(
    _: *mut NodeComputeInfo,
    _: *mut c_void,
    state: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: ORT has room for the pointer.
    unsafe { *state = ptr::null_mut() };
    OrtStatusPtr::default()
}

extern "C" fn release_state(_: *mut NodeComputeInfo, _: *mut c_void) {}

unsafe extern "C" fn compute(
    this: *mut NodeComputeInfo,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: ORT passes a kernel that `compile` made, and the context of this call.
    let (kernel, call) = unsafe {
        let kernel = &*this.cast::<Kernel>();
        (kernel, Call::new(kernel.context.api, context))
    };
    kernel.context.api.answer(|| kernel.run(&call))
}
