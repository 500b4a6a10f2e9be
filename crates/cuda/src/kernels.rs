//! Our own kernels: their sources, their names, and their compilation.

use std::sync::Arc;

use crate::Capability;
use crate::cache::{Cache, fingerprint};
use crate::error::{Error, Result};
use crate::nvidia::nvrtc::{self, Output, Source};

macro_rules! source {
    ($name:literal) => {
        Source {
            name: $name,
            text: include_str!(concat!("../kernels/", $name)),
        }
    };
}

const HEADERS: [Source; 8] = [
    source!("common.cuh"),
    source!("functions.cuh"),
    source!("instructions.cuh"),
    source!("maps.cuh"),
    source!("attention.cuh"),
    source!("multiply.cuh"),
    source!("normalize.cuh"),
    source!("slide.cuh"),
];

/// Those that have the heads of generated kernels.
const HEADS: &[Source] = HEADERS.split_at(4).1;

macro_rules! kernels {
    ($($(#[$condition:meta])? $file:literal: $($variant:ident = $name:literal),+;)*) => {
        /// A kernel of ours.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kernel {
            $($(#[doc = concat!("`", $name, "` in `", $file, "`.")] $variant,)+)*
            /// One that the lowering writes, whose source is in its launch.
            Generated,
        }

        impl Kernel {
            /// Its name in its source file.
            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$variant => $name,)+)*
                    Self::Generated => "generated",
                }
            }
        }

        /// Each source file with its kernels, which are in the order of [`Kernel`].
        const FILES: &[(Source, &[Kernel])] = &[$($(#[$condition])? (source!($file), &[$(Kernel::$variant),+])),*];
    };
}

kernels! {
    "commands.cu": Fill = "fill", Convert = "convert";
    "coupling.cu": Couple = "couple";
    "forest.cu": ForestF32 = "forest_f32", ForestF64 = "forest_f64";
    "indexing.cu": Gather = "gather", GatherElements = "gather_elements", Scatter = "scatter",
        Lookup = "lookup";
    "lines.cu": ReduceFloat = "reduce_float", ReduceInteger = "reduce_integer",
        SoftmaxF32 = "softmax_f32", SoftmaxF64 = "softmax_f64", Standardize = "standardize";
    "product.cu": ProductFloat = "product_float", ProductInteger = "product_integer";
    "recurrent.cu": Recurrent = "recurrent";
    "resident.cu": Resident = "resident";
    "sampling.cu": Resize = "resize", ResizeF16By8 = "resize_f16_by_8", GridSample = "grid_sample",
        RoiAlign = "roi_align";
    "sequences.cu": MergeRuns = "merge_runs", Scan = "scan", FourierPass = "fourier_pass";
    "staging.cu": Transfer = "transfer", Finish = "finish", Stamp = "stamp";
    "sums.cu": SumsF16 = "sums_f16", SumsF16By8 = "sums_f16_by_8", SumsF32 = "sums_f32",
        SumsF64 = "sums_f64";
    "windows.cu": ConvolutionF32 = "convolution_f32", ConvolutionF16 = "convolution_f16",
        QuantizedConvolution = "quantized_convolution", PoolF32 = "pool_f32", PoolF16 = "pool_f16",
        InterleaveF32 = "interleave_f32", InterleaveF16 = "interleave_f16",
        InterleaveBytes = "interleave_bytes";
    #[cfg(feature = "internal-testing")]
    "testing.cu": Census = "census", Trap = "trap";
}

/// The source of one module.
pub struct Program {
    name: &'static str,
    text: String,
}

impl Program {
    /// It needs NVRTC, and no card.
    pub fn compile(&self, capability: Capability) -> Result<Output> {
        let source = Source {
            name: self.name,
            text: &self.text,
        };
        nvrtc::Api::get()?.compile(source, &HEADERS, capability)
    }
}

/// Each file of kernels that are not generated, with those kernels.
pub fn fixed_programs() -> impl Iterator<Item = (Program, &'static [Kernel])> {
    FILES.iter().map(|&(Source { name, text }, kernels)| {
        let text = text.to_owned();
        (Program { name, text }, kernels)
    })
}

/// What [`generated_program`] calls the kernel of its source number `index`.
pub fn generated_name(index: usize) -> String {
    format!("generated_{index}")
}

/// The sources of some variants of launches, as one program.
pub fn generated_program(sources: &[Arc<str>]) -> Program {
    let include = |header: &Source| format!("#include \"{}\"\n", header.name);
    let mut text: String = HEADS.iter().map(include).collect();
    for (index, source) in sources.iter().enumerate() {
        let (name, scope) = (generated_name(index), format!("scope_{index}"));
        text += &format!("\nnamespace {scope} {{\n{source}}}\nGENERATED_KERNEL({name}, {scope})\n");
    }
    let name = "generated.cu";
    Program { name, text }
}

/// Turns programs into what the driver loads for one card.
#[derive(Clone)]
pub(crate) struct Compiler {
    capability: Capability,
    /// Whether that is not the card's own, so that the driver must compile their PTX.
    is_foreign: bool,
    cache: Option<Cache>,
    /// All that a program's code depends on but its own text.
    pub identity: Arc<str>,
}

impl Compiler {
    pub(crate) fn new(
        capability: Capability,
        is_foreign: bool,
        cache: Option<Cache>,
    ) -> Result<Self> {
        let (nvrtc, ours) = (nvrtc::Api::get()?.version(), env!("CARGO_PKG_VERSION"));
        let headers = fingerprint(&HEADERS.map(|header| header.text).concat());
        let identity = format!("{ours} {headers:x} NVRTC {nvrtc:?} {capability} {is_foreign}");
        Ok(Self {
            capability,
            is_foreign,
            cache,
            identity: identity.into(),
        })
    }

    /// The code of each program. They are compiled side by side.
    pub(crate) fn build(&self, programs: impl Iterator<Item = Program>) -> Result<Vec<Vec<u8>>> {
        let start = |program| {
            let this = self.clone();
            microtome_os::thread::spawn("microtome-nvrtc", move || this.code(&program))
                .map_err(|error| Error::Refused(format!("cannot start a compiler thread: {error}")))
        };
        let crashed = |_| Err(Error::Refused("a compiler thread has crashed".into()));
        let started: Vec<_> = programs.map(start).collect();
        // Every thread is waited for, also after an error.
        let finished: Vec<_> = (started.into_iter())
            .map(|thread| thread?.join().unwrap_or_else(crashed))
            .collect();
        finished.into_iter().collect()
    }

    fn code(&self, program: &Program) -> Result<Vec<u8>> {
        let key = format!("{}\n{}", self.identity, program.text);
        if let Some(code) = self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            return Ok(code);
        }

        let output = program.compile(self.capability)?;
        let code = match self.is_foreign {
            true => [output.assembly.as_bytes(), b"\0"].concat(),
            false => output.binary,
        };
        if let Some(cache) = &self.cache {
            cache.put(&key, &code);
        }
        Ok(code)
    }
}
