//! The keywords that say where a model runs.

use std::ffi::OsString;
use std::path::PathBuf;

use microtome::{DeviceOptions, Precision};
use microtome_os::Hardware;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt};

use crate::errors::InvalidArgument;

/// Reads a `microtome.Placement`. A keyword whose value is `None` counts as left out.
pub fn parse(placement: &Bound<'_, PyDict>) -> PyResult<DeviceOptions> {
    let given = |name| PyResult::Ok(placement.get_item(name)?.filter(|value| !value.is_none()));
    let is_inline = given("inline")?.map_or(Ok(false), |value| {
        expect("inline is True or False", &value, value.extract())
    })?;
    let mut options = match (given("vf")?, given("device")?) {
        (Some(_), Some(_)) => return Err(InvalidArgument::new_err("give vf or device, not both")),
        (Some(vf), None) => DeviceOptions::vf(vf_name(&vf)?),
        (None, Some(device)) => {
            let name = expect(r#"device is "cpu" or "cuda:N""#, &device, device.extract())?;
            embedded(device.py(), name)?
        }
        (None, None) if is_inline => DeviceOptions::embedded(),
        (None, None) => DeviceOptions::from_env(),
    };

    for (name, value) in placement {
        options = match name.extract()? {
            "vf" | "device" => options,
            "precision" | "cores" | "threads" | "memory" | "inline" if value.is_none() => options,
            "precision" => {
                let rule = r#"precision is "f32", "tf32", "f16" or "bf16""#;
                options.precision(precision(expect(rule, &value, value.extract())?)?)
            }
            "cores" => {
                let rule = "cores is a list of numbers, such as [2, 3]";
                options.cores(expect(rule, &value, cores(&value))?)
            }
            "threads" => {
                let rule = "threads is a whole number";
                options.threads(expect(rule, &value, value.extract())?)
            }
            "memory" => {
                let rule = "memory is a whole number of bytes";
                options.memory(expect(rule, &value, value.extract())?)
            }
            "inline" => options.inline(value.extract()?),
            name => {
                let message = format!("unexpected keyword argument {name:?}");
                return Err(PyTypeError::new_err(message));
            }
        };
    }
    Ok(options)
}

/// Python's own `TypeError` names neither the keyword nor what it takes.
fn expect<T>(rule: &str, value: &Bound<'_, PyAny>, extracted: PyResult<T>) -> PyResult<T> {
    extracted.map_err(
        |error| match error.is_instance_of::<PyTypeError>(value.py()) {
            true => PyTypeError::new_err(format!("{rule}, not {value:?}")),
            false => error,
        },
    )
}

fn cores(list: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    list.try_iter()?.map(|core| core?.extract()).collect()
}

/// One name for a VF, whichever way it was written.
#[pyfunction]
pub fn locate(vf: &str) -> OsString {
    if let Ok(address) = vf.parse::<microtome_pci::PciAddress>() {
        return address.to_string().into();
    }
    let socket = microtome_os::paths::vf_socket(vf);
    socket.canonicalize().unwrap_or(socket).into()
}

fn vf_name(vf: &Bound<'_, PyAny>) -> PyResult<String> {
    match vf.is_instance_of::<PyInt>() {
        true => Ok(vf.to_string()),
        false => Ok(vf.extract::<PathBuf>()?.to_string_lossy().into_owned()),
    }
}

fn embedded(py: Python<'_>, device: &str) -> PyResult<DeviceOptions> {
    match device.parse() {
        Ok(Hardware::Cpu) => Ok(DeviceOptions::embedded()),
        Ok(Hardware::Cuda(ordinal)) => {
            py.import("microtome._nvidia")?.call_method0("preload")?;
            Ok(DeviceOptions::cuda(ordinal))
        }
        Err(_) => Err(InvalidArgument::new_err(format!(
            "there is no device {device:?}: write \"cpu\" or \"cuda:N\""
        ))),
    }
}

fn precision(name: &str) -> PyResult<Precision> {
    name.parse()
        .map_err(|error: microtome::Error| InvalidArgument::new_err(error.to_string()))
}
