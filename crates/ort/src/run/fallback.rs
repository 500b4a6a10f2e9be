//! A session of ORT's own for one part, which takes the runs that the device fails.
//!
//! Some refusals come only with a run's shapes or data, and a VF can go away. By then ORT has thrown
//! the part's nodes away, so it is given the part's file.

use std::ffi::CString;
use std::ptr;

use ort_sys::{OrtEnv, OrtLoggingLevel, OrtSession, OrtValue};

use super::{Inputs, RunOptions};
use crate::boundary::{Api, Owned, Result, c_string, call, get};

pub struct Fallback {
    api: Api,
    session: Owned<OrtSession>,
    /// A further reference to the process's one environment. It must outlive the session.
    _environment: Owned<OrtEnv>,
    /// The positions in the part of the inputs that are no constants, and their names.
    positions: Vec<usize>,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
}

// SAFETY: any threads may run an ORT session at once, and release it.
unsafe impl Send for Fallback {}
// SAFETY: as above.
unsafe impl Sync for Fallback {}

impl Fallback {
    pub fn new(api: Api, inputs: &Inputs<'_>, threads: u16) -> Result<Self> {
        let part = inputs.part;
        let is_constant = |index: usize| part.inputs[index].is_constant;
        let source = part.source(inputs.weights(is_constant)?.iter().flatten())?;
        let bytes = source.as_bytes()?;
        let positions = Vec::from_iter((0..part.inputs.len()).filter(|&index| !is_constant(index)));

        // SAFETY: each object is alive while it is used, and ORT copies the file.
        let (environment, session) = unsafe {
            let level = OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING;
            let environment = Owned::new(
                get!(api, CreateEnv(level, c"Microtome".as_ptr()))?,
                api.ReleaseEnv,
            );
            let options = Owned::new(
                get!(api, CreateSessionOptions())?,
                api.ReleaseSessionOptions,
            );
            call!(api, SetIntraOpNumThreads(options.get(), threads.into()))?;
            // The outer session logs a run's failure.
            let silent = OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32;
            call!(api, SetSessionLogSeverityLevel(options.get(), silent))?;
            let (start, length) = (bytes.as_ptr().cast(), bytes.len());
            let session = get!(
                api,
                CreateSessionFromArray(environment.get(), start, length, options.get())
            )?;
            (environment, Owned::new(session, api.ReleaseSession))
        };
        Ok(Self {
            api,
            session,
            _environment: environment,
            inputs: positions
                .iter()
                .map(|&index| c_string(&part.inputs[index].name))
                .collect(),
            outputs: part.outputs.iter().map(|name| c_string(name)).collect(),
            positions,
        })
    }

    /// Gives the part's outputs.
    pub fn run(&self, inputs: &Inputs<'_>, options: RunOptions) -> Result<Vec<Owned<OrtValue>>> {
        let pointers = |names: &[CString]| Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (input_names, output_names) = (pointers(&self.inputs), pointers(&self.outputs));
        let inputs = self
            .positions
            .iter()
            .map(|&index| Ok(inputs.value(index)?.raw()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![ptr::null_mut(); output_names.len()];

        // SAFETY: each list has as many items as its names, and ORT makes the outputs.
        let status = unsafe {
            (self.api.Run)(
                self.session.get(),
                options.raw(),
                input_names.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                output_names.as_ptr(),
                output_names.len(),
                outputs.as_mut_ptr(),
            )
        };
        self.api.check(status)?;
        Ok(outputs
            .into_iter()
            .map(|value| Owned::new(value, self.api.ReleaseValue))
            .collect())
    }
}
