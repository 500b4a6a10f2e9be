//! Where each value is, in which type and in which order.

use microtome_compiler::ir::{Constant, ValueId};
use microtome_convert::ElementType;

use super::Lowering;
use crate::Precision;
use crate::schedule::{Place, Tensor};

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

    /// `value` as it was computed.
    pub(super) fn form(&mut self, value: ValueId) -> Form {
        match self.graph.constant(value) {
            Some(constant) => Form {
                tensor: self.constant(constant),
                order: None,
            },
            None => self.forms[&self.graph.storage(value)][0],
        }
    }

    /// `value` in the plain order, in the type in which it was computed.
    pub(super) fn plain_as_stored(&mut self, value: ValueId) -> Tensor {
        let element_type = self.form(value).tensor.element_type;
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
        let source = self.form(value);
        let converted = self.forms.get(&self.graph.storage(value));
        let is_wanted =
            |form: &&Form| (form.tensor.element_type, form.order) == (element_type, order);
        if let Some(form) = converted
            .into_iter()
            .flatten()
            .chain([&source])
            .find(is_wanted)
        {
            return form.tensor;
        }

        let source = match (source.order, order) {
            (Some(from), Some(to)) if from != to => Form {
                tensor: self.plain_as_stored(value),
                order: None,
            },
            _ => source,
        };
        let tensor = self.define(value, element_type, order);
        self.convert("convert", source, Form { tensor, order });
        tensor
    }

    /// Whether a `float32` result of `inputs` may be stored as `float16`: the activations among
    /// them are, and no constant is beyond its range, as those of masks are.
    pub(super) fn stays_half(&mut self, inputs: &[ValueId]) -> bool {
        let mut any = false;
        for &input in inputs {
            let declared = self.graph.tensor_type(input).element_type;
            let fits = match self.graph.constant(input) {
                _ if !declared.is_float() => true,
                Some(constant) => declared == ElementType::F32 && fits_half(constant),
                None => {
                    any = true;
                    self.form(input).tensor.element_type == ElementType::F16
                }
            };
            if !fits {
                return false;
            }
        }
        any && self.precision == Precision::F16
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
