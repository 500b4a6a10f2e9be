//! Finds the operator behind each node.

use std::collections::{BTreeSet, HashSet};

use super::functions::Functions;
use super::{Catalogue, Domain, Schema};
use crate::error::{Result, bail, ensure, quoted};
use crate::onnx::proto;

/// A longer list would help nobody.
const MAX_LISTED: usize = 200;

/// The opset of each domain that a model or a function imports.
#[derive(Clone, Copy, Default)]
pub struct Versions([Option<i64>; Domain::ALL.len()]);

impl Versions {
    pub fn overridden_by(mut self, opsets: &[proto::Opset]) -> Self {
        for opset in opsets {
            if let Some(domain) = Domain::named(&opset.domain) {
                self.0[domain as usize] = Some(opset.version);
            }
        }
        self
    }

    /// A node's operator and opset.
    pub fn operator(
        self,
        node: &proto::Node,
        catalogue: Catalogue,
    ) -> Result<(&'static Schema, i64)> {
        let Some(operator) = find(node, catalogue) else {
            bail!(Unsupported, "{} is not supported", quoted(&node.operator));
        };
        let (name, known) = (operator.domain.name(), operator.opsets());
        // A constant means the same in every opset, and stands in for some weights. ONNX Runtime's
        // tools do not always import their own domain.
        let is_implied = operator.name == "Constant" || operator.domain == Domain::Microsoft;
        let Some(version) = self.0[operator.domain as usize].or(is_implied.then_some(*known.end()))
        else {
            bail!(
                InvalidModel,
                "the model imports no opset for {name}; the file may be cut short"
            );
        };
        ensure!(
            known.contains(&version),
            Unsupported,
            "the model uses opset {version} of {name}, and {} to {} are supported; export it with one of those",
            known.start(),
            known.end()
        );
        Ok((operator, version))
    }
}

fn find(node: &proto::Node, catalogue: Catalogue) -> Option<&'static Schema> {
    catalogue(Domain::named(&node.domain)?, &node.operator)
}

/// One error that lists every operator we lack, in subgraphs and in called functions too.
pub fn check_operators(
    nodes: &[proto::Node],
    functions: &Functions,
    catalogue: Catalogue,
) -> Result<()> {
    let mut unknown = BTreeSet::new();
    let mut called = HashSet::new();
    let mut pending = vec![nodes];
    while let Some(nodes) = pending.pop() {
        for node in nodes {
            let graphs = node.attributes.iter().flat_map(|each| &each.graph);
            pending.extend(graphs.map(|graph| graph.nodes.as_slice()));
            match functions.called_by(node) {
                Some(function) if called.insert(std::ptr::from_ref(function)) => {
                    pending.push(&function.nodes);
                }
                None if find(node, catalogue).is_none() && unknown.len() <= MAX_LISTED => {
                    unknown.insert((node.domain.as_str(), node.operator.as_str()));
                }
                _ => {}
            }
        }
    }
    ensure!(
        !unknown
            .iter()
            .any(|(domain, _)| *domain == "com.microsoft.nchwc"),
        Unsupported,
        "ONNX Runtime saved this model with operators of com.microsoft.nchwc, whose weights are laid out \
         for one processor; use the original, or save it at the level ORT_ENABLE_EXTENDED"
    );
    ensure!(
        unknown.is_empty(),
        Unsupported,
        "the model uses operators that are not supported: {}",
        list(&unknown)
    );
    Ok(())
}

fn list(unknown: &BTreeSet<(&str, &str)>) -> String {
    let describe = |&(domain, operator): &(&str, &str)| match Domain::named(domain) {
        Some(Domain::Standard) => quoted(operator),
        _ => quoted(format!("{domain}.{operator}")),
    };
    let mut names: Vec<String> = unknown.iter().take(MAX_LISTED).map(describe).collect();
    if unknown.len() > MAX_LISTED {
        names.push("and more".to_owned());
    }
    names.join(", ")
}
