//! Queries, which measure what one list runs between two commands.

use microtome::{Command, metrics};

use super::group::Group;
use crate::boundary::{Array, Count, Failure, Handle, Out, Result, object, serve};
use crate::compute::{Context, Device, Event, List, Waits};
use crate::sys::*;

struct Pool {
    metrics: metrics::Metrics,
    group: Handle<Group>,
    count: u32,
}

struct Query {
    query: metrics::Query,
    group: Handle<Group>,
}

object!(Pool, _zet_metric_query_pool_handle_t, "metric query pool");
object!(Query, _zet_metric_query_handle_t, "metric query");

serve! {
    zetMetricQueryPoolCreate => create_pool,
    zetMetricQueryPoolDestroy => Handle::<Pool>::destroy,
    zetMetricQueryCreate => create,
    zetMetricQueryDestroy => Handle::<Query>::destroy,
    zetMetricQueryReset => |query: Handle<Query>| Ok(query.query.reset()?),
    zetMetricQueryGetData => read,
    zetCommandListAppendMetricQueryBegin => begin,
    zetCommandListAppendMetricQueryEnd => end,

    // The host can read a query as soon as it has ended.
    zetCommandListAppendMetricMemoryBarrier => |_: Handle<List>| Ok(()),
}

fn create_pool(
    context: Handle<Context>,
    _: Handle<Device>,
    group: Handle<Group>,
    description: &zet_metric_query_pool_desc_t,
    pool: Out<zet_metric_query_pool_handle_t>,
) -> Result {
    if description.type_ != ZET_METRIC_QUERY_POOL_TYPE_PERFORMANCE {
        let message = "a query can measure commands, and cannot skip them";
        return Err(Failure::new(
            ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
            message,
        ));
    }
    let created = Pool {
        metrics: context.device.metrics()?,
        group,
        count: description.count,
    };
    pool.set(Handle::new(created).raw())
}

fn create(pool: Handle<Pool>, index: u32, query: Out<zet_metric_query_handle_t>) -> Result {
    let Pool {
        metrics,
        group,
        count,
    } = &*pool;
    if index >= *count {
        return Err(Failure::invalid(format!(
            "there is no query {index} in a pool of {count}"
        )));
    }
    let created = Query {
        query: metrics.query(&group.group.name)?,
        group: group.clone(),
    };
    query.set(Handle::new(created).raw())
}

fn begin(list: Handle<List>, query: Handle<Query>) -> Result {
    list.group.require_compute("a metric query")?;
    let no_waits = Waits::at(std::ptr::null());
    list.append(vec![Command::begin_query(&query.query)], None, 0, no_waits)
}

fn end(
    list: Handle<List>,
    query: Handle<Query>,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    list.group.require_compute("a metric query")?;
    list.append(vec![Command::end_query(&query.query)], signal, count, waits)
}

fn read(query: Handle<Query>, size: Count<usize>, target: Array<u8>) -> Result<ze_result_t> {
    let Some(records) = query.query.read()? else {
        size.set(0)?;
        return Ok(ZE_RESULT_NOT_READY);
    };

    let group = &query.group;
    let most = size
        .room(&target)
        .map_or(usize::MAX, |room| room / group.report_bytes());
    let reports = records
        .iter()
        .take(most)
        .flat_map(|record| group.encode(record));
    size.bytes(&target, &reports.collect::<Vec<_>>())?;
    Ok(ZE_RESULT_SUCCESS)
}
