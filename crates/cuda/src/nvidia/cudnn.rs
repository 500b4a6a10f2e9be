//! cuDNN's graph API: a convolution with a residual, a bias and a ReLU.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::sync::Arc;

use microtome_convert::ElementType;

use super::driver::Context;
use super::loader::Wanted;
use super::stream::Stream;
use super::{Handle, Request, call, functions, status_name};
use crate::Precision;
use crate::error::Result;
use crate::schedule::{Activation, Axis, Convolution, Operands};

const WANTED: Wanted = Wanted {
    name: "cuDNN",
    file: "libcudnn.so.9",
    companion: None,
    remedy: "install cuDNN 9: below driver 580 `pip install nvidia-cudnn-cu12`, and else `pip install nvidia-cudnn-cu13`",
};

functions! {
    WANTED;
    fn cudnnGetErrorString(i32) -> *const c_char;
    fn cudnnGetVersion() -> usize;
    fn cudnnCreate(*mut Handle) -> i32;
    fn cudnnDestroy(Handle) -> i32;
    fn cudnnSetStream(Handle, Handle) -> i32;
    fn cudnnBackendCreateDescriptor(u32, *mut Handle) -> i32;
    fn cudnnBackendDestroyDescriptor(Handle) -> i32;
    fn cudnnBackendSetAttribute(Handle, u32, u32, usize, *const c_void) -> i32;
    fn cudnnBackendGetAttribute(Handle, u32, u32, usize, *mut usize, *mut c_void) -> i32;
    fn cudnnBackendFinalize(Handle) -> i32;
    fn cudnnBackendExecute(Handle, Handle, Handle) -> i32;
}

/// `cudnnBackendDescriptorType_t`.
#[derive(Clone, Copy)]
enum Kind {
    Pointwise = 0,
    Convolution = 1,
    Engine = 2,
    EngineConfig = 3,
    Heuristics = 4,
    ExecutionPlan = 5,
    ConvolutionOperation = 10,
    PointwiseOperation = 13,
    OperationGraph = 15,
    VariantPack = 16,
    Tensor = 17,
}

/// The attributes of `cudnn_graph.h`, each with the type of its values.
mod attribute {
    use std::marker::PhantomData;

    use super::Handle;

    pub(super) struct Attribute<T> {
        pub name: u32,
        pub value_type: u32,
        values: PhantomData<T>,
    }

    macro_rules! attributes {
        ($($value_type:literal, $rust:ty: $($constant:ident = $name:literal),+;)*) => {$($(
            pub(super) const $constant: Attribute<$rust> = Attribute {
                name: $name,
                value_type: $value_type,
                values: PhantomData,
            };
        )+)*};
    }

    attributes! {
    0, Handle: PLAN_HANDLE = 400, GRAPH_HANDLE = 800;
    1, u32: POINTWISE_PRECISION = 1, CONVOLUTION_PRECISION = 100, TENSOR_TYPE = 901;
    2, bool: TENSOR_IS_VIRTUAL = 907;
    3, usize: CONVOLUTION_DILATIONS = 102, CONVOLUTION_STRIDES = 103,
        CONVOLUTION_POST_PADDINGS = 104, CONVOLUTION_PRE_PADDINGS = 105,
        CONVOLUTION_SPATIAL_AXES = 106, PLAN_WORKSPACE_BYTES = 402, TENSOR_ALIGNMENT = 900,
        TENSOR_SHAPE = 902, TENSOR_STRIDES = 903, TENSOR_ID = 906, PACK_IDS = 1000;
    4, f32: FORWARD_ALPHA = 700, FORWARD_BETA = 701;
    6, usize: PACK_ADDRESSES = 1001, PACK_WORKSPACE = 1003;
    7, u32: CONVOLUTION_MODE = 101;
    8, u32: HEURISTICS_MODE = 200;
    10, u32: POINTWISE_NAN_PROPAGATION = 2;
    11, u32: ENGINE_NUMERICAL_NOTES = 1303;
    14, u32: POINTWISE_MODE = 0;
    15, Handle: HEURISTICS_GRAPH = 201, HEURISTICS_RESULTS = 202, CONFIG_ENGINE = 300,
        PLAN_CONFIG = 401, FORWARD_CONVOLUTION = 702, FORWARD_W = 703, FORWARD_X = 704,
        FORWARD_Y = 705, OPERATION_POINTWISE = 750, OPERATION_X = 751, OPERATION_B = 752,
        OPERATION_Y = 753, GRAPH_OPERATIONS = 801;
    19, u32: ENGINE_BEHAVIOR_NOTES = 1305;
    }
}

use attribute::*;

const DATA_FLOAT: u32 = 0;
const DATA_HALF: u32 = 2;
const CROSS_CORRELATION: u32 = 1;
const PROPAGATE_NAN: u32 = 1;
const POINTWISE_ADD: u32 = 0;
const POINTWISE_RELU: u32 = 100;
const HEURISTICS_FALLBACK: u32 = 2;
const HEURISTICS_A: u32 = 3;
const NOTE_TENSOR_CORE: u32 = 0;
/// Narrowed inputs or sums, FFT, results that vary, and Winograd.
const NOTES_OF_LESS_EXACT_RESULTS: Range<u32> = 1..9;
const NOTE_RUNTIME_COMPILATION: u32 = 0;
const MAX_CONFIGS: usize = 64;

/// The ids of the input, weights, bias, output and residual. Later ones are virtual.
const IDS: [usize; 5] = [1, 2, 3, 4, 5];

impl Api {
    pub(crate) fn version(&self) -> usize {
        // SAFETY: it takes nothing.
        unsafe { (self.cudnnGetVersion)() }
    }

    fn describe(&self, status: i32) -> String {
        // SAFETY: it takes any status, and returns a static string.
        unsafe { status_name((self.cudnnGetErrorString)(status), status) }
    }
}

struct Descriptor(&'static Api, Handle);

impl Descriptor {
    fn new(kind: Kind) -> Result<Self> {
        let (api, mut handle) = (Api::get()?, Handle::default());
        // SAFETY: it writes one handle.
        unsafe { call!(api, cudnnBackendCreateDescriptor(kind as u32, &mut handle)) }?;
        Ok(Self(api, handle))
    }

    fn set<T>(self, attribute: Attribute<T>, values: &[T]) -> Result<Self> {
        let (
            Attribute {
                name, value_type, ..
            },
            first,
        ) = (attribute, values.as_ptr().cast());
        // SAFETY: `T` is the attribute's type, and every descriptor among the values is alive.
        unsafe {
            call!(
                self.0,
                cudnnBackendSetAttribute(self.1, name, value_type, values.len(), first)
            )
        }?;
        Ok(self)
    }

    fn finalize(self) -> Result<Self> {
        // SAFETY: the descriptor is alive.
        unsafe { call!(self.0, cudnnBackendFinalize(self.1)) }?;
        Ok(self)
    }

    /// Fills the start of `values`, or the descriptors that it names, and returns that part.
    fn get<'a, T>(&self, attribute: Attribute<T>, values: &'a mut [T]) -> Result<&'a [T]> {
        let (
            Attribute {
                name, value_type, ..
            },
            mut count,
        ) = (attribute, 0);
        let (room, first) = (values.len(), values.as_mut_ptr().cast());
        // SAFETY: `T` is the attribute's type, and no more than `room` are written.
        unsafe {
            call!(
                self.0,
                cudnnBackendGetAttribute(self.1, name, value_type, room, &mut count, first)
            )
        }?;
        Ok(&values[..count.min(room)])
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the handle.
        unsafe { (self.0.cudnnBackendDestroyDescriptor)(self.1) };
    }
}

/// Descriptors that refer to each other, and so live and die together.
#[derive(Default)]
struct Parts(Vec<Descriptor>);

impl Parts {
    fn keep(&mut self, descriptor: Descriptor) -> Result<Handle> {
        Ok(self.0.push_mut(descriptor.finalize()?).1)
    }

    /// A channels-last tensor, which with no `id` is a `float32` that is never stored.
    fn tensor(&mut self, id: Option<usize>, data_type: u32, shape: [usize; 4]) -> Result<Handle> {
        let [_, channels, height, width] = shape;
        let strides = [height * width * channels, 1, width * channels, channels];
        let tensor = Descriptor::new(Kind::Tensor)?
            .set(TENSOR_TYPE, &[id.map_or(DATA_FLOAT, |_| data_type)])?
            .set(TENSOR_SHAPE, &shape)?
            .set(TENSOR_STRIDES, &strides)?
            .set(TENSOR_ID, &[id.unwrap_or(IDS.len() + 1 + self.0.len())])?
            .set(TENSOR_ALIGNMENT, &[16])?
            .set(TENSOR_IS_VIRTUAL, &[id.is_none()])?;
        self.keep(tensor)
    }

    fn convolution(&mut self, axes: [Axis; 2], [x, w, y]: [Handle; 3]) -> Result<Handle> {
        let convolution = Descriptor::new(Kind::Convolution)?
            .set(CONVOLUTION_PRECISION, &[DATA_FLOAT])?
            .set(CONVOLUTION_MODE, &[CROSS_CORRELATION])?
            .set(CONVOLUTION_SPATIAL_AXES, &[axes.len()])?
            .set(CONVOLUTION_PRE_PADDINGS, &axes.map(|axis| axis.pad_before))?
            .set(CONVOLUTION_POST_PADDINGS, &axes.map(|axis| axis.pad_after))?
            .set(CONVOLUTION_DILATIONS, &axes.map(|axis| axis.dilation))?
            .set(CONVOLUTION_STRIDES, &axes.map(|axis| axis.stride))?;
        let operation = Descriptor::new(Kind::ConvolutionOperation)?
            .set(FORWARD_X, &[x])?
            .set(FORWARD_W, &[w])?
            .set(FORWARD_Y, &[y])?
            .set(FORWARD_CONVOLUTION, &[self.keep(convolution)?])?
            .set(FORWARD_ALPHA, &[1.0])?
            .set(FORWARD_BETA, &[0.0])?;
        self.keep(operation)
    }

    /// `y = x + addend`, or with no addend `y = relu(x)`.
    fn pointwise(&mut self, x: Handle, addend: Option<Handle>, y: Handle) -> Result<Handle> {
        let function = Descriptor::new(Kind::Pointwise)?.set(POINTWISE_PRECISION, &[DATA_FLOAT])?;
        let operation = Descriptor::new(Kind::PointwiseOperation)?;
        let (function, operation) = match addend {
            Some(addend) => (
                function.set(POINTWISE_MODE, &[POINTWISE_ADD])?,
                operation.set(OPERATION_B, &[addend])?,
            ),
            None => {
                let relu = function.set(POINTWISE_MODE, &[POINTWISE_RELU])?;
                (
                    relu.set(POINTWISE_NAN_PROPAGATION, &[PROPAGATE_NAN])?,
                    operation,
                )
            }
        };
        let operation = operation
            .set(OPERATION_POINTWISE, &[self.keep(function)?])?
            .set(OPERATION_X, &[x])?
            .set(OPERATION_Y, &[y])?;
        self.keep(operation)
    }
}

pub(crate) struct Cudnn {
    api: &'static Api,
    handle: Handle,
    context: Arc<Context>,
}

/// One way to compute a convolution.
pub(crate) struct Algorithm {
    plan: Descriptor,
    _config: Descriptor,
    _parts: Arc<Parts>,
    cudnn: Arc<Cudnn>,
}

impl Cudnn {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let (_entered, api, mut handle) = (context.enter()?, Api::get()?, Handle::default());
        // SAFETY: it writes one handle.
        unsafe { call!(api, cudnnCreate(&mut handle)) }?;
        Ok(Self {
            api,
            handle,
            context: context.clone(),
        })
    }

    /// A search takes long, so it enters the context step by step, and launches go on in between.
    fn in_context<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let _entered = self.context.enter()?;
        step()
    }

    /// The operation graph, and all that it refers to.
    fn graph(&self, request: &Request, layer: Convolution) -> Result<(Parts, Handle)> {
        let (problem, mut parts) = (&request.problem, Parts::default());
        let data = if problem.element_type == ElementType::F16 {
            DATA_HALF
        } else {
            DATA_FLOAT
        };
        let (images, [height, width]) = (layer.images * request.rows, layer.axes);
        let (channels, depth) = (layer.output_channels, layer.input_channels / layer.groups);
        let shape = [images, channels, height.output, width.output];

        let [input, weights, bias, output, residual] = IDS.map(Some);
        let x = parts.tensor(
            input,
            data,
            [images, layer.input_channels, height.input, width.input],
        )?;
        let w = parts.tensor(
            weights,
            data,
            [channels, depth, height.kernel, width.kernel],
        )?;
        let mut value = parts.tensor(None, data, shape)?;
        let mut operations = vec![parts.convolution(layer.axes, [x, w, value])?];

        // This is the order that the precompiled engines expect.
        let mut addends = Vec::new();
        if problem.residual {
            addends.push(Some(parts.tensor(residual, data, shape)?));
        }
        addends.push(Some(parts.tensor(bias, data, [1, channels, 1, 1])?));
        if problem.activation == Activation::Relu {
            addends.push(None);
        }
        for (step, &addend) in (1..).zip(&addends) {
            let result = parts.tensor(output.filter(|_| step == addends.len()), data, shape)?;
            operations.push(parts.pointwise(value, addend, result)?);
            value = result;
        }

        let graph = Descriptor::new(Kind::OperationGraph)?
            .set(GRAPH_OPERATIONS, &operations)?
            .set(GRAPH_HANDLE, &[self.handle])?;
        let graph = parts.keep(graph)?;
        Ok((parts, graph))
    }

    /// The algorithms that the library expects to be fastest on the whole card. Told a number of
    /// SMs, it suggests none, so a slice times twice as many instead. Only the first `wanted` are built.
    pub(crate) fn algorithms(
        self: &Arc<Self>,
        request: &Request,
        layer: Convolution,
        wanted: usize,
    ) -> Result<Vec<Algorithm>> {
        let (parts, graph) = self.in_context(|| self.graph(request, layer))?;
        let parts = Arc::new(parts);
        let suggest = |mode: u32| {
            // A question that the library cannot answer leaves the other questions to be asked.
            let configs = self.in_context(|| configs(graph, mode)).unwrap_or_default();
            let build = |config| match is_allowed(&config, request)? {
                true => self.build(config, &parts, request),
                false => Ok(None),
            };
            let built = configs
                .into_iter()
                .filter_map(|config| self.in_context(|| build(config)).ok()?);
            let count = if request.sm_limit.is_some() {
                2 * request.candidates
            } else {
                request.candidates
            };
            built.take(count.min(wanted)).collect::<Vec<_>>()
        };

        let mut algorithms = suggest(HEURISTICS_A);
        if algorithms.is_empty() {
            algorithms = suggest(HEURISTICS_FALLBACK);
        }
        Ok(algorithms)
    }

    fn build(
        self: &Arc<Self>,
        config: Descriptor,
        parts: &Arc<Parts>,
        request: &Request,
    ) -> Result<Option<Algorithm>> {
        let plan = Descriptor::new(Kind::ExecutionPlan)?
            .set(PLAN_HANDLE, &[self.handle])?
            .set(PLAN_CONFIG, &[config.1])?
            .finalize()?;
        let fits = plan.get(PLAN_WORKSPACE_BYTES, &mut [0])? <= &[request.workspace_bytes][..];
        Ok(fits.then(|| Algorithm {
            plan,
            _config: config,
            _parts: parts.clone(),
            cudnn: self.clone(),
        }))
    }
}

fn configs(graph: Handle, mode: u32) -> Result<Vec<Descriptor>> {
    let heuristics = Descriptor::new(Kind::Heuristics)?
        .set(HEURISTICS_GRAPH, &[graph])?
        .set(HEURISTICS_MODE, &[mode])?;

    let configs = (0..MAX_CONFIGS).map(|_| Descriptor::new(Kind::EngineConfig));
    let mut configs = configs.collect::<Result<Vec<_>>>()?;
    let mut handles: Vec<_> = configs.iter().map(|config| config.1).collect();
    configs.truncate(
        heuristics
            .finalize()?
            .get(HEURISTICS_RESULTS, &mut handles)?
            .len(),
    );
    Ok(configs)
}

/// Whether an engine is as exact as was asked, and needs no compiling, which takes seconds.
fn is_allowed(config: &Descriptor, request: &Request) -> Result<bool> {
    let (engine, mut notes) = (Descriptor::new(Kind::Engine)?, [0; 32]);
    config.get(CONFIG_ENGINE, &mut [engine.1])?;
    if engine
        .get(ENGINE_BEHAVIOR_NOTES, &mut notes)?
        .contains(&NOTE_RUNTIME_COMPILATION)
    {
        return Ok(false);
    }

    let is_inexact = |note: &u32| match *note {
        NOTE_TENSOR_CORE => request.precision == Precision::F32,
        note => NOTES_OF_LESS_EXACT_RESULTS.contains(&note),
    };
    Ok(!engine
        .get(ENGINE_NUMERICAL_NOTES, &mut notes)?
        .iter()
        .any(is_inexact))
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: every algorithm has kept the handle alive until now.
        unsafe { (self.api.cudnnDestroy)(self.handle) };
    }
}

impl Algorithm {
    /// # Safety
    /// The addresses hold tensors of the problem's sizes while it runs, the workspace is as large as
    /// the request's, and no other thread is using an algorithm of the same [`Cudnn`].
    pub(crate) unsafe fn enqueue(
        &self,
        stream: &Stream,
        at: Operands<usize>,
        workspace: Range<usize>,
    ) -> Result<()> {
        let (_entered, Cudnn { api, handle, .. }) = (stream.context().enter()?, &*self.cudnn);
        let addresses = [at.input, at.weights, at.bias, at.output, at.residual];
        let count = IDS.len() - usize::from(at.residual == 0);
        let pack = Descriptor::new(Kind::VariantPack)?
            .set(PACK_IDS, &IDS[..count])?
            .set(PACK_ADDRESSES, &addresses[..count])?
            .set(PACK_WORKSPACE, &[workspace.start])?
            .finalize()?;

        // SAFETY: the caller's promise.
        unsafe {
            call!(api, cudnnSetStream(*handle, stream.handle))?;
            call!(api, cudnnBackendExecute(*handle, self.plan.1, pack.1))
        }
    }
}
