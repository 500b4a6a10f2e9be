//! The generated kernels that a slice has loaded.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::Slice;
use crate::error::Result;
use crate::kernels::{generated_name, generated_program};
use crate::nvidia::driver::{Function, Module};
use crate::schedule::{Launch, narrow};
use crate::variants::Variant;

/// Bounds what a tenant can make a slice remember.
const MAX_KERNELS: usize = 2048;

/// Loading a module waits for the neighbours' kernels, so one holds several. Modules are compiled
/// side by side, each within a few seconds, after which a reset is noticed.
const KERNELS_PER_MODULE: usize = 3;

/// A generated kernel, which stays loaded for as long as this lives.
#[derive(Clone)]
pub(super) struct Loaded {
    pub variant: Variant,
    pub function: Function,
    _module: Arc<Module>,
}

/// By their sources.
#[derive(Default)]
pub(super) struct Modules(HashMap<Arc<str>, (Function, Arc<Module>)>);

impl Modules {
    /// Compiles and loads those of the kernels that it does not have.
    pub(super) fn load<'a>(
        &mut self,
        slice: &Slice,
        kernels: impl Iterator<Item = (&'a Launch, Variant)>,
    ) -> Result<()> {
        if self.0.len() >= MAX_KERNELS {
            self.forget();
        }
        let sources = kernels.map(|(launch, variant)| launch.source_of(variant));
        let missing: BTreeSet<_> = sources.filter(|it| !self.0.contains_key(it)).collect();
        let missing = Vec::from_iter(missing);
        let modules: Vec<_> = missing.chunks(KERNELS_PER_MODULE).collect();

        let card = slice.card();
        let shared_bytes = Some(narrow(card.capability.max_shared_bytes()));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        for round in modules.chunks(threads) {
            slice.check_abandoned()?;
            let programs = round.iter().map(|sources| generated_program(sources));
            for (sources, code) in round.iter().zip(card.compiler.build(programs)?) {
                // SAFETY: the compiler made it.
                let module = Arc::new(unsafe { Module::load(&slice.context(), &code) }?);
                for (index, source) in sources.iter().enumerate() {
                    let function = module.function(&generated_name(index), shared_bytes)?;
                    self.0.insert(source.clone(), (function, module.clone()));
                }
            }
        }
        Ok(())
    }

    /// A kernel that was in the last call of [`Self::load`].
    pub(super) fn get(&self, launch: &Launch, variant: Variant) -> Loaded {
        let (function, module) = self.0[&launch.source_of(variant)].clone();
        Loaded {
            variant,
            function,
            _module: module,
        }
    }

    pub(super) fn forget(&mut self) {
        self.0.clear();
    }
}
