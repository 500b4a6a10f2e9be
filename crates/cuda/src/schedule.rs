//! What a graph is lowered to: launches over numbered buffers and weights, with no address yet.

use std::fmt;
use std::sync::Arc;

use microtome_compiler::arena::{self, Request};
use microtome_compiler::ir::{ConstantId, Window};
use microtome_convert::ElementType;
use microtome_engine::probe::Layer;
use zerocopy::{Immutable, IntoBytes};

use crate::kernels::Kernel;
use crate::variants::Family;

/// Every buffer starts at a multiple of this, and may be read or written up to the next.
pub(crate) const ALIGNMENT: usize = 256;

/// The launches of one graph, for any number of rows.
pub struct Schedule {
    /// In the order in which they run.
    pub launches: Vec<Launch>,
    /// The bytes of one row of each buffer.
    pub(crate) buffers: Vec<usize>,
    pub(crate) weights: Vec<Weight>,
    /// The buffer of each input of the graph.
    pub(crate) inputs: Vec<usize>,
    pub(crate) outputs: Vec<usize>,
    /// Roughly the arithmetic operations of one row.
    pub(crate) work: usize,
    /// The same graph as one resident kernel, if it is a small dense network.
    pub resident: Option<Resident>,
}

/// One step of a [`Schedule`].
pub struct Launch {
    /// What it computes, for people to read.
    pub label: String,
    /// How a kernel of ours computes it.
    pub call: Call,
    /// The source of that kernel, if it is [`Kernel::Generated`].
    pub source: Option<Arc<str>>,
    /// Which variants that kernel has.
    pub family: Family,
    /// All that it writes, if that is known.
    pub(crate) writes: Option<Vec<Place>>,
    /// How NVIDIA's libraries may compute it instead.
    pub(crate) library: Option<LibraryCall>,
    /// Roughly its arithmetic operations for each row.
    pub(crate) work: usize,
    /// The operations that the busiest thread of our kernel does, one after another.
    pub(crate) turns: usize,
    /// What a profile says of it.
    pub layer: Layer,
    /// What it writes, if that is a value of the model.
    pub(crate) output: Option<Tensor>,
}

impl Launch {
    /// Whether a library may compute a part of it, and leave the rest to its tail variant.
    pub fn has_tail(&self) -> bool {
        self.library.as_ref().is_some_and(|call| call.needs_tail)
    }

    pub(crate) fn may_write(&self, place: Place) -> bool {
        self.writes.as_ref().is_none_or(|it| it.contains(&place))
    }
}

/// A launch of one of our kernels. The grid's second axis is the row.
#[derive(Clone)]
pub struct Call {
    /// The kernel.
    pub kernel: Kernel,
    /// Its one parameter.
    pub arguments: Arguments,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    /// The threads of one row that have work. The others only fill their blocks.
    pub(crate) live_threads: usize,
    pub(crate) shared_bytes: u32,
}

/// A small dense network, laid out for the resident kernel.
pub struct Resident {
    pub(crate) parameters: Place,
    /// The fields of the kernel's parameter from `parameter_packs` on.
    pub(crate) layers: Arguments,
    pub(crate) shared_bytes: u32,
}

/// Where a tensor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Absent,
    Buffer(usize),
    Weight(usize),
    /// The lane's table of faults, one for each row.
    Faults,
}

/// `Tensor` in `common.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tensor {
    pub place: Place,
    pub element_type: ElementType,
    /// Zero for a weight.
    pub row_elements: usize,
}

impl Tensor {
    pub(crate) const ABSENT: Self = Self {
        place: Place::Absent,
        element_type: ElementType::F32,
        row_elements: 0,
    };

    /// The size of `rows` rows.
    pub(crate) fn bytes(self, rows: usize) -> usize {
        rows * self.row_elements * self.element_type.size()
    }
}

/// Constant bytes on the device, which are packed only if no other plan of the model has them.
pub(crate) struct Weight {
    pub key: WeightKey,
    pub bytes: usize,
    pub pack: Box<dyn Fn() -> Result<Vec<u8>, microtome_compiler::Error>>,
}

/// All that a weight's bytes depend on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WeightKey {
    pub form: &'static str,
    pub sources: Vec<ConstantId>,
    pub recipe: Vec<usize>,
}

/// `output = activation(input * weights + bias + residual)`, by a library.
pub(crate) struct LibraryCall {
    pub problem: Problem,
    pub operands: Operands<Tensor>,
    /// Whether that leaves maps to do, which the launch's tail variant then does.
    pub needs_tail: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Operands<T> {
    pub input: T,
    pub weights: T,
    pub bias: T,
    pub residual: T,
    pub output: T,
}

impl<T> Operands<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Operands<U> {
        Operands {
            input: convert(self.input),
            weights: convert(self.weights),
            bias: convert(self.bias),
            residual: convert(self.residual),
            output: convert(self.output),
        }
    }
}

/// All that the choice of a library's algorithm depends on, in one form or in both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub element_type: ElementType,
    pub residual: bool,
    pub activation: Activation,
    pub product: Option<Product>,
    pub convolution: Option<Convolution>,
}

/// What the libraries can apply to a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Activation {
    None,
    Relu,
    /// By the tanh approximation.
    Gelu,
}

/// `[height, depth]` times `[depth, width]`, in each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    pub height: usize,
    pub depth: usize,
    pub width: usize,
    /// How many pairs of matrices a row has. With `None` the second factor is a weight, stored as
    /// `[width, depth]`, and there is a bias.
    pub pairs: Option<usize>,
}

/// A convolution of channels-last images with two axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    pub images: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    pub axes: [Axis; 2],
}

/// `Axis` in `windows.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: usize,
    pub pad_after: usize,
}

impl Axis {
    pub(crate) const POINT: Self = Self {
        input: 1,
        output: 1,
        kernel: 1,
        stride: 1,
        dilation: 1,
        pad_before: 0,
        pad_after: 0,
    };

    pub(crate) fn new(window: &Window, input: usize, output: usize) -> Self {
        Self {
            input,
            output,
            kernel: window.kernel,
            stride: window.stride,
            dilation: window.dilation,
            pad_before: window.pad_before,
            pad_after: window.pad_after,
        }
    }
}

/// The bytes of a C struct, written field by field, with gaps for addresses.
#[derive(Clone, Default)]
pub struct Arguments {
    bytes: Vec<u8>,
    addresses: Vec<(usize, Place)>,
}

impl Arguments {
    pub(crate) fn value<T: IntoBytes + Immutable>(mut self, value: T) -> Self {
        let start = self.bytes.len().next_multiple_of(align_of::<T>());
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(value.as_bytes());
        self
    }

    /// Fields of type `unsigned`.
    pub(crate) fn counts(self, counts: impl IntoIterator<Item = usize>) -> Self {
        counts.into_iter().map(narrow).fold(self, Self::value)
    }

    /// `Divisor` in `common.cuh`, by Granlund and Montgomery's method.
    pub(crate) fn divisor(self, value: usize) -> Self {
        let power = value.next_power_of_two();
        let multiplier = ((power - value) << u32::BITS) / value + 1;
        self.counts([value, multiplier, power.ilog2() as usize])
    }

    pub(crate) fn address(self, place: Place) -> Self {
        let mut this = self.value(0_u64);
        let offset = this.bytes.len() - size_of::<u64>();
        this.addresses.push((offset, place));
        this
    }

    pub(crate) fn tensors(self, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        tensors.into_iter().fold(self, |this, tensor| {
            this.address(tensor.place)
                .value(tensor.element_type.to_onnx())
                .counts([tensor.row_elements])
        })
    }

    /// Adds a struct that holds an address.
    pub(crate) fn nested(self, inner: &Self) -> Self {
        let mut this = self.end_struct();
        let start = this.bytes.len();
        let moved = inner
            .addresses
            .iter()
            .map(|&(at, place)| (start + at, place));
        this.addresses.extend(moved);
        this.bytes.extend(&inner.bytes);
        this.end_struct()
    }

    /// What its addresses name.
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.addresses.iter().map(|&(_, place)| place)
    }

    /// Ends a struct that holds an address.
    pub(crate) fn end_struct(self) -> Self {
        self.value::<[u64; 0]>([])
    }

    /// The size of the struct.
    pub fn size(&self) -> usize {
        self.bytes.len().next_multiple_of(size_of::<u64>())
    }

    pub(crate) fn resolve(&self, locate: impl Fn(Place) -> usize) -> Vec<u8> {
        let mut bytes = self.clone().end_struct().bytes;
        for &(offset, place) in &self.addresses {
            bytes[offset..][..size_of::<usize>()].copy_from_slice(locate(place).as_bytes());
        }
        bytes
    }
}

/// A size as kernels take it.
pub(crate) fn narrow(size: usize) -> u32 {
    u32::try_from(size).expect("the lowering refuses tensors and windows that are too large")
}

impl Schedule {
    /// Whether any launch has more than one way to run, so that preparing it takes trials.
    pub(crate) fn has_choices(&self) -> bool {
        let is_open = |launch: &Launch| {
            launch.library.is_some() || !matches!(launch.family, Family::Fixed | Family::Maps)
        };
        self.launches.iter().any(is_open)
    }

    /// A layout in which no two buffers share bytes, so that no launch waits for room.
    pub(crate) fn roomy_layout(&self, rows: usize) -> arena::Layout {
        let always = |&bytes: &usize| Request {
            bytes: bytes.saturating_mul(rows),
            first: 0,
            last: 0,
        };
        arena::plan(&Vec::from_iter(self.buffers.iter().map(always)), ALIGNMENT)
    }

    /// Where each buffer lies in a batch of `rows` rows.
    pub(crate) fn layout(&self, rows: usize) -> arena::Layout {
        let unused = |&bytes: &usize| Request {
            bytes: bytes.saturating_mul(rows),
            first: usize::MAX,
            last: 0,
        };
        let mut requests: Vec<_> = self.buffers.iter().map(unused).collect();
        let mut touch = |buffer: usize, step: usize| {
            let request = &mut requests[buffer];
            (request.first, request.last) = (request.first.min(step), request.last.max(step));
        };

        self.inputs.iter().for_each(|&buffer| touch(buffer, 0));
        for (step, launch) in (1..).zip(&self.launches) {
            for place in launch.call.arguments.places() {
                if let Place::Buffer(buffer) = place {
                    touch(buffer, step);
                }
            }
        }
        let end = self.launches.len() + 1;
        self.outputs.iter().for_each(|&buffer| touch(buffer, end));

        for request in requests.iter_mut().filter(|it| it.first == usize::MAX) {
            (request.bytes, request.first) = (0, 0);
        }
        arena::plan(&requests, ALIGNMENT)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.launches.iter().map(|launch| &launch.label);
        formatter.debug_list().entries(labels).finish()
    }
}
