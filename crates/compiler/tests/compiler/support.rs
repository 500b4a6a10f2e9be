//! Builds, binds and runs models in few words.

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{Binding, Budget, Dimension, Error, Graph, ImportOptions, Model};
use microtome_convert::ElementType;
use zerocopy::{FromBytes, IntoBytes};

/// Varied, repeatable multiples of 1/8 between -1 and 1.
pub fn wave(count: usize) -> Vec<f32> {
    (0..count)
        .map(|index| ((index * 7 + 3) % 17) as f32 / 8.0 - 1.0)
        .collect()
}

/// A model with the float input `x`.
pub fn model(opset: i64, shape: &[i64]) -> ModelBuilder {
    ModelBuilder::new(opset)
        .opset("ai.onnx.ml", 3)
        .input("x", ElementType::F32, shape)
}

pub trait Shorthand {
    /// Adds an initializer that holds a [`wave`].
    fn weight(self, name: &str, shape: &[usize]) -> Self;
    fn ints(self, name: &str, list: &[i64]) -> Self;
    /// Adds a node written as `a b = Operator x y`, where `_` is an omitted name.
    fn op(self, line: &str, attributes: &[(&str, Attribute)]) -> Self;
    /// The file, with the output `y`.
    fn file(self) -> Vec<u8>;
}

impl Shorthand for ModelBuilder {
    fn weight(self, name: &str, shape: &[usize]) -> Self {
        self.initializer(name, shape, &wave(shape.iter().product()))
    }

    fn ints(self, name: &str, list: &[i64]) -> Self {
        self.initializer(name, &[list.len()], list)
    }

    fn op(self, line: &str, attributes: &[(&str, Attribute)]) -> Self {
        let words: Vec<_> = line
            .split(' ')
            .map(|word| if word == "_" { "" } else { word })
            .collect();
        let equals = words.iter().position(|&word| word == "=").unwrap();
        self.node(
            words[equals + 1],
            &words[equals + 2..],
            &words[..equals],
            attributes,
        )
    }

    fn file(self) -> Vec<u8> {
        self.output("y", ElementType::F32).build()
    }
}

pub fn import(file: &[u8]) -> Result<Model, Error> {
    Model::import(file, ImportOptions::default(), &Budget::new(1 << 28))
}

/// The model's input shapes, with `open` for each open axis.
pub fn shapes(model: &Model, open: usize) -> Vec<Vec<usize>> {
    let length = |dimension: &Dimension| match dimension {
        Dimension::Fixed(length) => *length,
        Dimension::Open(_) => open,
    };
    let shapes = model
        .inputs()
        .iter()
        .map(|port| port.shape.iter().flatten().map(length).collect());
    shapes.collect()
}

/// The graph of a file with one row.
pub fn bind(file: &[u8]) -> Graph {
    let model = import(file).unwrap();
    model.bind(&shapes(&model, 1)).unwrap()
}

pub fn rows_stack(model: &Model, shapes: &[Vec<usize>]) -> bool {
    matches!(
        model.binding(shapes),
        Ok(Binding::Graph {
            rows_stack: true,
            ..
        })
    )
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes
        .chunks_exact(4)
        .map(|bytes| f32::read_from_bytes(bytes).unwrap())
        .collect()
}

/// The float output of a graph with one float input.
pub fn run(graph: &Graph, x: &[f32]) -> Vec<f32> {
    floats(&run_graph(graph, &[x.as_bytes()]).unwrap()[0])
}

pub fn op_names(graph: &Graph) -> Vec<&'static str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], what: &str) {
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2e-4 * b.abs().max(1.0);
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(close),
        "{what}: got {actual:?}, expected {expected:?}"
    );
}

#[track_caller]
pub fn assert_says(error: &Error, phrase: &str) {
    assert!(
        error.to_string().contains(phrase),
        "expected {phrase:?} in: {error}"
    );
}
