//! The generated kernels that a slice has loaded.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::Slice;
use crate::error::Result;
use crate::kernels::{compile_generated, generated_name};
use crate::nvidia::driver::{Function, Module};
use crate::schedule::Launch;

/// Bounds what a tenant can make a slice remember.
const MAX_KERNELS: usize = 2048;
/// Loading a module waits for the neighbours' kernels, so one holds many. It is compiled within a
/// few seconds, after which a reset is noticed.
const KERNELS_PER_MODULE: usize = 48;

/// A generated kernel, which stays loaded for as long as this lives.
#[derive(Clone)]
pub(super) struct Loaded {
    pub function: Function,
    _module: Arc<Module>,
}

/// By their sources.
#[derive(Default)]
pub(super) struct Modules(HashMap<Arc<str>, Loaded>);

impl Modules {
    /// Compiles and loads those kernels of `launches` that it does not have.
    pub(super) fn load(&mut self, slice: &Slice, launches: &[Launch]) -> Result<()> {
        if self.0.len() >= MAX_KERNELS {
            self.forget();
        }
        let sources = launches.iter().filter_map(|launch| launch.source.clone());
        let missing: BTreeSet<_> = sources.filter(|it| !self.0.contains_key(it)).collect();

        for sources in Vec::from_iter(missing).chunks(KERNELS_PER_MODULE) {
            slice.check_abandoned()?;
            let compiled = compile_generated(sources, slice.card().capability)?;
            // SAFETY: the compiler made it.
            let module = unsafe { Module::load(&slice.context(), &slice.card().code(&compiled)) }?;
            let module = Arc::new(module);
            for (index, source) in sources.iter().enumerate() {
                let loaded = Loaded {
                    function: module.function(&generated_name(index), None)?,
                    _module: module.clone(),
                };
                self.0.insert(source.clone(), loaded);
            }
        }
        Ok(())
    }

    /// The kernel of a launch that was in the last call of [`Self::load`], if it is generated.
    pub(super) fn get(&self, launch: &Launch) -> Option<Loaded> {
        Some(self.0[launch.source.as_ref()?].clone())
    }

    pub(super) fn forget(&mut self) {
        self.0.clear();
    }
}
