//! Modules, which are ONNX models, and their build logs.

use std::ffi::{CString, c_char};

use microtome::{Batches, ErrorKind, ModelSource};

use super::Device;
use super::build_flags::BuildFlags;
use super::context::Context;
use crate::boundary::{
    Array, Count, Failure, Handle, Out, Properties, Result, Text, c_string, object, serve, zeroed,
};
use crate::sys::*;

const SPIR_V_MAGIC: u32 = 0x0723_0203;

const NO_SPIR_V: &str = "Microtome runs models, and no code that a client sends, so it takes no \
    SPIR-V: pass an ONNX file with the format ZE_MODULE_FORMAT_NATIVE";

pub struct Module {
    pub batches: Batches,
    pub kernel_name: CString,
    file: Vec<u8>,
}

struct BuildLog(String);

object!(Module, _ze_module_handle_t, "module");
object!(BuildLog, _ze_module_build_log_handle_t, "build log");

serve! {
    zeModuleCreate => create,
    zeModuleDestroy => Handle::<Module>::destroy,
    zeModuleGetNativeBinary => native_binary,
    zeModuleGetKernelNames => kernel_names,
    zeModuleGetProperties => |_: Handle<Module>, target: Properties<_>| target.fill(zeroed()),
    zeModuleBuildLogGetString =>
        |log: Handle<BuildLog>, size: Count<_>, text| size.text(&text, &log.0),
    zeModuleBuildLogDestroy => Handle::<BuildLog>::destroy,
}

fn create(
    context: Handle<Context>,
    _: Handle<Device>,
    description: &ze_module_desc_t,
    module: Out<ze_module_handle_t>,
    log: Option<Out<ze_module_build_log_handle_t>>,
) -> Result {
    let built = build(&context, description);
    if let Some(log) = log {
        let failure = built.as_ref().err();
        let text = failure.map(|failure| failure.message.to_string());
        log.set(Handle::new(BuildLog(text.unwrap_or_default())).raw())?;
    }
    module.set(Handle::new(built?).raw())
}

fn build(context: &Context, description: &ze_module_desc_t) -> Result<Module> {
    if description.inputSize == 0 {
        let message = "the module has no bytes";
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
    }
    let file = Array::at(description.pInputModule);
    let file = file.elements(description.inputSize)?;

    match description.format {
        ZE_MODULE_FORMAT_IL_SPIRV => {
            return Err(Failure::new(
                ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
                NO_SPIR_V,
            ));
        }
        ZE_MODULE_FORMAT_NATIVE if file.starts_with(&SPIR_V_MAGIC.to_le_bytes()) => {
            return Err(Failure::new(
                ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
                NO_SPIR_V,
            ));
        }
        ZE_MODULE_FORMAT_NATIVE => {}
        format => return Err(Failure::enumeration("the module's format", format)),
    }

    let flags = Text::at(description.pBuildFlags).map(|flags| flags.0.to_string_lossy());
    let flags = BuildFlags::parse(&flags.unwrap_or_default())?;
    let source = ModelSource::from_bytes(file).quantized_io(flags.quantized_io);
    let model = context.device.load(&source).map_err(build_failure)?;

    let name = Some(model.info().name.as_str()).filter(|name| !name.is_empty());
    Ok(Module {
        kernel_name: c_string(name.unwrap_or("main")),
        batches: flags.build(model)?,
        file: file.to_vec(),
    })
}

/// A sound model that the device cannot run is a failure to build it.
pub(super) fn build_failure(error: microtome::Error) -> Failure {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::InvalidShape => {
            Failure::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, error.to_string())
        }
        _ => error.into(),
    }
}

fn native_binary(module: Handle<Module>, size: Count<usize>, binary: Array<u8>) -> Result {
    size.bytes(&binary, &module.file)
}

fn kernel_names(module: Handle<Module>, count: Count, names: Array<*const c_char>) -> Result {
    count.list(&names, &[module.kernel_name.as_ptr()])
}
