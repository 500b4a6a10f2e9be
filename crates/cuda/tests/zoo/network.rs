//! A terse way to write models whose weights are random.

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_convert::{Element, ElementType};

pub struct Network {
    builder: Option<ModelBuilder>,
    random: fastrand::Rng,
    names: usize,
    pub shapes: Vec<Vec<usize>>,
}

impl Network {
    pub fn new() -> Self {
        Self {
            builder: Some(
                ModelBuilder::new(17)
                    .opset("ai.onnx.ml", 3)
                    .opset("com.microsoft", 1),
            ),
            random: fastrand::Rng::with_seed(7),
            names: 0,
            shapes: Vec::new(),
        }
    }

    /// Adds something under a new name, and returns the name.
    fn add(&mut self, add: impl FnOnce(ModelBuilder, &str) -> ModelBuilder) -> String {
        self.names += 1;
        let name = format!("v{}", self.names);
        self.builder = self.builder.take().map(|builder| add(builder, &name));
        name
    }

    pub fn typed_input(&mut self, element_type: ElementType, shape: &[usize]) -> String {
        self.shapes.push(shape.to_vec());
        let shape: Vec<_> = shape.iter().map(|&length| length as i64).collect();
        self.add(|builder, name| builder.input(name, element_type, &shape))
    }

    pub fn input(&mut self, shape: &[usize]) -> String {
        self.typed_input(ElementType::F32, shape)
    }

    pub fn constant<T: Element>(&mut self, shape: &[usize], elements: &[T]) -> String {
        self.add(|builder, name| builder.initializer(name, shape, elements))
    }

    /// Weights that keep activations near 1 when each output sums `terms` of them.
    pub fn weights(&mut self, shape: &[usize], terms: usize) -> String {
        let scale = (4.0 / terms as f32).sqrt();
        let draw = |_| (self.random.f32() * 2.0 - 1.0) * scale;
        let elements: Vec<_> = (0..shape.iter().product()).map(draw).collect();
        self.constant(shape, &elements)
    }

    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> String {
        self.add(|builder, name| builder.node(operator, inputs, &[name], attributes))
    }

    pub fn second_output(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> String {
        self.add(|builder, name| builder.node(operator, inputs, &["", name], attributes))
    }

    pub fn apply(&mut self, operator: &str, x: &str) -> String {
        self.node(operator, &[x], &[])
    }

    pub fn with_scalar(&mut self, operator: &str, x: &str, scalar: f32) -> String {
        let scalar = self.constant(&[], &[scalar]);
        self.node(operator, &[x, &scalar], &[])
    }

    pub fn reshape(&mut self, x: &str, shape: &[usize]) -> String {
        let lengths: Vec<_> = shape.iter().map(|&length| length as i64).collect();
        let shape = self.constant(&[shape.len()], &lengths);
        self.node("Reshape", &[x, &shape], &[])
    }

    pub fn transpose(&mut self, x: &str, order: [i64; 4]) -> String {
        self.node("Transpose", &[x], &[("perm", order.into())])
    }

    pub fn dense(&mut self, x: &str, inputs: usize, outputs: usize) -> String {
        let (weights, bias) = (
            self.weights(&[inputs, outputs], inputs),
            self.weights(&[outputs], 40),
        );
        let product = self.node("MatMul", &[x, &weights], &[]);
        self.node("Add", &[&product, &bias], &[])
    }

    /// `filters` is the shape of the weights.
    pub fn convolution(
        &mut self,
        x: &str,
        filters: &[usize],
        attributes: &[(&str, Attribute)],
    ) -> String {
        let weights = self.weights(filters, filters[1..].iter().product());
        let bias = self.weights(&filters[..1], 40);
        self.node("Conv", &[x, &weights, &bias], attributes)
    }

    pub fn layer_norm(&mut self, x: &str, size: usize) -> String {
        let [scale, bias] = [2, 40].map(|terms| self.weights(&[size], terms));
        self.node("LayerNormalization", &[x, &scale, &bias], &[])
    }

    /// The file, with `output` as its output.
    pub fn finish(&mut self, output: &str, element_type: ElementType) -> Vec<u8> {
        let builder = self.builder.take().expect("a network is finished once");
        builder.output(output, element_type).build()
    }
}
