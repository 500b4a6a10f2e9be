//! The provider's options, and those of the session's settings that concern it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::ptr;
use std::str::FromStr;

use microtome::DeviceOptions;
use microtome_os::{Hardware, paths};
use ort_sys::OrtSessionOptions;

use crate::boundary::{Api, Failure, Owned, Result, get, slice, text};

/// ORT files a provider's options among the session's settings, under the provider's name.
const PREFIX: &str = "ep.microtomeexecutionprovider.";

/// Settings under which ORT fails a session whose nodes a provider compiles and cannot save.
const AGAINST_COMPILING: [&str; 2] = ["ep.context_enable", "session.disable_model_compile"];

pub struct Settings {
    pub device: DeviceOptions,
    /// Sessions with equal keys share one attachment. Without a key, the device is this session's own.
    pub sharing_key: Option<SharingKey>,
    /// The most threads of the CPU for one run, or 0 for as many as there are cores.
    pub threads: u16,
    pub may_compile: bool,
    /// Whether ORT's own kernels may run what the device fails.
    pub may_fall_back: bool,
}

#[derive(Clone, PartialEq)]
pub enum SharingKey {
    /// The VF's socket. A VF counts each attachment as a client.
    Vf(PathBuf),
    /// The GPU's number and precision. Each attachment reserves memory on the card.
    Gpu(u32, microtome::Precision),
}

impl Settings {
    /// # Safety
    ///
    /// `options` is alive.
    pub unsafe fn read(api: Api, options: *const OrtSessionOptions) -> Result<Self> {
        let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the strings belong to the list, which lives until they have been copied.
        let entries = unsafe {
            let list = get!(api, GetSessionOptionsConfigEntries(options))?;
            let list = Owned::new(list, api.ReleaseKeyValuePairs);
            (api.GetKeyValuePairs)(list.get(), &raw mut keys, &raw mut values, &raw mut count);
            let pairs = slice(keys, count).iter().zip(slice(values, count));
            pairs
                .map(|(&key, &value)| (text(key), text(value)))
                .collect()
        };
        Self::parse(&entries)
    }

    fn parse(entries: &BTreeMap<String, String>) -> Result<Self> {
        let (mut vf, mut hardware, mut precision, mut memory, mut threads) =
            (None, None, None, None, 0);
        for (key, value) in entries {
            match key.strip_prefix(PREFIX) {
                None => {}
                Some("vf") => vf = Some(value.clone()),
                Some(name @ "device") => hardware = Some(parse(name, value)?),
                Some(name @ "precision") => precision = Some(parse(name, value)?),
                Some(name @ "memory") => memory = Some(parse(name, value)?),
                Some(name @ "threads") => threads = parse(name, value)?,
                Some(name) => {
                    return Err(Failure::invalid(format!(
                        "Microtome has no option {name:?}: it has vf, device, precision, memory and threads"
                    )));
                }
            }
        }

        let (mut device, sharing_key) = match (vf, hardware) {
            (Some(_), Some(_)) => {
                return Err(Failure::invalid("give Microtome vf or device, not both"));
            }
            (None, Some(Hardware::Cuda(ordinal))) => {
                let key = SharingKey::Gpu(ordinal, precision.unwrap_or_default());
                (DeviceOptions::cuda(ordinal).inline(true), Some(key))
            }
            (vf, _) => match vf.or_else(paths::default_vf).filter(|_| hardware.is_none()) {
                Some(vf) => {
                    let socket = paths::vf_socket(&vf);
                    let key = SharingKey::Vf(socket.canonicalize().unwrap_or(socket));
                    (DeviceOptions::vf(vf), Some(key))
                }
                None => (
                    DeviceOptions::embedded()
                        .inline(true)
                        .threads(threads.into()),
                    None,
                ),
            },
        };
        if let Some(precision) = precision {
            device = device.precision(precision);
        }
        if let Some(bytes) = memory {
            device = device.memory(bytes);
        }

        let is_set = |key: &str| entries.get(key).is_some_and(|value| value == "1");
        Ok(Self {
            device,
            // A quota is one session's.
            sharing_key: sharing_key.filter(|_| memory.is_none()),
            threads,
            may_compile: !AGAINST_COMPILING.into_iter().any(is_set),
            may_fall_back: !is_set("session.disable_cpu_ep_fallback"),
        })
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T> {
    let explain = |error| {
        Failure::invalid(format!(
            "Microtome's option {name} cannot be {value:?}: {error}"
        ))
    };
    value.parse().map_err(explain)
}
