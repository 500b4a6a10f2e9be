//! Random numbers, which the host draws between two stages.
//!
//! The generator and the distributions are those of GNU's C++ library, which ONNX Runtime uses on
//! Linux. A node with a seed therefore gives ONNX Runtime's numbers, call after call.
#![expect(
    clippy::cast_possible_truncation,
    reason = "it rounds where that library does"
)]

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use microtome_os::thread::lock;

use super::prelude::*;
use crate::ir::Tensor;
use crate::onnx::tensor;
use crate::program::Attributes;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Bernoulli", 1, bernoulli_shape)
        .with(&["dtype seed"])
        .random(bernoulli),
    Operator::new("Multinomial", 1, samples_shape)
        .with(&["dtype sample_size seed"])
        .random(multinomial),
    Operator::new("RandomNormal", 0, noise_shape)
        .with(&["dtype mean scale seed shape"])
        .random(normal),
    Operator::new("RandomNormalLike", 1, noise_shape)
        .with(&["dtype mean scale seed"])
        .random(normal),
    Operator::new("RandomUniform", 0, noise_shape)
        .with(&["dtype high low seed shape"])
        .random(uniform),
    Operator::new("RandomUniformLike", 1, noise_shape)
        .with(&["dtype high low seed"])
        .random(uniform),
];

/// The generator of each node of a model that has drawn numbers, by the node's position.
#[derive(Default)]
pub struct Generators(Mutex<HashMap<usize, Generator>>);

/// Park and Miller's "minimal standard" generator.
struct Generator(u64);

impl Generator {
    const MODULUS: u64 = (1 << 31) - 1;
    const OUTCOMES: f64 = (Self::MODULUS - 1) as f64;

    fn new(seed: u64) -> Self {
        Self((seed % Self::MODULUS).max(1))
    }

    /// One of [`Self::OUTCOMES`] integers from zero.
    fn next(&mut self) -> f64 {
        self.0 = self.0 * 16807 % Self::MODULUS;
        (self.0 - 1) as f64
    }

    /// A number from 0 up to 1, with the precision of `real`.
    fn unit(&mut self, real: Precision) -> f64 {
        match real {
            Precision::Single => (self.next() as f32 / Self::OUTCOMES as f32)
                .min(1f32.next_down())
                .into(),
            Precision::Double => {
                let sum = self.next() + self.next() * Self::OUTCOMES;
                (sum / (Self::OUTCOMES * Self::OUTCOMES)).min(1f64.next_down())
            }
        }
    }

    /// Two standard normal numbers, by Marsaglia's polar method.
    fn normal_pair(&mut self, real: Precision) -> [f64; 2] {
        loop {
            let [x, y] = [(); 2].map(|()| real.round(2.0 * self.unit(real) - 1.0));
            let square = real.round(real.round(x * x) + real.round(y * y));
            if square <= 1.0 && square != 0.0 {
                let factor = (-2.0 * square.ln() / square).sqrt();
                return [y * factor, x * factor];
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Precision {
    Single,
    Double,
}

impl Precision {
    /// Half precision is drawn as `F32`, and left so.
    fn of(element_type: ElementType) -> Result<Self> {
        match element_type {
            ElementType::F64 => Ok(Self::Double),
            float if float.is_float() => Ok(Self::Single),
            other => bail!(InvalidModel, "it draws floats, not {other}"),
        }
    }

    fn element_type(self) -> ElementType {
        match self {
            Self::Single => ElementType::F32,
            Self::Double => ElementType::F64,
        }
    }

    fn round(self, number: f64) -> f64 {
        match self {
            Self::Single => (number as f32).into(),
            Self::Double => number,
        }
    }
}

/// Lends the node's generator to `draw`.
fn with_generator<T>(call: &HostCall, draw: impl FnOnce(&mut Generator) -> Result<T>) -> Result<T> {
    let seed = match call.step.attributes.float("seed")? {
        Some(seed) => (seed as i64 as u32).into(),
        None => RandomState::new().hash_one(()),
    };
    let mut generators = lock(&call.generators.0);
    let entry = generators.entry(call.step.position);
    draw(entry.or_insert(Generator::new(seed)))
}

fn output_type(attributes: &Attributes, default: ElementType) -> Result<ElementType> {
    (attributes.int("dtype")?).map_or(Ok(default), tensor::element_type)
}

fn declared_shape(attributes: &Attributes) -> Result<Vec<usize>> {
    let lengths = attributes.ints("shape")?.iter();
    lengths.map(|&it| length(it, "a length")).collect()
}

fn noise_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (default, shape) = match call.optional(0) {
        Some(like) => (graph.element_type(like), graph.shape(like)),
        None => (
            ElementType::F32,
            to_shape(&declared_shape(call.attributes)?),
        ),
    };
    let real = Precision::of(output_type(call.attributes, default)?)?;
    Ok(vec![graph.unknown(real.element_type(), shape)?])
}

/// The node's output, of which `draw` gives `N` elements at a time.
fn noise<const N: usize>(
    call: &HostCall,
    mut draw: impl FnMut(&mut Generator, Precision) -> [f64; N],
) -> Result<Vec<Tensor>> {
    let (attributes, like) = (&call.step.attributes, call.optional(0));
    let (default, shape) = match like {
        Some(like) => (like.tensor_type().element_type, like.shape().to_vec()),
        None => (ElementType::F32, declared_shape(attributes)?),
    };
    let real = Precision::of(output_type(attributes, default)?)?;
    let mut y = with_generator(call, |generator| {
        let numbers = std::iter::repeat_with(|| draw(generator, real)).flatten();
        match real {
            Precision::Single => Tensor::collect(&shape, numbers.map(|it| it as f32), call.budget),
            Precision::Double => Tensor::collect(&shape, numbers, call.budget),
        }
    })?;
    if let Some(like) = like {
        y.labels.clone_from(&like.labels);
    }
    Ok(vec![y])
}

fn normal(call: &HostCall) -> Result<Vec<Tensor>> {
    let mean = f64::from(call.step.attributes.float_or("mean", 0.0)?);
    let scale = f64::from(call.step.attributes.float_or("scale", 1.0)?);
    noise(call, |generator, real| {
        generator.normal_pair(real).map(|it| it * scale + mean)
    })
}

fn uniform(call: &HostCall) -> Result<Vec<Tensor>> {
    let low = f64::from(call.step.attributes.float_or("low", 0.0)?);
    let high = f64::from(call.step.attributes.float_or("high", 1.0)?);
    noise(call, |generator, real| {
        [real.round(generator.unit(real) * real.round(high - low)) + low]
    })
}

fn bernoulli_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let chances = call.input(0)?;
    let to = output_type(call.attributes, graph.element_type(chances))?;
    Ok(vec![graph.unknown(to, graph.shape(chances))?])
}

fn bernoulli(call: &HostCall) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let from = x.tensor_type().element_type;
    let (real, chances) = (Precision::of(from)?, call.converted(0, ElementType::F64)?);
    let outcomes = with_generator(call, |generator| {
        let outcome = |&chance: &f64| u8::from(generator.unit(real) < chance);
        Tensor::collect(
            x.shape(),
            chances.elements().iter().map(outcome),
            call.budget,
        )
    })?;
    Ok(vec![Tensor {
        elements: call.cast(&outcomes, output_type(&call.step.attributes, from)?)?,
        labels: x.labels.clone(),
        ..outcomes
    }])
}

fn sample_size(attributes: &Attributes) -> Result<usize> {
    length(attributes.int_or("sample_size", 1)?, "sample_size")
}

fn samples_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut shape = graph.shape(call.input(0)?);
    shape.truncate(1);
    shape.push(sample_size(call.attributes)?.into());
    let to = output_type(call.attributes, ElementType::I32)?;
    Ok(vec![graph.unknown(to, shape)?])
}

fn multinomial(call: &HostCall) -> Result<Vec<Tensor>> {
    let (logits, attributes) = (call.converted(0, ElementType::F64)?, &call.step.attributes);
    let &[rows, classes @ (1..)] = logits.shape() else {
        bail!(
            InvalidShape,
            "it takes rows of classes, not shape {:?}",
            logits.shape()
        );
    };
    let count = sample_size(attributes)?;
    let _totals = call.budget.charge(classes * 16, "drawing samples")?;
    let samples = with_generator(call, |generator| {
        let lines = logits.elements().chunks(classes).map(running_totals);
        let each = lines.flat_map(|totals| std::iter::repeat_n(totals, count));
        let picks = each.map(|totals| {
            let drawn = generator.unit(Precision::Double) * totals[classes - 1];
            totals
                .partition_point(|&total| total <= drawn)
                .min(classes - 1) as i64
        });
        Tensor::collect(&[rows, count], picks, call.budget)
    })?;
    Ok(vec![Tensor {
        elements: call.cast(&samples, output_type(attributes, ElementType::I32)?)?,
        labels: vec![call.input(0)?.labels[0], None],
        ..samples
    }])
}

/// The cumulative weights of the classes. One whose logit is not finite has none.
fn running_totals(logits: &[f64]) -> std::rc::Rc<[f64]> {
    let finite = logits.iter().copied().filter(|logit| logit.is_finite());
    let (greatest, mut total) = (finite.fold(f64::MIN, f64::max), 0.0);
    let add = |logit: &f64| {
        if logit.is_finite() {
            total += (logit - greatest).exp();
        }
        total
    };
    logits.iter().map(add).collect()
}
