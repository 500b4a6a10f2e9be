//! A standard operator as a part of another.

use super::prelude::*;
use super::{Import, find};
use crate::program::{AttributeValue, Attributes, Domain};

/// A node that the file does not have, which is imported in the course of one that it has.
pub struct Standard<'a> {
    outer: &'a Call<'a>,
    import: Import,
    attributes: Attributes,
    opset: i64,
}

impl<'a> Standard<'a> {
    /// The operator `name` of the newest opset, with no attributes.
    pub fn new(outer: &'a Call, name: &str) -> Self {
        Self {
            outer,
            import: find(Domain::Standard, name)
                .expect("it is in the tables")
                .import,
            attributes: Attributes::default(),
            opset: *Domain::Standard.opsets().end(),
        }
    }

    /// The same with the attributes of `outer`.
    pub fn like(outer: &'a Call, name: &str) -> Self {
        Self {
            attributes: outer.attributes.clone(),
            ..Self::new(outer, name)
        }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<AttributeValue>) -> Self {
        self.attributes.set(name, value.into());
        self
    }

    pub fn of_opset(self, opset: i64) -> Self {
        Self { opset, ..self }
    }

    /// Its first output.
    pub fn emit(
        &self,
        graph: &mut Emitter,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Result<ValueId> {
        let call = Call {
            outputs: &[Some(0)],
            ..self.call(inputs)
        };
        Ok((self.import)(graph, &call)?[0])
    }

    /// Its outputs, of which the same are wanted as of the outer node's.
    pub fn emit_all(
        &self,
        graph: &mut Emitter,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Result<Vec<ValueId>> {
        (self.import)(graph, &self.call(inputs))
    }

    fn call(&self, inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>) -> Call<'_> {
        Call {
            attributes: &self.attributes,
            opset: self.opset,
            inputs: inputs.into_iter().map(Into::into).collect(),
            ..*self.outer
        }
    }
}
