//! Our own kernels: their sources, their names, and their compilation.

use std::sync::Arc;

use crate::Capability;
use crate::error::{Error, Result};
use crate::nvidia::nvrtc::{Compiler, Output, Source};

macro_rules! source {
    ($name:literal) => {
        Source {
            name: $name,
            text: include_str!(concat!("../kernels/", $name)),
        }
    };
}

const HEADERS: [Source; 3] = [
    source!("common.cuh"),
    source!("functions.cuh"),
    source!("maps.cuh"),
];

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
    "attention.cu": Attention32 = "attention_32", Attention64 = "attention_64";
    "commands.cu": Fill = "fill", Convert = "convert";
    "concat.cu": Concat = "concat";
    "coupling.cu": Couple = "couple";
    "forest.cu": ForestF32 = "forest_f32", ForestF64 = "forest_f64";
    "indexing.cu": Gather = "gather", GatherElements = "gather_elements", Scatter = "scatter",
        Lookup = "lookup";
    "layer_norm.cu": LayerNormF32 = "layer_norm_f32", LayerNormF16 = "layer_norm_f16",
        LayerNormF32ToF16 = "layer_norm_f32_to_f16";
    "lines.cu": ReduceFloat = "reduce_float", ReduceInteger = "reduce_integer",
        SoftmaxF32 = "softmax_f32", SoftmaxF64 = "softmax_f64", Standardize = "standardize";
    "product.cu": ProductFloat = "product_float", ProductInteger = "product_integer";
    "recurrent.cu": Recurrent = "recurrent";
    "resident.cu": Resident = "resident";
    "sampling.cu": Resize = "resize", GridSample = "grid_sample", RoiAlign = "roi_align";
    "sequences.cu": MergeRuns = "merge_runs", Scan = "scan", FourierPass = "fourier_pass";
    "staging.cu": Transfer = "transfer", Finish = "finish", Stamp = "stamp";
    "sums.cu": SumsF16 = "sums_f16", SumsF32 = "sums_f32", SumsF64 = "sums_f64";
    "windows.cu": ConvolutionF32 = "convolution_f32", ConvolutionF16 = "convolution_f16",
        QuantizedConvolution = "quantized_convolution", PoolF32 = "pool_f32", PoolF16 = "pool_f16",
        PoolF16By8 = "pool_f16_by_8", InterleaveF32 = "interleave_f32",
        InterleaveF16 = "interleave_f16", ReluF16 = "relu_f16";
    #[cfg(feature = "internal-testing")]
    "testing.cu": Census = "census", Trap = "trap";
}

/// One compiled source file.
pub struct Image {
    /// The kernels in it.
    pub kernels: &'static [Kernel],
    /// What the compiler made of it.
    pub output: Output,
}

/// Compiles every kernel for a compute capability. It needs NVRTC, and no card.
pub fn compile(capability: Capability) -> Result<Vec<Image>> {
    let compiler = Compiler::get()?;
    let start = |&(source, kernels): &(Source<'static>, &'static [Kernel])| {
        let (sender, receiver) = std::sync::mpsc::channel();
        let compile = move || {
            let output = compiler.compile(source, &HEADERS, capability);
            drop(sender.send(output.map(|output| Image { kernels, output })));
        };
        microtome_os::thread::spawn("microtome-nvrtc", compile)
            .map(|_| receiver)
            .map_err(|error| Error::Refused(format!("cannot start a compiler thread: {error}")))
    };

    let crashed = || Err(Error::Refused("a compiler thread has crashed".into()));
    let started: Vec<_> = FILES.iter().map(start).collect();
    let finished: Vec<_> = (started.into_iter())
        .map(|receiver| receiver?.recv().unwrap_or_else(|_| crashed()))
        .collect();
    finished.into_iter().collect()
}

/// What [`compile_generated`] calls the kernel of its source number `index`.
pub fn generated_name(index: usize) -> String {
    format!("generated_{index}")
}

/// Compiles the sources of some launches as one program. It needs NVRTC, and no card.
pub fn compile_generated(sources: &[Arc<str>], capability: Capability) -> Result<Output> {
    let mut text = String::from("#include \"maps.cuh\"\n");
    for (index, source) in sources.iter().enumerate() {
        let (name, scope) = (generated_name(index), format!("scope_{index}"));
        text += &format!("\nnamespace {scope} {{\n{source}}}\n");
        text += &format!("KERNEL({name}, {scope}::Parameters) {{ {scope}::run(p); }}\n");
    }
    let source = Source {
        name: "generated.cu",
        text: &text,
    };
    Compiler::get()?.compile(source, &HEADERS, capability)
}
