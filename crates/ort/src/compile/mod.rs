//! Finds the largest parts of a graph that the device runs, by having it load them.

mod graph;
mod part;
mod partition;
mod read;
mod weight;

use microtome::ErrorKind;
use microtome_onnx::tensor::STRING;

pub use self::graph::Graph;
pub use self::part::{Loaded, Part};
use self::partition::{Edges, Nodes};
pub use self::read::operand_names;
pub use self::weight::{Digest, Weight};
use crate::boundary::Result;
use crate::provider::Context;

/// The parts, each with its nodes. It fails only if the device cannot be used at all.
pub fn find_parts(graph: &Graph<'_>, context: &Context) -> Result<Vec<(Nodes, (Part, Loaded))>> {
    let search = Search {
        graph,
        edges: Edges::new(graph),
        context,
    };
    let free = Nodes::from_iter(
        (0..graph.nodes.len()).filter(|&index| graph.nodes[index].proto.is_some()),
    );

    // ORT offers the enclosing graph later, and a loop or a branch is quicker there as a whole.
    if graph.is_inside_control_flow
        && free.len() == graph.nodes.len()
        && search.refusal(&free)?.is_none()
    {
        return Ok(Vec::new());
    }

    // Usually there is one group, and it loads.
    let (mut parts, mut refused) = (Vec::new(), Vec::new());
    for group in search.edges.groups(free) {
        match search.load(&group)? {
            Outcome::Loaded(part) => parts.push((group, *part)),
            Outcome::Refused(_) => refused.push(group),
            Outcome::Needless => {}
        }
    }
    for group in refused {
        for group in search.edges.groups(search.without_refused_nodes(group)?) {
            match search.load(&group)? {
                Outcome::Loaded(part) => parts.push((group, *part)),
                Outcome::Refused(why) => context.logger.warn(format_args!(
                    "ONNX Runtime keeps {} nodes: {why}",
                    group.len()
                )),
                Outcome::Needless => {}
            }
        }
    }

    let taken: usize = parts.iter().map(|(nodes, _)| nodes.len()).sum();
    let (all, name, count) = (graph.nodes.len(), &graph.name, parts.len());
    context.logger.info(format_args!(
        "takes {taken} of the {all} nodes of graph {name:?}; parts: {count}"
    ));
    Ok(parts)
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    edges: Edges<'a>,
    context: &'a Context,
}

enum Outcome {
    Loaded(Box<(Part, Loaded)>),
    Refused(String),
    /// Nothing reads what the nodes give.
    Needless,
}

impl Search<'_> {
    fn load(&self, nodes: &[usize]) -> Result<Outcome> {
        let boundary = self.edges.boundary(nodes);
        if boundary.outputs.is_empty() {
            return Ok(Outcome::Needless);
        }
        let device = self.context.attachment.device()?;
        let part = Part::new(self.graph, nodes, &boundary);
        let weights = Vec::from_iter(
            boundary
                .inputs
                .iter()
                .map(|&name| self.graph.weights.get(name)),
        );
        let session = match device.load(&part.source(weights.iter().flatten().copied())?) {
            Ok(session) => session,
            Err(error) if is_about_the_model(error.kind()) => {
                return Ok(Outcome::Refused(error.to_string()));
            }
            Err(error) => return Err(error.into()),
        };

        for port in &session.info().outputs {
            let given = match session.vocabulary().covers(&port.name) {
                true => STRING,
                false => port.element_type.to_onnx(),
            };
            if given != self.graph.values[&port.name].element_type() {
                return Ok(Outcome::Refused(format!(
                    "the device would give {:?} another type",
                    port.name
                )));
            }
        }
        let digests = weights
            .iter()
            .map(|weight| weight.map(Weight::digest))
            .collect();
        Ok(Outcome::Loaded(Box::new((
            part,
            Loaded { session, digests },
        ))))
    }

    /// Why the device will not load these nodes, which need not form a group.
    fn refusal(&self, nodes: &[usize]) -> Result<Option<String>> {
        Ok(match self.load(&self.edges.trim(nodes))? {
            Outcome::Refused(why) => Some(why),
            Outcome::Loaded(_) | Outcome::Needless => None,
        })
    }

    /// Leaves out of a refused group each node that the device refuses by itself.
    fn without_refused_nodes(&self, mut nodes: Nodes) -> Result<Nodes> {
        while let Some(found) = self.bisect(&nodes)? {
            // A model repeats its operators, so trying the like of that node spares most searches.
            let operator = |index: usize| {
                self.graph.nodes[index]
                    .proto
                    .as_ref()
                    .map(|it| &it.operator)
            };
            let mut kept = Nodes::new();
            for &index in &nodes {
                if operator(index) == operator(found)
                    && let Some(why) = self.refusal(&[index])?
                {
                    self.context
                        .logger
                        .info(format_args!("ONNX Runtime keeps a node: {why}"));
                } else if index != found {
                    kept.push(index);
                }
            }
            nodes = kept;
            if self.refusal(&nodes)?.is_none() {
                break;
            }
        }
        Ok(nodes)
    }

    /// The node to blame for a refusal, or `None` if the nodes are refused only together.
    fn bisect(&self, mut nodes: &[usize]) -> Result<Option<usize>> {
        while nodes.len() > 1 {
            let (first, second) = nodes.split_at(nodes.len() / 2);
            nodes = if self.refusal(first)?.is_some() {
                first
            } else if self.refusal(second)?.is_some() {
                second
            } else {
                return Ok(None);
            };
        }
        Ok(nodes.first().copied())
    }
}

/// Whether other nodes might load. A full quota is no fault of one node, and ends the search.
fn is_about_the_model(kind: ErrorKind) -> bool {
    use ErrorKind::{Internal, InvalidArgument, InvalidModel, InvalidShape, Unsupported};
    matches!(
        kind,
        Unsupported | InvalidModel | InvalidShape | InvalidArgument | Internal
    )
}
