//! The ONNX operators, each imported as operations of the IR.
//!
//! Each module opens with a table of its operators. To add one, add a row and a function there: the
//! function checks the node and emits its result. Lengths are expressions, so it asks the emitter
//! whether two are the `same`, and works for every length at once.

mod activation;
mod arithmetic;
mod attention;
mod bitwise;
mod constants;
mod control;
mod convolution;
mod counting;
mod cumulative;
mod einsum;
mod functions;
mod host;
mod image;
mod indexing;
mod logic;
mod loss;
mod matmul;
mod mel;
mod microsoft;
mod ml;
mod movement;
mod normalization;
mod optional;
mod patches;
mod pool;
mod quantization;
mod quantization_by_formula;
mod random;
mod ranking;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod square;
mod standard;
mod stateful;
mod suppression;
mod unique;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use self::host::Compute;
pub use self::host::{Host, HostCall};
pub use self::random::Generators;
use crate::emit::{Call, Emitter};
use crate::error::Result;
use crate::ir::ValueId;
use crate::program::{Domain, Schema, Step};

const TABLES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    bitwise::OPERATORS,
    constants::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    counting::OPERATORS,
    cumulative::OPERATORS,
    einsum::OPERATORS,
    functions::OPERATORS,
    image::OPERATORS,
    indexing::OPERATORS,
    logic::OPERATORS,
    loss::OPERATORS,
    matmul::OPERATORS,
    mel::OPERATORS,
    movement::OPERATORS,
    normalization::OPERATORS,
    optional::OPERATORS,
    patches::OPERATORS,
    pool::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    ranking::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    square::OPERATORS,
    stateful::OPERATORS,
    suppression::OPERATORS,
    unique::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::blocks::OPERATORS,
    microsoft::cached_attention::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::normalization::OPERATORS,
    microsoft::quantized::OPERATORS,
    ml::linear::OPERATORS,
    ml::preprocess::OPERATORS,
    ml::svm::OPERATORS,
    ml::trees::OPERATORS,
];

/// The most inputs of an operator that takes any number.
const ANY: usize = usize::MAX;

/// The name of every operator that can be imported, sorted. One of ONNX Runtime's own has its domain.
pub fn supported_operators() -> Vec<String> {
    let name = |operator: &Operator| match operator.schema {
        Schema {
            domain: domain @ Domain::Microsoft,
            name,
            ..
        } => format!("{}.{name}", domain.name()),
        Schema { name, .. } => name.to_owned(),
    };
    let mut names: Vec<_> = TABLES.iter().copied().flatten().map(name).collect();
    names.sort_unstable();
    names
}

fn find(domain: Domain, name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<[HashMap<&str, &Operator>; Domain::ALL.len()]> = LazyLock::new(|| {
        Domain::ALL.map(|domain| {
            let operators = TABLES.iter().copied().flatten();
            let own = operators.filter(|operator| operator.schema.domain == domain);
            own.map(|operator| (operator.schema.name, operator))
                .collect()
        })
    });
    BY_NAME[domain as usize].get(name).copied()
}

/// The [`Catalogue`](crate::program::Catalogue) of all the tables.
pub fn catalogue(domain: Domain, name: &str) -> Option<&'static Schema> {
    find(domain, name).map(|operator| &operator.schema)
}

/// Emits the outputs of a node.
type Import = fn(&mut Emitter, &Call) -> Result<Vec<ValueId>>;

pub struct Operator {
    schema: Schema,
    /// For an operator that runs on the host, it only gives stand-ins of the outputs' shapes.
    pub import: Import,
    /// Present if no graph can hold it.
    pub host: Option<Host>,
    /// Whether it sees half precision as it is stored. Any other is given `F32`.
    pub takes_stored_types: bool,
}

impl Operator {
    pub fn of(step: &Step) -> &'static Self {
        find(step.operator.domain, step.operator.name).expect("its schema is from the tables")
    }

    const fn new(name: &'static str, max_inputs: usize, import: Import) -> Self {
        Self {
            schema: Schema {
                domain: Domain::Standard,
                name,
                max_inputs,
                attributes: &[],
                is_ageless: false,
            },
            import,
            host: None,
            takes_stored_types: false,
        }
    }

    const fn ml(name: &'static str, max_inputs: usize, import: Import) -> Self {
        Self::new(name, max_inputs, import).in_domain(Domain::Ml)
    }

    const fn microsoft(name: &'static str, max_inputs: usize, import: Import) -> Self {
        Self::new(name, max_inputs, import).in_domain(Domain::Microsoft)
    }

    const fn in_domain(mut self, domain: Domain) -> Self {
        self.schema.domain = domain;
        self
    }

    const fn with(mut self, attributes: &'static [&'static str]) -> Self {
        self.schema.attributes = attributes;
        self
    }

    const fn ageless(mut self) -> Self {
        self.schema.is_ageless = true;
        self
    }

    /// For an operator that converts its inputs, or only picks from or reshapes one.
    const fn on_stored_types(mut self) -> Self {
        self.takes_stored_types = true;
        self
    }

    const fn on_host(mut self, compute: Compute) -> Self {
        self.host = Some(Host {
            compute,
            is_pure: true,
        });
        self.on_stored_types()
    }

    /// As [`Self::on_host`], for an operator that gives other numbers in each run.
    const fn random(mut self, compute: Compute) -> Self {
        self.host = Some(Host {
            compute,
            is_pure: false,
        });
        self.on_stored_types()
    }
}

/// What nearly every operator module uses.
mod prelude {
    pub(super) use microtome_convert::ElementType;

    pub(super) use super::standard::Standard;
    pub(super) use super::{HostCall, Operator};
    pub(super) use crate::emit::{Call, Emitter, axis_among, length, shape, strides_of, to_shape};
    pub(super) use crate::error::{Result, bail, ensure};
    pub(super) use crate::ir::{Binary, Comparison, Length, Op, Reduction, Unary, ValueId};
}
