//! A model's local functions, and the nodes that a call of one stands for.

use std::collections::HashMap;

use crate::Charge;
use crate::error::{Result, ensure, quoted};
use crate::onnx::{self, proto};

pub struct Functions<'a> {
    /// By domain, name and overload.
    by_name: HashMap<[&'a str; 3], &'a proto::Function>,
}

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [proto::Function]) -> Self {
        let entry = |function: &'a proto::Function| {
            let key = [&function.domain, &function.name, &function.overload];
            (key.map(String::as_str), function)
        };
        Self {
            by_name: functions.iter().map(entry).collect(),
        }
    }

    pub fn called_by(&self, node: &proto::Node) -> Option<&'a proto::Function> {
        let key = [&node.domain, &node.operator, &node.overload];
        let by_name: &HashMap<[&str; 3], &'a proto::Function> = &self.by_name;
        by_name.get(&key.map(String::as_str)).copied()
    }

    /// A copy of the function's nodes, with the attributes that `call` gives them.
    pub fn body(
        &self,
        function: &proto::Function,
        call: &proto::Node,
        charge: &mut Charge,
    ) -> Result<Vec<proto::Node>> {
        onnx::charge_copy(function, charge)?;
        let mut nodes = function.nodes.clone();
        let attributes = function.defaults.iter().chain(&call.attributes);
        let given = attributes.map(|each| (each.name.as_str(), each)).collect();
        substitute(&mut nodes, &given, charge)?;
        Ok(nodes)
    }
}

/// Replaces each reference to an attribute of the function, and drops those that nothing sets.
fn substitute(
    nodes: &mut [proto::Node],
    given: &HashMap<&str, &proto::Attribute>,
    charge: &mut Charge,
) -> Result<()> {
    for node in nodes {
        for attribute in &mut node.attributes {
            if attribute.reference.is_empty() {
                if let Some(graph) = &mut attribute.graph {
                    substitute(&mut graph.nodes, given, charge)?;
                }
            } else if let Some(&value) = given.get(attribute.reference.as_str()) {
                // Such a graph would see the caller's names, which the function's may hide.
                ensure!(
                    value.graph.is_none(),
                    Unsupported,
                    "a subgraph as attribute {} of a local function is not supported",
                    quoted(&value.name)
                );
                onnx::charge_copy(value, charge)?;
                *attribute = proto::Attribute {
                    name: std::mem::take(&mut attribute.name),
                    ..value.clone()
                };
            }
        }
        node.attributes
            .retain(|attribute| attribute.reference.is_empty());
    }
    Ok(())
}
