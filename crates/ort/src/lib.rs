//! Microtome as a plugin execution provider (EP) of ONNX Runtime (ORT).
//!
//! ORT loads this library and hands it a table of functions, so it links no ORT. The plugin holds no
//! list of what Microtome runs: it writes nodes out as an ONNX file, and sees whether the device loads it.
//!
//! | module | runs | does |
//! |---|---|---|
//! | `boundary` | | calls ORT, and keeps failures and panics from crossing into it |
//! | `factory` | when the library is registered | offers the provider on the CPU's device entry |
//! | `provider`, `settings` | for each ORT session | answers ORT's calls, and reads the provider's options |
//! | `compile` | as a session is created | reads ORT's graph, and finds the *parts* that the device loads |
//! | `run` | for each run of a part | moves tensors, and gives ORT the calls that the device fails |

mod boundary;
mod compile;
mod factory;
mod provider;
mod run;
mod settings;

use std::ffi::CStr;

/// The provider's name, as ORT lists it.
pub const PROVIDER_NAME: &CStr = c"MicrotomeExecutionProvider";
