//! Where each value is, in which type and in which order.
//!
//! A transpose, a slice or a repeat is only a *view*: a strided walk over another value's buffer. It
//! is copied when a kernel first needs it whole.

use microtome_compiler::ir::{Constant, Node, Op, ValueId, View, dense_strides};
use microtome_convert::ElementType;

use super::Lowering;
use super::strides::broadcast;
use super::views::{MAX_AXES, compose, order_of, stored, stride_at, suits, walk};
use crate::Precision;
use crate::schedule::{Place, Tensor};

/// The most elements that a kernel loads at once. A walk whose lines start on multiples of it is read
/// as quickly as a whole tensor.
pub(super) const PACK: usize = 8;

/// A tensor `[images, channels, pixels]` that is stored as `[images, pixels, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ChannelsLast(pub [usize; 3]);

impl ChannelsLast {
    /// The channels-last order of `shape`, unless that is the plain order too.
    pub(super) fn of(shape: &[usize]) -> Option<Self> {
        let &[images, channels, ref spatial @ ..] = shape else {
            return None;
        };
        let pixels = spatial.iter().product();
        (channels > 1 && pixels > 1).then_some(Self([images, channels, pixels]))
    }
}

/// One copy of a value's elements.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub tensor: Tensor,
    pub order: Option<ChannelsLast>,
}

/// A value, and which of its elements each element of a result takes.
#[derive(Clone)]
pub(super) struct Read {
    pub value: ValueId,
    pub view: View,
}

impl Lowering<'_> {
    /// The type in which layers read and write `float32` values.
    pub(super) fn layer_type(&self) -> ElementType {
        match self.precision {
            Precision::F16 => ElementType::F16,
            Precision::F32 | Precision::Tf32 => ElementType::F32,
        }
    }

    pub(super) fn buffer(&mut self, element_type: ElementType, row_elements: usize) -> Tensor {
        let buffers = &mut self.schedule.buffers;
        buffers.push(row_elements * element_type.size());
        Tensor {
            place: Place::Buffer(buffers.len() - 1),
            element_type,
            row_elements,
        }
    }

    pub(super) fn bind(&mut self, value: ValueId, form: Form) {
        let forms = self.forms.entry(self.graph.storage(value));
        forms.or_default().push(form);
    }

    /// Gives `value` a new buffer.
    pub(super) fn define(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        order: Option<ChannelsLast>,
    ) -> Tensor {
        let tensor = self.buffer(element_type, self.elements(value));
        self.bind(value, Form { tensor, order });
        tensor
    }

    /// Says that the elements of `value` are those of `tensor` that `view` walks.
    pub(super) fn bind_view(&mut self, value: ValueId, tensor: Tensor, view: View) {
        // An output needs a buffer of its own.
        let is_whole = tensor.row_elements == self.elements(value) && !self.demand(value).is_output;
        match order_of(&view).filter(|_| is_whole) {
            Some(order) => self.bind(value, Form { tensor, order }),
            None => drop(self.views.insert(self.graph.storage(value), (tensor, view))),
        }
    }

    /// Lowers an [`Op::Copy`], which is usually no launch.
    pub(super) fn copy(&mut self, node: &Node) {
        let Op::Copy(view) = &node.op else {
            unreachable!("no other move is a view");
        };
        if self.elements(node.output) == 0 {
            self.define(node.output, self.declared(node.output), None);
            return;
        }
        let read = Read {
            value: node.inputs[0],
            view: view.clone(),
        };
        let located = self
            .locate(&read)
            .filter(|(_, view)| view.shape.len() <= MAX_AXES);
        let (tensor, view) =
            located.unwrap_or_else(|| (self.plain_as_stored(read.value), read.view));
        self.bind_view(node.output, tensor, view);
    }

    /// `value`, broadcast to `shape`.
    pub(super) fn broadcast(&self, value: ValueId, shape: &[usize]) -> Read {
        let own = self.shape(value);
        let view = walk(shape, &broadcast(own, &dense_strides(own), shape.len()));
        Read { value, view }
    }

    /// The tensor that holds `value` as it was computed, and the walk over that.
    pub(super) fn whole(&mut self, value: ValueId) -> (Tensor, View) {
        self.views
            .get(&self.graph.storage(value))
            .cloned()
            .unwrap_or_else(|| {
                let Form { tensor, order } = self.form(value);
                (tensor, stored(order, self.elements(value)))
            })
    }

    /// The same for the elements that `read` visits, if strides can say where those are.
    pub(super) fn locate(&mut self, read: &Read) -> Option<(Tensor, View)> {
        let (tensor, view) = self.whole(read.value);
        Some((tensor, compose(&read.view, &view)?))
    }

    pub(super) fn stored_type(&mut self, value: ValueId) -> ElementType {
        self.whole(value).0.element_type
    }

    /// `value` in a buffer of its own: as it was computed, or a view as its readers want it.
    pub(super) fn form(&mut self, value: ValueId) -> Form {
        if let Some(constant) = self.graph.constant(value) {
            return Form {
                tensor: self.constant(constant),
                order: None,
            };
        }
        let storage = self.graph.storage(value);
        let Some((source, view)) = self.views.get(&storage) else {
            return self.forms[&storage][0];
        };
        let as_it_lies = ChannelsLast::of(self.shape(value)).filter(|&it| suits(view, it));
        let order = self.demand(value).order.unwrap_or(as_it_lies);
        let tensor = self.fetch(value, source.element_type, order);
        Form { tensor, order }
    }

    /// `value` as `[images, channels, pixels]` with each pixel's channels side by side: its tensor, its
    /// first element, and the distance between its pixels.
    pub(super) fn pixels(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        shape @ [images, channels, pixels]: [usize; 3],
    ) -> (Tensor, usize, usize) {
        let (tensor, view) = self.whole(value);
        let stride = match (images, pixels) {
            (1, 1) => channels,
            (_, 1) => stride_at(&view, channels).unsigned_abs(),
            _ => stride_at(&view, 1).unsigned_abs(),
        };
        let expected = View {
            offset: view.offset,
            ..walk(&shape, &[pixels * stride, 1, stride])
        };
        let is_aligned = (view.offset | stride | tensor.row_elements).is_multiple_of(PACK);
        if tensor.element_type == element_type && view == expected && is_aligned {
            return (tensor, view.offset, stride);
        }
        (
            self.fetch(value, element_type, ChannelsLast::of(&shape)),
            0,
            channels,
        )
    }

    /// `value` in the plain order, in the type in which it was computed.
    pub(super) fn plain_as_stored(&mut self, value: ValueId) -> Tensor {
        let element_type = self.stored_type(value);
        self.plain(value, element_type)
    }

    pub(super) fn plain(&mut self, value: ValueId, element_type: ElementType) -> Tensor {
        self.fetch(value, element_type, None)
    }

    /// `value` in one type and order, converted the first time that it is needed so.
    pub(super) fn fetch(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        order: Option<ChannelsLast>,
    ) -> Tensor {
        let source = self.whole(value);
        if self.graph.constant(value).is_some()
            && (source.0.element_type, None) == (element_type, order)
        {
            return source.0;
        }
        let mut forms = self
            .forms
            .get(&self.graph.storage(value))
            .into_iter()
            .flatten();
        if let Some(form) =
            forms.find(|it| (it.tensor.element_type, it.order) == (element_type, order))
        {
            return form.tensor;
        }

        let tensor = self.define(value, element_type, order);
        let is_view = self.views.contains_key(&self.graph.storage(value));
        let label = if is_view { "copy" } else { "convert" };
        self.move_elements(label, source, (tensor, stored(order, tensor.row_elements)));
        tensor
    }

    /// Whether the activations among `inputs` are stored as `float16`, and no constant is beyond its
    /// range, as those of masks are.
    pub(super) fn all_fit_half(&mut self, inputs: &[ValueId]) -> bool {
        let is_half = self.precision == Precision::F16;
        let fits = |&input: &ValueId| match (self.declared(input), self.graph.constant(input)) {
            (declared, _) if !declared.is_float() => true,
            (declared, Some(constant)) => declared == ElementType::F32 && fits_half(constant),
            (_, None) => self.stored_type(input) == ElementType::F16,
        };
        is_half && inputs.iter().all(fits)
    }

    /// Whether a `float32` result of `inputs` may be stored as `float16`: they all fit, and at least
    /// one is stored so.
    pub(super) fn stays_half(&mut self, inputs: &[ValueId]) -> bool {
        let is_activation =
            |&it: &ValueId| self.declared(it).is_float() && self.graph.constant(it).is_none();
        inputs.iter().any(is_activation) && self.all_fit_half(inputs)
    }

    /// The type in which to store `output`, which is made of the elements of `inputs`.
    pub(super) fn result_type(&mut self, output: ValueId, inputs: &[ValueId]) -> ElementType {
        match self.graph.tensor_type(output).element_type {
            ElementType::F32 if self.stays_half(inputs) => ElementType::F16,
            declared => declared,
        }
    }
}

/// Whether no finite element of a `float32` constant becomes infinite as a `float16`.
pub(super) fn fits_half(constant: &Constant) -> bool {
    let fits = |&element: &f32| !element.is_finite() || element.abs() <= half::f16::MAX.to_f32();
    constant.elements().iter().all(fits)
}
