//! Metric groups: listing them, packing them into passes, and activating them.

use std::sync::Mutex;

use microtome::metrics::{self, Unit};

use crate::boundary::{
    Array, Count, Failure, Handle, Properties, Result, fixed_text, object, serve, zeroed,
};
use crate::compute::{Context, Device};
use crate::sys::*;
use crate::{lock, saturate};

pub struct Group {
    pub group: metrics::Group,
    /// Its place among the device's groups, from 1. Each of its reports begins with this.
    pub id: u32,
    /// Shared with groups that can never be collected with it.
    domain: u32,
    metrics: Vec<Handle<Metric>>,
}

struct Metric {
    metric: metrics::Metric,
    group: String,
}

object!(Group, _zet_metric_group_handle_t, "metric group");
object!(Metric, _zet_metric_handle_t, "metric");

serve! {
    zetMetricGroupGet => list,
    zetMetricGroupGetProperties => properties,
    zetMetricGet => list_metrics,
    zetMetricGetProperties => metric_properties,
    zetDeviceGetConcurrentMetricGroupsExp => plan,
    zetContextActivateMetricGroups => activate,
}

impl Group {
    fn new(group: &metrics::Group, id: u32, domain: u32) -> Handle<Self> {
        let metric = |metric: &metrics::Metric| {
            Handle::new(Metric {
                metric: metric.clone(),
                group: group.name.clone(),
            })
        };
        Handle::new(Self {
            metrics: group.metrics.iter().map(metric).collect(),
            group: group.clone(),
            id,
            domain,
        })
    }
}

/// Lists only what this device can collect. `microtome metrics list` says why it cannot the rest.
fn list(device: Handle<Device>, count: Count, target: Array<zet_metric_group_handle_t>) -> Result {
    /// Held so that two threads get the same handle for one group.
    static LISTING: Mutex<()> = Mutex::new(());

    let metrics = device.open()?.metrics()?;
    let _listing = lock(&LISTING);
    let domains = metrics.domains();
    let handle = |(group, id): (&metrics::Group, u32)| {
        // A group that is not available is in no domain.
        let domain = domains.iter().position(|domain| domain.contains(&group))?;
        let known = Handle::<Group>::find(|known| known.group == *group);
        let handle = known.unwrap_or_else(|| Group::new(group, id, saturate(domain + 1)));
        Some(handle.raw())
    };
    let handles = metrics.groups().iter().zip(1..).filter_map(handle);
    count.list(&target, &handles.collect::<Vec<_>>())
}

fn properties(group: Handle<Group>, target: Properties<zet_metric_group_properties_t>) -> Result {
    let Group {
        group,
        domain,
        metrics,
        ..
    } = &*group;
    target.fill(zet_metric_group_properties_t {
        name: fixed_text(&group.name),
        description: fixed_text(&group.description),
        samplingType: ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED
            | (u32::from(group.streams) * ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED),
        domain: *domain,
        metricCount: saturate(metrics.len()),
        ..zeroed()
    })
}

fn list_metrics(group: Handle<Group>, count: Count, target: Array<zet_metric_handle_t>) -> Result {
    count.list(
        &target,
        &group.metrics.iter().map(Handle::raw).collect::<Vec<_>>(),
    )
}

fn metric_properties(
    metric: Handle<Metric>,
    target: Properties<zet_metric_properties_t>,
) -> Result {
    let Metric { metric, group } = &*metric;
    target.fill(zet_metric_properties_t {
        name: fixed_text(&metric.name),
        description: fixed_text(&metric.description),
        component: fixed_text(group),
        tierNumber: 1,
        metricType: match metric.unit {
            Unit::Count => ZET_METRIC_TYPE_EVENT,
            Unit::Nanoseconds => ZET_METRIC_TYPE_DURATION,
            Unit::Bytes | Unit::PerSecond => ZET_METRIC_TYPE_THROUGHPUT,
            Unit::Percent => ZET_METRIC_TYPE_RATIO,
            _ => ZET_METRIC_TYPE_RAW,
        },
        resultType: match metric.unit.is_integer() {
            true => ZET_VALUE_TYPE_UINT64,
            false => ZET_VALUE_TYPE_FLOAT64,
        },
        resultUnits: fixed_text(&metric.unit.to_string()),
        ..zeroed()
    })
}

/// The names of some groups, none of which may be given twice.
fn names(groups: &[Handle<Group>]) -> Result<Vec<&str>> {
    let mut names = Vec::new();
    for name in groups.iter().map(|group| group.group.name.as_str()) {
        if names.contains(&name) {
            return Err(Failure::invalid(format!(
                "the metric group {name:?} is given twice"
            )));
        }
        names.push(name);
    }
    Ok(names)
}

/// Reorders the groups so that each pass is a run of them.
fn plan(
    device: Handle<Device>,
    count: u32,
    handles: Array<zet_metric_group_handle_t>,
    lengths: Array<u32>,
    pass_count: &mut u32,
) -> Result {
    let mut groups = Handle::<Group>::resolve_all(&handles, count)?;
    let metrics = device.open()?.metrics()?;
    let passes = metrics.plan(&names(&groups)?)?;

    let order = passes.concat();
    groups.sort_by_key(|group| {
        order
            .iter()
            .position(|planned| planned.name == group.group.name)
    });
    handles.write(&groups.iter().map(Handle::raw).collect::<Vec<_>>())?;

    let room = std::mem::replace(pass_count, saturate(passes.len()));
    if room == 0 || lengths.is_null() {
        return Ok(());
    }
    if room < *pass_count {
        let message = format!("the groups need {pass_count} passes, and there is room for {room}");
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
    }
    lengths.write(
        &passes
            .iter()
            .map(|pass| saturate(pass.len()))
            .collect::<Vec<_>>(),
    )
}

fn activate(
    context: Handle<Context>,
    _: Handle<Device>,
    count: u32,
    groups: Array<zet_metric_group_handle_t>,
) -> Result {
    let groups = Handle::<Group>::resolve_all(&groups, count)?;
    Ok(context.device.metrics()?.activate(&names(&groups)?)?)
}
