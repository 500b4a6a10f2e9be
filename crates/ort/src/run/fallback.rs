//! A session of ORT's own for one part, which takes the runs that the device fails.
//!
//! Some refusals come only with a run's shapes or data, and a VF can go away. By then ORT has thrown
//! the part's nodes away, so it is given the part's file.

use std::ffi::CString;
use std::ptr;

use ort_sys::{OrtEnv, OrtLoggingLevel, OrtSession, OrtValue};

use super::RunOptions;
use crate::boundary::{Api, Owned, Result, Value, c_string, call, get};
use crate::compile::PartFile;

pub struct Fallback {
    api: Api,
    session: Owned<OrtSession>,
    /// A further reference to the process's one environment. It must outlive the session.
    _environment: Owned<OrtEnv>,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
}

// SAFETY: any threads may run an ORT session at once, and release it.
unsafe impl Send for Fallback {}
// SAFETY: as above.
unsafe impl Sync for Fallback {}

impl Fallback {
    pub fn new(api: Api, file: &PartFile, threads: u16) -> Result<Self> {
        let bytes = file.source.as_bytes()?;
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
            inputs: file
                .inputs
                .iter()
                .map(|input| c_string(&input.name))
                .collect(),
            outputs: file.outputs.iter().map(|name| c_string(name)).collect(),
        })
    }

    /// Inputs and outputs are in the order of the part's file.
    pub fn run(&self, inputs: &[Value<'_>], options: RunOptions) -> Result<Vec<Owned<OrtValue>>> {
        let pointers = |names: &[CString]| Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (input_names, output_names) = (pointers(&self.inputs), pointers(&self.outputs));
        let inputs = Vec::from_iter(inputs.iter().map(Value::raw));
        let mut outputs = vec![ptr::null_mut(); output_names.len()];
        assert_eq!(inputs.len(), input_names.len());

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
