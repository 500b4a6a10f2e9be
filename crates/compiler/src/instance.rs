//! An imported graph with values for its symbols, which a back end takes whole or in segments.

use std::fmt;
use std::sync::Arc;

use crate::Budget;
use crate::append::{Append, Appending, capacity_for};
use crate::bind::{Exceptions, bind_with};
use crate::error::{Error, ErrorKind, Result};
use crate::evaluate::{Cache, Folder};
use crate::import::{OpenGraph, Source};
use crate::ir::{Graph, Length, TensorType};
use crate::segment::{Partition, Ports, Segments};

/// A model, or one stage of it, at one set of lengths.
pub struct Instance<'a> {
    source: Arc<OpenGraph>,
    symbols: Vec<Option<i64>>,
    ports: Ports,
    cache: &'a Cache,
    budget: &'a Budget,
}

impl<'a> Instance<'a> {
    pub(crate) fn new(
        model: Source<'a>,
        source: &Arc<OpenGraph>,
        symbols: Vec<Option<i64>>,
    ) -> Self {
        Self {
            source: source.clone(),
            symbols,
            ports: Ports::default(),
            cache: model.cache,
            budget: model.budget,
        }
    }

    /// Makes these outputs empty, so that nothing computes them.
    pub(crate) fn skipping(mut self, outputs: &[usize]) -> Self {
        self.ports.skipped = outputs.to_vec();
        self
    }

    /// Says that these inputs are in device memory already, where a back end may read them.
    #[must_use]
    pub fn lending(mut self, inputs: &[usize]) -> Self {
        self.ports.lent = inputs.to_vec();
        self
    }

    /// Changes each of `outputs` that is one of `inputs` with more entries, as the result describes.
    pub fn append_in_place(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<Vec<Append>> {
        if inputs.is_empty() || outputs.is_empty() {
            return Ok(Vec::new());
        }
        let (known, ports) = (&self.source.appending, [inputs, outputs]);
        let entry = match known.find(|(own, _)| (*own == ports).then_some(())) {
            Some((entry, ())) => entry,
            None => {
                let OpenGraph { graph, batch, .. } = &*self.source;
                let made = Appending::new(graph, self.symbols.len(), inputs, outputs)?;
                let made = made.map(|(graph, rest)| (OpenGraph::new(graph, batch.clone()), rest));
                known.add((ports.map(Vec::from), made))
            }
        };
        let Some((source, appending)) = &entry.1 else {
            return Ok(Vec::new());
        };

        let capacity = |length: &Length| capacity_for(length.evaluate(&self.symbols)?);
        let capacities = Vec::from_iter(appending.lengths.iter().map(capacity));
        self.symbols.extend(capacities);
        self.source = source.clone();
        let appends = appending
            .appends
            .iter()
            .map(|it| it.evaluate(&self.symbols));
        (appends.collect::<Option<_>>())
            .ok_or_else(|| Error::new(ErrorKind::InvalidShape, "a cache is too long"))
    }

    /// The type of each output.
    pub fn output_types(&self) -> Result<Vec<TensorType>> {
        let graph = &self.source.graph;
        let evaluate = |(index, &output)| match graph.tensor_type(output) {
            open if self.ports.skipped.contains(&index) => {
                Ok(TensorType::new(open.element_type, [0]))
            }
            open => open.evaluate(&self.symbols),
        };
        graph.outputs().iter().enumerate().map(evaluate).collect()
    }

    /// All of it as one graph.
    pub fn graph(&self) -> Result<Graph> {
        let (graph, folder) = (&self.source.graph, self.folder());
        let exceptions = Exceptions {
            skipped: &self.ports.skipped,
            unfolded: &[],
        };
        bind_with(graph, &self.symbols, exceptions, &folder)
    }

    /// Its segments, if it has open lengths and products that treat each token alone, or lent inputs.
    pub fn segments(&self) -> Result<Option<Segments<'_>>> {
        let OpenGraph {
            graph,
            batch,
            partitions,
            ..
        } = &*self.source;
        let known = partitions.find(|(ports, _)| (*ports == self.ports).then_some(()));
        let entry = match known {
            Some((entry, ())) => entry,
            None => match Partition::new(graph, batch.as_ref(), &self.ports) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
                partition => partitions.add((self.ports.clone(), partition?.map(Arc::new))),
            },
        };
        let partition = entry.1.clone();
        Ok(partition.and_then(|it| Segments::new(it, &self.symbols, self.folder())))
    }

    fn folder(&self) -> Folder<'_> {
        self.cache.forget_dropped();
        Folder::new(self.cache, self.budget)
    }
}

impl fmt::Debug for Instance<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Instance");
        fields
            .field("symbols", &self.symbols)
            .finish_non_exhaustive()
    }
}
