//! The extension that records and replays graphs. Its rules are the library's.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use microtome::{CommandList, Detail};

use super::append::bind;
use super::context::Context;
use super::event::Event;
use super::list::{List, Waits};
use super::stream::Step;
use crate::boundary::{Chain, Failure, Handle, Out, Result, Text, object, serve};
use crate::lock;
use crate::sys::*;

struct Graph {
    graph: microtome::Graph,
}

struct Executable {
    executable: microtome::Executable,
    source: Handle<Graph>,
}

object!(Graph, _ze_graph_handle_t, "graph");
object!(
    Executable,
    _ze_executable_graph_handle_t,
    "executable graph"
);

serve! {
    zeGraphCreateExt => create,
    zeGraphDestroyExt => destroy,
    zeGraphGetIdExt => |graph: Handle<Graph>, id: Out<_>| id.set(graph.graph.id()),
    zeGraphIsEmptyExt => |graph: Handle<Graph>| Ok(answer(graph.graph.is_empty()?)),
    zeGraphGetPrimaryCommandListExt => primary,
    zeGraphSetDestructionCallbackExt => set_callback,
    zeGraphDumpContentsExt => dump,

    zeCommandListBeginGraphCaptureExt => begin,
    zeCommandListBeginCaptureIntoGraphExt => begin_into,
    zeCommandListIsGraphCaptureEnabledExt =>
        |list: Handle<List>| Ok(answer(capture_of(&list).is_ok())),
    zeCommandListGetGraphExt => graph_of,
    zeGraphPauseCaptureExt => |graph: Handle<Graph>| Ok(graph.graph.pause()?),
    zeGraphResumeCaptureExt => |graph: Handle<Graph>| Ok(graph.graph.resume()?),
    zeCommandListEndGraphCaptureExt => end,

    zeGraphInstantiateExt => instantiate,
    zeCommandListAppendGraphExt => replay,
    zeExecutableGraphGetSourceGraphExt =>
        |executable: Handle<Executable>, graph: Out<_>| graph.set(executable.source.raw()),
    zeExecutableGraphDestroyExt => Handle::<Executable>::destroy,
}

fn answer(is_true: bool) -> ze_result_t {
    match is_true {
        true => ZE_RESULT_QUERY_TRUE,
        false => ZE_RESULT_QUERY_FALSE,
    }
}

/// A graph gets its handle when the client first asks for one. So a capture that is abandoned
/// before then leaves nothing behind.
fn handle_of(graph: microtome::Graph) -> ze_graph_handle_t {
    /// Held so that two threads get the same handle for one graph.
    static NAMING: Mutex<()> = Mutex::new(());

    let _naming = lock(&NAMING);
    let known = Handle::<Graph>::find(|known| known.graph == graph);
    known.unwrap_or_else(|| Handle::new(Graph { graph })).raw()
}

fn create(context: Handle<Context>, _: Chain, target: Out<ze_graph_handle_t>) -> Result {
    let graph = context.device.create_graph()?;
    target.set(Handle::new(Graph { graph }).raw())
}

fn destroy(graph: Handle<Graph>) -> Result {
    let in_use = |message| Err(Failure::new(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, message));
    if graph.graph.is_capturing() {
        return in_use("the graph is being captured: end that first");
    }
    if Handle::<Executable>::find(|executable| executable.source == graph).is_some() {
        return in_use("the graph has executables: destroy those first");
    }
    graph.destroy()
}

fn primary(graph: Handle<Graph>, target: Out<ze_command_list_handle_t>) -> Result {
    target.set(std::ptr::null_mut())?;
    let id = graph.graph.primary();
    let id = id.ok_or_else(|| Failure::invalid("nothing has been captured into the graph"))?;

    let is_primary = |list: &List| list.stream().is_ok_and(|stream| stream.list.id() == id);
    let list = Handle::find(is_primary)
        .ok_or_else(|| Failure::invalid("the graph's primary list has been destroyed"))?;
    target.set(list.raw())
}

fn set_callback(
    graph: Handle<Graph>,
    function: zex_mem_graph_free_callback_fn_t,
    data: *mut c_void,
    _: Chain,
) -> Result {
    graph.graph.on_drop(bind(function, data)?);
    Ok(())
}

fn dump(graph: Handle<Graph>, path: Text<'_>, extensions: Chain) -> Result {
    let description = extensions.read::<ze_record_replay_graph_ext_dump_desc_t>(
        ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_DUMP_DESC,
    );
    let detail = match description.map(|description| description.mode) {
        None | Some(ZE_RECORD_REPLAY_GRAPH_EXT_DUMP_MODE_DETAILED) => Detail::Full,
        Some(ZE_RECORD_REPLAY_GRAPH_EXT_DUMP_MODE_SIMPLE) => Detail::Simple,
        Some(mode) => return Err(Failure::enumeration("the dump's mode", mode)),
    };

    let path = Path::new(OsStr::from_bytes(path.0.to_bytes()));
    std::fs::write(path, graph.graph.to_dot(detail)?)
        .map_err(|error| Failure::invalid(format!("cannot write {}: {error}", path.display())))
}

/// The library's list, if the client's is of the kind that can capture.
fn capturer(list: &List) -> Result<&CommandList> {
    let stream = list.stream().ok().filter(|stream| !stream.is_synchronous());
    stream.map(|stream| &*stream.list).ok_or_else(|| {
        let message = "only an asynchronous immediate command list can capture";
        Failure::new(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE, message)
    })
}

fn capture_of(list: &List) -> Result<microtome::Graph> {
    capturer(list)
        .ok()
        .and_then(CommandList::capturing)
        .ok_or_else(|| {
            let message = "the command list is not capturing";
            Failure::new(ZE_RESULT_ERROR_COMMAND_LIST_NOT_CAPTURING, message)
        })
}

fn begin(list: Handle<List>, _: Chain) -> Result {
    Ok(capturer(&list)?.begin_capture(&list.context.device.create_graph()?)?)
}

fn begin_into(list: Handle<List>, graph: Handle<Graph>, _: Chain) -> Result {
    Ok(capturer(&list)?.begin_capture(&graph.graph)?)
}

fn graph_of(list: Handle<List>, target: Out<ze_graph_handle_t>) -> Result {
    target.set(std::ptr::null_mut())?;
    target.set(handle_of(capture_of(&list)?))
}

/// A capture with a fork open ends all the same, and the client gets the invalid graph to destroy.
fn end(list: Handle<List>, _: Chain, target: Out<ze_graph_handle_t>) -> Result {
    let graph = capture_of(&list)?;
    let ended = capturer(&list)?.end_capture();
    if !graph.is_capturing() {
        target.set(handle_of(graph))?;
    }
    ended?;
    Ok(())
}

fn instantiate(
    source: Handle<Graph>,
    _: Chain,
    target: Out<ze_executable_graph_handle_t>,
) -> Result {
    // The library takes a new graph for an empty one. Level Zero wants a capture that has ended.
    if source.graph.is_empty()? && source.graph.primary().is_none() {
        return Err(Failure::invalid("the graph has never been captured"));
    }
    let executable = source.graph.instantiate()?;
    target.set(Handle::new(Executable { executable, source }).raw())
}

fn replay(
    list: Handle<List>,
    executable: Handle<Executable>,
    _: Chain,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    let waits = Handle::resolve_all(&waits, count)?;
    list.push(vec![Step::replay(&executable.executable, waits, signal)?])
}
