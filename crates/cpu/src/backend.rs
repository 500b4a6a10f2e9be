//! The entry points that the engine calls.

use std::sync::Arc;

use microtome_compiler::{Budget, Error};
use microtome_engine::backend::{Backend, Lane, Program};

use crate::lane::CpuLane;
use crate::lower::Options;
use crate::program::CpuProgram;
use crate::simd::InstructionSet;
use crate::team::Team;

/// Each thread of a team has scratch of its own, so a small quota gets a small team.
pub(crate) const QUOTA_PER_THREAD: usize = 8 << 20;

/// Runs graphs on the thread that submits them, helped by the idle threads of its engine.
#[derive(Clone, Copy)]
pub struct CpuBackend {
    options: Options,
}

impl CpuBackend {
    /// Uses the best kernels that this CPU has, and Winograd's method.
    pub fn new() -> Self {
        Self::on(InstructionSet::best())
    }

    /// As `MICROTOME_CPU_KERNELS` and `MICROTOME_CPU_WINOGRAD` say.
    pub fn from_env() -> Result<Self, String> {
        let sets = InstructionSet::all().into_iter();
        let set = setting("MICROTOME_CPU_KERNELS", sets.map(|set| (set.name(), set)))?;
        let winograd = setting("MICROTOME_CPU_WINOGRAD", [("on", true), ("off", false)])?;
        Ok(Self::on(set).winograd(winograd))
    }

    /// One for each set of kernels that this CPU can run.
    pub fn all() -> impl Iterator<Item = Self> {
        InstructionSet::all().into_iter().map(Self::on)
    }

    /// Uses only the instructions that every CPU of this architecture has.
    pub fn portable() -> Self {
        Self::on(InstructionSet::PORTABLE)
    }

    /// Allows or forbids Winograd's method for convolutions.
    #[must_use]
    pub fn winograd(mut self, is_allowed: bool) -> Self {
        self.options.winograd = is_allowed;
        self
    }

    /// Lets layers round their factors to `bfloat16`, which they do if these kernels multiply it.
    #[must_use]
    pub fn bfloat16(mut self, is_allowed: bool) -> Self {
        self.options.bfloat16 = is_allowed && self.options.set.has_bfloat16();
        self
    }

    fn on(set: InstructionSet) -> Self {
        let options = Options {
            set,
            team: Team::ALONE,
            winograd: true,
            bfloat16: false,
        };
        Self { options }
    }
}

/// The choice that a variable names, or the first if it is unset or empty.
fn setting<T: Copy>(
    variable: &str,
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Result<T, String> {
    let text = std::env::var_os(variable).unwrap_or_default();
    let (names, values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    let chosen = names
        .iter()
        .position(|&name| text.is_empty() || text == name);
    chosen.map(|position| values[position]).ok_or_else(|| {
        let (text, names) = (text.display(), names.join(" or "));
        format!("{variable} is \"{text}\", and on this machine it can be {names}")
    })
}

impl Default for CpuBackend {
    fn default() -> Self {
        Self::new()
    }
}

impl Backend for CpuBackend {
    fn name(&self) -> String {
        let precision = if self.options.bfloat16 { ", bf16" } else { "" };
        format!("cpu ({}{precision})", self.options.set.name())
    }

    fn lanes(&self) -> usize {
        1
    }

    fn for_threads(&self, threads: usize) -> Option<Arc<dyn Backend>> {
        let mut backend = *self;
        backend.options.team = Team::new(threads);
        Some(Arc::new(backend))
    }

    fn program(&self, budget: &Budget) -> Box<dyn Program> {
        let team = self.options.team.at_most(budget.limit() / QUOTA_PER_THREAD);
        let options = Options {
            team,
            // Rounded factors save more than the method does, and would lose more in it.
            winograd: self.options.winograd && !self.options.bfloat16,
            ..self.options
        };
        Box::new(CpuProgram::new(options, budget))
    }

    fn lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        Ok(Box::new(CpuLane::new(bytes, budget)?))
    }
}
