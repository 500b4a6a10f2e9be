//! The passes of a profile, merged.

use std::collections::BTreeMap;

use microtome::metrics::{Group, Layer, Metric, Record};
use serde_json::{Map, Value, json};

use super::replay::Run;
use crate::commands::metrics::names;

/// The group that covers every replay, because one NaN in any of them matters.
const RANGES_GROUP: &str = "values";

pub struct Report<'a> {
    pub model: &'a str,
    pub device: &'a str,
    pub batch: usize,
    pub runs: usize,
    pub passes: Vec<Vec<&'a Group>>,
    /// The groups that have one record.
    pub totals: Vec<(&'a Group, Values<'a>)>,
    /// By position in the plan, with the metrics of every group that has a record for each.
    pub layers: BTreeMap<usize, (Layer, Values<'a>)>,
}

/// The metrics that were collected.
#[derive(Default)]
pub struct Values<'a>(pub Vec<(&'a Metric, f64)>);

impl<'a> Values<'a> {
    pub fn get(&self, name: &str) -> Option<f64> {
        let found = self.0.iter().find(|(metric, _)| metric.name == name);
        found.map(|&(_, value)| value)
    }

    fn add(&mut self, group: &'a Group, record: &Record) {
        for (metric, &value) in group.metrics.iter().zip(&record.values) {
            if let (Some(value), None) = (value, self.get(&metric.name)) {
                self.0.push((metric, value));
            }
        }
    }

    pub fn to_json(&self) -> Map<String, Value> {
        #[allow(clippy::cast_possible_truncation, reason = "it is a whole number")]
        let entry = |&(metric, value): &(&Metric, f64)| match metric.unit.is_integer() {
            true => (metric.name.clone(), json!(value as u64)),
            false => (metric.name.clone(), json!(value)),
        };
        self.0.iter().map(entry).collect()
    }
}

impl<'a> Report<'a> {
    pub fn new(model: &'a str, device: &'a str, batch: usize, runs: usize) -> Self {
        Self {
            model,
            device,
            batch,
            runs,
            passes: Vec::new(),
            totals: Vec::new(),
            layers: BTreeMap::new(),
        }
    }

    /// Reports every metric from the one replay of median length, since separate medians would not
    /// add up.
    pub fn add_pass(&mut self, pass: &[&'a Group], mut runs: Vec<Run>) {
        runs.sort_by_key(|run| run.duration);
        let median = runs.swap_remove(runs.len() / 2);

        for (position, (&group, mut records)) in pass.iter().zip(median.records).enumerate() {
            if group.name == RANGES_GROUP {
                for run in &runs {
                    let pairs = records.iter_mut().zip(&run.records[position]);
                    pairs.for_each(|(record, other)| widen(group, record, other));
                }
            }
            records
                .into_iter()
                .for_each(|it| self.add_record(group, it));
        }
        self.passes.push(pass.to_vec());
    }

    fn add_record(&mut self, group: &'a Group, mut record: Record) {
        let values = match record.layer.take() {
            Some(layer) => {
                let entry = self.layers.entry(layer.index);
                &mut entry.or_insert((layer, Values::default())).1
            }
            None => &mut self.totals.push_mut((group, Values::default())).1,
        };
        values.add(group, &record);
    }

    pub fn to_json(&self) -> Value {
        let totals = self.totals.iter();
        let totals = totals.map(|(group, values)| (&*group.name, values.to_json()));
        let layers = self
            .layers
            .values()
            .map(|(layer, values)| layer_to_json(layer, values));
        json!({
            "model": self.model,
            "device": self.device,
            "batch": self.batch,
            "runs": self.runs,
            "passes": names(&self.passes),
            "groups": Value::from_iter(totals),
            "layers": Value::from_iter(layers),
        })
    }
}

/// A layer's name: that of its first node, or of its kernel if the back end added the layer.
pub fn name(layer: &Layer) -> &str {
    layer.nodes.first().unwrap_or(&layer.kernel)
}

pub fn layer_to_json(layer: &Layer, values: &Values<'_>) -> Value {
    let mut fields = values.to_json();
    fields.extend([
        ("name".to_owned(), json!(name(layer))),
        ("nodes".to_owned(), json!(layer.nodes)),
        ("operators".to_owned(), json!(layer.operators)),
        ("kernel".to_owned(), json!(layer.kernel)),
    ]);
    fields.into()
}

/// Makes a record of [`RANGES_GROUP`] cover the tensor of another replay too.
fn widen(group: &Group, record: &mut Record, other: &Record) {
    let pairs = record.values.iter_mut().zip(&other.values);
    for (metric, (ours, &theirs)) in group.metrics.iter().zip(pairs) {
        let join: fn(f64, f64) -> f64 = match &*metric.name {
            "layer" | "min" => f64::min,
            "max" => f64::max,
            _ => |ours, theirs| ours + theirs,
        };
        *ours = ours.iter().copied().chain(theirs).reduce(join);
    }
}
