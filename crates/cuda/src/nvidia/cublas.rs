//! cuBLASLt: matrix products with a bias, a residual and an activation.
//!
//! Its matrices are column-major and ours are row-major, so it computes `output' = weights' input'`.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::sync::Arc;

use microtome_convert::ElementType;

use super::driver::Context;
use super::loader::Wanted;
use super::stream::Stream;
use super::{Handle, Request, call, functions, status_name};
use crate::Precision;
use crate::error::{Error, Result};
use crate::schedule::{Activation, Operands, Problem, Product, narrow};

const WANTED: Wanted = Wanted {
    name: "cuBLASLt",
    file: "libcublasLt.so.{cuda}",
    companion: None,
    remedy: "install CUDA: below driver 580 `pip install nvidia-cublas-cu12`, and else `pip install nvidia-cublas`",
};

functions! {
    WANTED;
    fn cublasLtGetStatusName(i32) -> *const c_char;
    fn cublasLtGetVersion() -> usize;
    fn cublasLtCreate(*mut Handle) -> i32;
    fn cublasLtDestroy(Handle) -> i32;
    fn cublasLtMatmulDescCreate(*mut Handle, u32, u32) -> i32;
    fn cublasLtMatmulDescDestroy(Handle) -> i32;
    fn cublasLtMatmulDescSetAttribute(Handle, u32, *const c_void, usize) -> i32;
    fn cublasLtMatrixLayoutCreate(*mut Handle, u32, usize, usize, usize) -> i32;
    fn cublasLtMatrixLayoutDestroy(Handle) -> i32;
    fn cublasLtMatrixLayoutSetAttribute(Handle, u32, *const c_void, usize) -> i32;
    fn cublasLtMatmulPreferenceCreate(*mut Handle) -> i32;
    fn cublasLtMatmulPreferenceDestroy(Handle) -> i32;
    fn cublasLtMatmulPreferenceSetAttribute(Handle, u32, *const c_void, usize) -> i32;
    fn cublasLtMatmulAlgoGetHeuristic(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, u32, *mut Suggestion, *mut u32,
    ) -> i32;
    fn cublasLtMatmul(
        Handle, Handle, *const f32, usize, Handle, usize, Handle, *const f32, usize, Handle, usize,
        Handle, *const [u64; 8], usize, usize, Handle,
    ) -> i32;
}

const REAL_32F: u32 = 0;
const REAL_16F: u32 = 2;
const COMPUTE_32F: u32 = 68;
const COMPUTE_32F_FAST_TF32: u32 = 77;
const MATMUL_TRANSPOSE_A: u32 = 3;
const MATMUL_EPILOGUE: u32 = 7;
const MATMUL_BIAS_POINTER: u32 = 8;
const MATMUL_SM_COUNT_TARGET: u32 = 15;
const EPILOGUE_RELU: u32 = 2;
const EPILOGUE_BIAS: u32 = 4;
const EPILOGUE_GELU: u32 = 32;
const LAYOUT_BATCH_COUNT: u32 = 5;
const LAYOUT_BATCH_STRIDE: u32 = 6;
const PREFERENCE_WORKSPACE_BYTES: u32 = 1;
const PREFERENCE_REDUCTION_SCHEMES: u32 = 3;
const REDUCTION_IN_COMPUTE_TYPE: u32 = 2;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Suggestion {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: i32,
    rest: [u32; 5],
}

impl Api {
    pub(crate) fn version(&self) -> usize {
        // SAFETY: it takes nothing.
        unsafe { (self.cublasLtGetVersion)() }
    }

    fn describe(&self, status: i32) -> String {
        // SAFETY: it takes any status, and returns a static string.
        unsafe { status_name((self.cublasLtGetStatusName)(status), status) }
    }
}

type Destroy = unsafe extern "C" fn(Handle) -> i32;
type SetAttribute = unsafe extern "C" fn(Handle, u32, *const c_void, usize) -> i32;

/// Any of the library's objects.
struct Object(Handle, Destroy);

impl Object {
    fn new(destroy: Destroy, create: impl FnOnce(&mut Handle) -> Result<()>) -> Result<Self> {
        let mut handle = Handle::default();
        create(&mut handle).map(|()| Self(handle, destroy))
    }

    fn set<T>(&self, set: SetAttribute, attribute: u32, value: T) -> Result<()> {
        // SAFETY: the library checks the size against the attribute's.
        match unsafe { set(self.0, attribute, (&raw const value).cast(), size_of::<T>()) } {
            0 => Ok(()),
            status => Err(Error::Call {
                call: "setting an attribute in cuBLASLt",
                status: Api::get()?.describe(status),
            }),
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { (self.1)(self.0) };
    }
}

pub(crate) struct Cublas {
    api: &'static Api,
    library: Object,
    context: Arc<Context>,
}

/// One product, described to the library.
struct Description {
    cublas: Arc<Cublas>,
    operation: Object,
    /// Of the weights, the input and the output.
    layouts: [Object; 3],
    has_bias: bool,
}

/// One way to compute a product.
pub(crate) struct Algorithm {
    description: Arc<Description>,
    suggestion: Suggestion,
}

impl Cublas {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let (_entered, api) = (context.enter()?, Api::get()?);
        // SAFETY: it writes one handle.
        let create = |handle: &mut _| unsafe { call!(api, cublasLtCreate(handle)) };
        Ok(Self {
            api,
            library: Object::new(api.cublasLtDestroy, create)?,
            context: context.clone(),
        })
    }

    fn describe(self: &Arc<Self>, request: &Request, product: Product) -> Result<Description> {
        let (
            api,
            Problem {
                element_type,
                activation,
                ..
            },
        ) = (self.api, &request.problem);
        let data = if *element_type == ElementType::F16 {
            REAL_16F
        } else {
            REAL_32F
        };
        let compute = match request.precision {
            Precision::Tf32 => COMPUTE_32F_FAST_TF32,
            Precision::F32 | Precision::F16 => COMPUTE_32F,
        };

        // SAFETY: it writes one handle.
        let create = |handle: &mut _| unsafe {
            call!(api, cublasLtMatmulDescCreate(handle, compute, REAL_32F))
        };
        let operation = Object::new(api.cublasLtMatmulDescDestroy, create)?;
        let set = |attribute, value: u32| {
            operation.set(api.cublasLtMatmulDescSetAttribute, attribute, value)
        };
        set(MATMUL_SM_COUNT_TARGET, request.sm_limit.map_or(0, narrow))?;
        if product.pairs.is_none() {
            let activation = match activation {
                Activation::None => 0,
                Activation::Relu => EPILOGUE_RELU,
                Activation::Gelu => EPILOGUE_GELU,
            };
            set(MATMUL_TRANSPOSE_A, 1)?;
            set(MATMUL_EPILOGUE, EPILOGUE_BIAS | activation)?;
        }

        let layout = |[height, width]: [usize; 2]| {
            // SAFETY: it writes one handle.
            let create = |handle: &mut _| unsafe {
                call!(
                    api,
                    cublasLtMatrixLayoutCreate(handle, data, width, height, width)
                )
            };
            let layout = Object::new(api.cublasLtMatrixLayoutDestroy, create)?;
            if let Some(pairs) = product.pairs {
                let set = api.cublasLtMatrixLayoutSetAttribute;
                layout.set(set, LAYOUT_BATCH_COUNT, narrow(pairs * request.rows))?;
                layout.set(set, LAYOUT_BATCH_STRIDE, height * width)?;
            }
            Ok::<_, Error>(layout)
        };
        let Product {
            height,
            depth,
            width,
            pairs,
        } = product;
        let (weights, height) = match pairs {
            None => ([width, depth], height * request.rows),
            Some(_) => ([depth, width], height),
        };
        Ok(Description {
            cublas: self.clone(),
            layouts: [
                layout(weights)?,
                layout([height, depth])?,
                layout([height, width])?,
            ],
            operation,
            has_bias: pairs.is_none(),
        })
    }

    /// The algorithms that the library expects to be fastest.
    pub(crate) fn algorithms(
        self: &Arc<Self>,
        request: &Request,
        product: Product,
        bias: usize,
    ) -> Result<Vec<Algorithm>> {
        let (_entered, api) = (self.context.enter()?, self.api);
        let description = Arc::new(self.describe(request, product)?);
        description.set_bias(bias)?;

        // SAFETY: it writes one handle.
        let create = |handle: &mut _| unsafe { call!(api, cublasLtMatmulPreferenceCreate(handle)) };
        let preference = Object::new(api.cublasLtMatmulPreferenceDestroy, create)?;
        let set = api.cublasLtMatmulPreferenceSetAttribute;
        preference.set(set, PREFERENCE_WORKSPACE_BYTES, request.workspace_bytes)?;
        preference.set(set, PREFERENCE_REDUCTION_SCHEMES, REDUCTION_IN_COMPUTE_TYPE)?;

        let (mut suggestions, mut count) = (vec![Suggestion::default(); request.candidates], 0);
        let [weights, input, output] = description.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: every object is alive, and there is room for as many as are asked for.
        unsafe {
            call!(
                api,
                cublasLtMatmulAlgoGetHeuristic(
                    self.library.0,
                    description.operation.0,
                    weights,
                    input,
                    output,
                    output,
                    preference.0,
                    narrow(suggestions.len()),
                    suggestions.as_mut_ptr(),
                    &mut count,
                )
            )
        }?;

        let usable = suggestions
            .into_iter()
            .take(count as usize)
            .filter(|it| it.status == 0);
        let algorithm = |suggestion| Algorithm {
            description: description.clone(),
            suggestion,
        };
        Ok(usable.map(algorithm).collect())
    }
}

impl Description {
    fn set_bias(&self, address: usize) -> Result<()> {
        let set = self.cublas.api.cublasLtMatmulDescSetAttribute;
        match self.has_bias {
            true => self.operation.set(set, MATMUL_BIAS_POINTER, address),
            false => Ok(()),
        }
    }
}

impl Algorithm {
    /// # Safety
    /// The addresses hold tensors of the problem's sizes while it runs, the workspace is as large as
    /// the request's, and no other thread is using an algorithm of the same [`Cublas`].
    pub(crate) unsafe fn enqueue(
        &self,
        stream: &Stream,
        at: Operands<usize>,
        workspace: Range<usize>,
    ) -> Result<()> {
        let (_entered, description) = (stream.context().enter()?, &self.description);
        description.set_bias(at.bias)?;

        let [weights, input, output] = description.layouts.each_ref().map(|layout| layout.0);
        let (beta, addend) = if at.residual == 0 {
            (0.0, at.output)
        } else {
            (1.0, at.residual)
        };
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                description.cublas.api,
                cublasLtMatmul(
                    description.cublas.library.0,
                    description.operation.0,
                    &1.0,
                    at.weights,
                    weights,
                    at.input,
                    input,
                    &beta,
                    addend,
                    output,
                    at.output,
                    output,
                    &self.suggestion.algorithm,
                    workspace.start,
                    workspace.len(),
                    stream.handle,
                )
            )
        }
    }
}
