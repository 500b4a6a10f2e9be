//! A VF as the scheduler sees it.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1::{Device, DeviceAttribute, DeviceCapacity};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use microtome::operator::VfInfo;

/// The device's name, which is also that of the VF's folder.
pub fn name(id: u32) -> String {
    format!("vf{id}")
}

/// The inverse of [`name`].
pub fn id(device: &str) -> Option<u32> {
    let id = device.strip_prefix("vf")?.parse().ok()?;
    (name(id) == device).then_some(id)
}

/// Every VF has every entry, even `sms` on a CPU, because a selector that names an absent one
/// is an error which stops the pod's scheduling.
pub fn describe(vf: &VfInfo) -> Device {
    let kind = if vf.sms.is_some() { "gpu" } else { "cpu" };
    let attributes = [
        ("kind", text(kind)),
        ("device", text(&vf.device)),
        ("name", text(vf.name.as_deref().unwrap_or_default())),
        (
            "elastic",
            DeviceAttribute {
                bool: Some(vf.elastic),
                ..DeviceAttribute::default()
            },
        ),
        ("id", number(vf.id.into())),
        (
            "maxClients",
            number(vf.max_clients.try_into().unwrap_or(i64::MAX)),
        ),
        ("numaNode", number(vf.numa_node.map_or(-1, i64::from))),
    ];
    let capacity = [
        ("cores", amount(vf.cores.len().to_string())),
        ("sms", amount(vf.sms.unwrap_or(0).to_string())),
        ("memory", amount(bytes(vf.memory_bytes))),
    ];

    Device {
        name: name(vf.id),
        attributes: Some(by_name(attributes)),
        capacity: Some(by_name(capacity)),
        ..Device::default()
    }
}

fn by_name<T>(entries: impl IntoIterator<Item = (&'static str, T)>) -> BTreeMap<String, T> {
    let owned = |(name, value): (&str, T)| (name.to_owned(), value);
    entries.into_iter().map(owned).collect()
}

fn text(value: &str) -> DeviceAttribute {
    DeviceAttribute {
        string: Some(value.to_owned()),
        ..DeviceAttribute::default()
    }
}

fn number(value: i64) -> DeviceAttribute {
    DeviceAttribute {
        int: Some(value),
        ..DeviceAttribute::default()
    }
}

fn amount(value: String) -> DeviceCapacity {
    DeviceCapacity {
        value: Quantity(value),
        request_policy: None,
    }
}

/// Given a binary unit, the API server picks the largest one that is exact.
fn bytes(count: u64) -> String {
    match count % 1024 {
        0 => format!("{}Ki", count / 1024),
        _ => count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_spelling_names_a_vf() {
        assert_eq!(id("vf255"), Some(255));
        for other in ["vf", "vf01", "vf+1", "vf1/..", "gpu1", "1"] {
            assert_eq!(id(other), None, "{other}");
        }
    }

    #[test]
    fn a_quota_is_never_rounded() {
        assert_eq!(bytes(512 << 20), "524288Ki");
        assert_eq!(bytes(1_000_000_000), "1000000000");
    }
}
