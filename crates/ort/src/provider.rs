//! The provider of one ORT session.
//!
//! For each graph, innermost first, ORT asks which nodes the provider takes. It replaces each set of
//! them by one *fused node*, and then asks for those nodes' kernels.

use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use microtome_os::thread::lock;
use ort_sys::{OrtGraph, OrtNode, OrtRunOptions, OrtStatusPtr};

use crate::PROVIDER_NAME;
use crate::boundary::sys::{API_VERSION, Ep, NodeComputeInfo, NodeFusionOptions, SupportInfo};
use crate::boundary::{Api, Failure, Logger, Result, release, slice, without_panic};
use crate::compile::{self, Graph, Loaded, Part};
use crate::run::{self, Attachment, Kernel};
use crate::settings::Settings;

/// ORT holds a pointer to the first field, which is one to the whole.
#[repr(C)]
pub struct Provider {
    table: Ep,
    context: Arc<Context>,
    /// What the device has loaded of the latest graph, until ORT asks for the kernels.
    parts: Mutex<Vec<(Part, Loaded)>>,
}

/// What a provider shares with its kernels.
pub struct Context {
    pub api: Api,
    pub logger: Logger,
    pub settings: Settings,
    pub attachment: Arc<Attachment>,
}

impl Provider {
    pub fn new(api: Api, logger: Logger, settings: Settings) -> Self {
        let table = Ep {
            version: API_VERSION,
            get_name,
            get_capability,
            compile,
            release_node_compute_infos,
            layouts_and_dynamic_options: [None; 3],
            on_run_start,
            on_run_end,
            optional: [None; 5],
        };
        let attachment = Attachment::for_settings(&settings);
        Self {
            table,
            context: Arc::new(Context {
                api,
                logger,
                settings,
                attachment,
            }),
            parts: Mutex::default(),
        }
    }

    /// # Safety
    ///
    /// Both pointers are the arguments of `get_capability`.
    unsafe fn claim(&self, graph: *const OrtGraph, info: *mut SupportInfo) -> Result<()> {
        let api = self.context.api;
        let mut parts = lock(&self.parts);
        parts.clear();

        // SAFETY: the graph lasts until ORT's call returns.
        let graph = unsafe { Graph::read(api, graph) }?;
        let options = NodeFusionOptions {
            version: API_VERSION,
            // Each run can then see the weights, so the plugin needs no copy to load a part again.
            drop_constant_initializers: false,
        };
        for (nodes, part) in compile::find_parts(&graph, &self.context)? {
            let nodes = Vec::from_iter(nodes.iter().map(|&index| graph.nodes[index].raw));
            let add = api.for_providers().add_nodes_to_fuse;
            // SAFETY: the nodes are the graph's, and ORT copies the list.
            api.check(unsafe { add(info, nodes.as_ptr(), nodes.len(), &raw const options) })?;
            parts.push(part);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `node` is one of the fused nodes that `compile` was given.
    unsafe fn kernel(&self, node: *const OrtNode) -> Result<Kernel> {
        // SAFETY: the caller's promise.
        let (inputs, outputs) = unsafe { compile::operand_names(self.context.api, node) }?;
        let mut parts = lock(&self.parts);
        let gives_them =
            |(part, _): &(Part, _)| outputs.iter().any(|name| part.outputs.contains(name));
        let Some(position) = parts.iter().position(gives_them) else {
            return Err(Failure::new(format!(
                "Microtome did not offer to compute {outputs:?}"
            )));
        };
        Kernel::new(
            self.context.clone(),
            parts.swap_remove(position),
            &inputs,
            &outputs,
        )
    }
}

extern "C" fn get_name(_: *const Ep) -> *const c_char {
    PROVIDER_NAME.as_ptr()
}

unsafe extern "C" fn get_capability(
    this: *mut Ep,
    graph: *const OrtGraph,
    info: *mut SupportInfo,
) -> OrtStatusPtr {
    // SAFETY: ORT passes what `create_ep` made.
    let provider = unsafe { &*this.cast::<Provider>() };
    let context = &provider.context;
    context.api.answer(|| {
        if context.settings.may_compile
            // SAFETY: these are the arguments.
            && let Err(failure) = without_panic(|| unsafe { provider.claim(graph, info) })
        {
            context
                .logger
                .warn(format_args!("ONNX Runtime keeps the graph: {failure}"));
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    this: *mut Ep,
    _graphs: *const *const OrtGraph,
    fused_nodes: *const *const OrtNode,
    count: usize,
    kernels: *mut *mut NodeComputeInfo,
    _context_nodes: *mut *mut OrtNode,
) -> OrtStatusPtr {
    // SAFETY: ORT passes our provider, `count` nodes, and room for as many kernels.
    unsafe {
        let provider = &*this.cast::<Provider>();
        provider.context.api.answer(|| {
            for (index, &node) in slice(fused_nodes, count).iter().enumerate() {
                *kernels.add(index) = Box::into_raw(Box::new(provider.kernel(node)?)).cast();
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn release_node_compute_infos(
    _: *mut Ep,
    kernels: *const *mut NodeComputeInfo,
    count: usize,
) {
    // SAFETY: ORT gives back what `compile` made.
    unsafe {
        for &kernel in slice(kernels, count) {
            release(kernel.cast::<Kernel>());
        }
    }
}

unsafe extern "C" fn on_run_start(_: *mut Ep, options: *const OrtRunOptions) -> OrtStatusPtr {
    // SAFETY: the options last until ORT calls `on_run_end` on this thread.
    unsafe { run::RunOptions::begin(options) };
    OrtStatusPtr::default()
}

extern "C" fn on_run_end(_: *mut Ep, _: *const OrtRunOptions, _: bool) -> OrtStatusPtr {
    run::RunOptions::end();
    OrtStatusPtr::default()
}
