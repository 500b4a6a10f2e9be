//! A profile in the Trace Event format, which Perfetto and `chrome://tracing` open.

use microtome::metrics::Unit;
use serde_json::{Value, json};

use super::report::{self, Report};

/// Each layer is a slice where it ran in the timed pass, with the metrics of every pass as its
/// arguments. Rates and percentages are also drawn as counters above it.
pub fn draw(report: &Report<'_>) -> Value {
    let title = |kind: &str, name: &str| json!({"ph": "M", "pid": 1, "tid": 1, "name": kind, "args": {"name": name}});
    let mut events = vec![
        title("process_name", report.model),
        title("thread_name", report.device),
    ];
    let counter = |name: &str, nanoseconds: f64, value: f64| json!({"ph": "C", "pid": 1, "name": name, "ts": nanoseconds / 1e3, "args": {"value": value}});

    let mut end = 0.0;
    for (layer, values) in report.layers.values() {
        let Some((start, duration)) = values.get("start_ns").zip(values.get("time_ns")) else {
            continue;
        };
        // A replay of several batches has each layer's times summed, so they are laid end to end.
        let start = start.max(end);
        end = start + duration;

        events.push(json!({
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "name": report::name(layer),
            "cat": layer.operators.first().map_or("layout", String::as_str),
            "ts": start / 1e3,
            "dur": duration / 1e3,
            "args": report::layer_to_json(layer, values),
        }));

        for &(metric, value) in &values.0 {
            if matches!(metric.unit, Unit::PerSecond | Unit::Percent) {
                events.push(counter(&metric.name, start, value));
                // Otherwise the counter's line would run on through layers that do not have the metric.
                events.push(counter(&metric.name, start + duration, 0.0));
            }
        }
    }

    let mut summary = report.to_json();
    summary
        .as_object_mut()
        .map(|fields| fields.remove("layers"));
    json!({"traceEvents": events, "displayTimeUnit": "ns", "metadata": summary})
}
