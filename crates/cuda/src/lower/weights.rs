//! Constants in the forms that kernels read.

use half::f16;
use microtome_compiler::Error;
use microtome_compiler::evaluate::block_code;
use microtome_compiler::ir::{BlockWeights, Constant};
use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use super::tensors::fits_half;
use super::{Lowering, Result};
use crate::schedule::{Place, Tensor, Weight, WeightKey};

impl Lowering<'_> {
    /// The `elements` elements that `pack` returns, which may depend on nothing but `key`.
    pub(super) fn weight(
        &mut self,
        mut key: WeightKey,
        (element_type, elements): (ElementType, usize),
        pack: impl Fn() -> Result<Vec<u8>> + 'static,
    ) -> Tensor {
        let bytes = elements * element_type.size();
        key.recipe.extend([element_type as usize, bytes]);

        let weights = &mut self.schedule.weights;
        let index = *self.known_weights.entry(key.clone()).or_insert_with(|| {
            let pack = Box::new(pack);
            weights.push(Weight { key, bytes, pack });
            weights.len() - 1
        });
        Tensor {
            place: Place::Weight(index),
            element_type,
            row_elements: 0,
        }
    }

    /// A constant as it is.
    pub(super) fn constant(&mut self, constant: &Constant) -> Tensor {
        // Exporters write a scalar anew for each use. Known by its value, it is stored once.
        let key = match constant.bytes() {
            bytes if bytes.len() <= 8 => key("scalar", [], bytes.iter().map(|&byte| byte.into())),
            _ => key("unchanged", [constant], []),
        };
        let (tensor_type, constant) = (constant.tensor_type(), constant.clone());
        let size = (tensor_type.element_type, tensor_type.elements());
        self.weight(key, size, move || Ok(constant.bytes().to_vec()))
    }

    /// Filters `[outputs, depth, taps]`, one constant's after another's, as `[outputs, taps, depth]`
    /// in the type of layers. Each tap is padded with zeros to `padded_depth`.
    pub(super) fn filters(&mut self, parts: &[&Constant], padded_depth: usize) -> Tensor {
        let [_, depth, taps] = parts[0].tensor_type().around(1);
        let outputs: usize = parts.iter().map(|part| part.shape()[0]).sum();
        let key = key(
            "filters",
            parts.iter().copied(),
            [depth, taps, padded_depth],
        );

        let element_type = self.layer_type();
        let parts: Vec<_> = parts.iter().copied().cloned().collect();
        let size = (element_type, outputs * taps * padded_depth);
        self.weight(key, size, move || {
            let packed = |part| taps_first::<f32>(part, padded_depth);
            encode(&parts, element_type, parts.iter().flat_map(packed))
        })
    }

    /// Filters `[channels, 1, taps]` as `[taps, channels]`, in the type of layers.
    pub(super) fn depthwise_filters(&mut self, filters: &Constant) -> Tensor {
        let [channels, _, taps] = filters.tensor_type().around(1);
        let key = key("depthwise filters", [filters], [taps]);
        let (filters, element_type) = (filters.clone(), self.layer_type());
        self.weight(key, (element_type, channels * taps), move || {
            let value = |index| filters.elements()[index % channels * taps + index / channels];
            encode([&filters], element_type, (0..channels * taps).map(value))
        })
    }

    /// The weights `[outputs, depth]` that blocks of small integers stand for, in the type of layers.
    pub(super) fn block_filters(&mut self, layer: &BlockWeights, depth: usize) -> Tensor {
        let [outputs, blocks, _] = layer.scales.tensor_type().around(1);
        let sources = [&layer.codes, &layer.scales]
            .into_iter()
            .chain(&layer.zero_points);
        let key = key("block filters", sources, [layer.bits, layer.block, depth]);

        let (layer, element_type) = (layer.clone(), self.layer_type());
        self.weight(key, (element_type, outputs * depth), move || {
            let (codes, scales, bits) = (
                layer.codes.bytes(),
                layer.scales.elements::<f32>(),
                layer.bits,
            );
            let value = |index: usize| {
                let (output, at) = (index / depth, index % depth);
                let zero_point = layer
                    .zero_points
                    .as_ref()
                    .map_or(1 << (bits - 1), |points| {
                        let points = &points.bytes()[output * (blocks * bits).div_ceil(8)..];
                        block_code(points, at / layer.block, bits)
                    });
                let code = block_code(codes, output * blocks * layer.block + at, bits);
                (f32::from(code) - f32::from(zero_point))
                    * scales[output * blocks + at / layer.block]
            };
            encode(
                [&layer.scales],
                element_type,
                (0..outputs * depth).map(value),
            )
        })
    }

    /// Each layer's bias, or zeros for its number of outputs, one after another.
    pub(super) fn biases(&mut self, parts: &[(Option<&Constant>, usize)]) -> Tensor {
        let recipe = parts
            .iter()
            .flat_map(|&(bias, count)| [bias.is_some().into(), count]);
        let key = key("biases", parts.iter().filter_map(|part| part.0), recipe);

        let element_type = self.layer_type();
        let size = (element_type, parts.iter().map(|part| part.1).sum());
        let parts: Vec<_> = parts
            .iter()
            .map(|&(bias, count)| (bias.cloned(), count))
            .collect();
        self.weight(key, size, move || {
            let values = parts.iter().flat_map(|(bias, count)| {
                (0..*count).map(|at| bias.as_ref().map_or(0.0, |bias| bias.elements()[at]))
            });
            encode(parts.iter().flat_map(|part| &part.0), element_type, values)
        })
    }
}

pub(super) fn key<'a>(
    form: &'static str,
    sources: impl IntoIterator<Item = &'a Constant>,
    recipe: impl IntoIterator<Item = usize>,
) -> WeightKey {
    WeightKey {
        form,
        sources: sources.into_iter().map(Constant::id).collect(),
        recipe: recipe.into_iter().collect(),
    }
}

/// The elements of filters `[outputs, depth, taps]` in the order `[outputs, taps, padded_depth]`.
pub(super) fn taps_first<T: microtome_convert::Element>(
    filters: &Constant,
    padded_depth: usize,
) -> impl Iterator<Item = T> {
    let [_, depth, taps] = filters.tensor_type().around(1);
    let filters = filters.elements::<T>().chunks_exact(depth * taps);
    filters.flat_map(move |filter| {
        (0..taps).flat_map(move |tap| {
            let element = move |channel| filter.get(channel * taps + tap).copied();
            (0..padded_depth).map(move |channel| element(channel).unwrap_or_default())
        })
    })
}

/// `values`, which come from `sources`, as bytes of `float32` or `float16`.
pub(super) fn encode<'a>(
    sources: impl IntoIterator<Item = &'a Constant>,
    element_type: ElementType,
    values: impl Iterator<Item = f32>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if element_type == ElementType::F32 {
        values.for_each(|value| bytes.extend_from_slice(value.as_bytes()));
    } else if sources.into_iter().all(fits_half) {
        values.for_each(|value| bytes.extend(f16::from_f32(value).to_le_bytes()));
    } else {
        return Err(Error::unsupported(
            "a layer has a weight beyond 65504, the range of float16: use precision f32 or tf32",
        ));
    }
    Ok(bytes)
}
