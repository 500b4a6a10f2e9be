//! Raw data, and the values that it stands for.
//!
//! A report is 64-bit words: its group's id, and then each metric as a float, or NaN if it was
//! not collected.

use microtome::metrics::{Metric, Record};

use super::group::Group;
use crate::boundary::{Array, Count, Failure, Handle, Result, serve};
use crate::sys::*;

const WORD: usize = size_of::<u64>();

serve! {
    zetMetricGroupCalculateMetricValues => calculate,
    zetMetricGroupCalculateMultipleMetricValuesExp => calculate_sets,
}

impl Group {
    pub fn report_bytes(&self) -> usize {
        (1 + self.group.metrics.len()) * WORD
    }

    pub fn encode(&self, record: &Record) -> Vec<u8> {
        let values = record
            .values
            .iter()
            .map(|value| value.unwrap_or(f64::NAN).to_bits());
        let words = [self.id.into()].into_iter().chain(values);
        words.flat_map(u64::to_le_bytes).collect()
    }

    fn decode(&self, kind: u32, raw: &[u8]) -> Result<Vec<zet_typed_value_t>> {
        if kind != ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES {
            let message = "the metrics have values, and no maximum values";
            return Err(Failure::new(
                ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
                message,
            ));
        }

        let mut values = Vec::new();
        for report in raw.chunks(self.report_bytes()) {
            let mut words = report.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            if report.len() < self.report_bytes() || words.next() != Some(self.id.into()) {
                let name = &self.group.name;
                return Err(Failure::invalid(format!(
                    "the data is not whole reports of {name:?}"
                )));
            }
            values.extend(
                self.group
                    .metrics
                    .iter()
                    .zip(words.map(f64::from_bits))
                    .map(typed),
            );
        }
        Ok(values)
    }
}

/// What was not collected is NaN, whatever its metric's type, so that nobody takes it for zero.
#[expect(clippy::cast_possible_truncation, reason = "the value is whole")]
fn typed((metric, value): (&Metric, f64)) -> zet_typed_value_t {
    match metric.unit.is_integer() && !value.is_nan() {
        true => zet_typed_value_t {
            type_: ZET_VALUE_TYPE_UINT64,
            value: zet_value_t { ui64: value as u64 },
        },
        false => zet_typed_value_t {
            type_: ZET_VALUE_TYPE_FLOAT64,
            value: zet_value_t { fp64: value },
        },
    }
}

fn calculate(
    group: Handle<Group>,
    kind: zet_metric_group_calculation_type_t,
    size: usize,
    raw: Array<u8>,
    count: Count,
    target: Array<zet_typed_value_t>,
) -> Result {
    count.list(&target, &group.decode(kind, raw.elements(size)?)?)
}

/// There is a set for each subdevice, and so one.
#[expect(clippy::too_many_arguments, reason = "Level Zero's signature")]
fn calculate_sets(
    group: Handle<Group>,
    kind: zet_metric_group_calculation_type_t,
    size: usize,
    raw: Array<u8>,
    set_count: Count,
    count: Count,
    lengths: Array<u32>,
    target: Array<zet_typed_value_t>,
) -> Result {
    let values = group.decode(kind, raw.elements(size)?)?;
    count.list(&target, &values)?;
    set_count.list(&lengths, &[count.told()])
}
