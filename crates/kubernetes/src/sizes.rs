//! Cuts a VF to the size that its claim asks for, and gives it its own size back afterwards.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use k8s_openapi::api::resource::v1::DeviceAllocationConfiguration;
use microtome::operator::{PhysicalFunction, VfChange, VfInfo};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::DRIVER;

/// The parameters of a claim or of its class. What is absent stays as the VF has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Size {
    pub core_count: Option<usize>,
    pub sms: Option<usize>,
    pub memory: Option<ByteSize>,
    pub max_clients: Option<usize>,
}

impl Size {
    /// The size for one request. A claim's parameters come after its class's, and override them.
    pub fn of(request: &str, configuration: &[DeviceAllocationConfiguration]) -> Result<Self> {
        // An alternative is named `REQUEST/ALTERNATIVE`, and the request's parameters are its too.
        let is_named =
            |name: &String| name == request || Some(&**name) == request.split('/').next();
        let mut merged = Map::new();
        for entry in configuration {
            let requests = entry.requests.as_deref().unwrap_or_default();
            if let Some(opaque) = entry.opaque.as_ref().filter(|it| it.driver == DRIVER)
                && (requests.is_empty() || requests.iter().any(is_named))
            {
                let parameters = opaque.parameters.0.as_object();
                merged.extend(parameters.context("the parameters are not a map")?.clone());
            }
        }
        // Kubernetes's examples give every driver's parameters a type.
        merged.retain(|key, _| key != "apiVersion" && key != "kind");
        serde_json::from_value(Value::Object(merged))
            .with_context(|| format!("the parameters for {DRIVER} are wrong"))
    }

    fn change(self) -> VfChange {
        let mut change = VfChange::default();
        change = self
            .core_count
            .into_iter()
            .fold(change, VfChange::core_count);
        change = self.sms.into_iter().fold(change, VfChange::sms);
        change = self
            .max_clients
            .into_iter()
            .fold(change, VfChange::max_clients);
        (self.memory.map(|size| size.0).into_iter()).fold(change, VfChange::memory)
    }
}

/// All of a VF that a claim can change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    cores: Vec<usize>,
    sms: Option<usize>,
    memory_bytes: u64,
    max_clients: usize,
}

impl Shape {
    fn of(vf: &VfInfo) -> Self {
        Self {
            cores: vf.cores.clone(),
            sms: vf.sms,
            memory_bytes: vf.memory_bytes,
            max_clients: vf.max_clients,
        }
    }

    fn read(daemon: &mut PhysicalFunction, id: u32) -> microtome::Result<Option<Self>> {
        Ok(daemon.vfs()?.iter().find(|vf| vf.id == id).map(Self::of))
    }

    fn change(&self) -> VfChange {
        let change = VfChange::default().cores(self.cores.iter().copied());
        let change = change
            .memory(self.memory_bytes)
            .max_clients(self.max_clients);
        self.sms.into_iter().fold(change, VfChange::sms)
    }
}

/// A VF that has been cut for a claim. It is stored with the claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    vf: u32,
    before: Shape,
    after: Shape,
    core_count: Option<usize>,
}

impl Cut {
    /// Cuts the VF again, if a restart or a reload of the daemon has given it the file's size.
    pub fn renew(&self, daemon: &mut PhysicalFunction) -> microtome::Result<()> {
        let size = |it: &Shape| {
            (
                self.core_count.map(|_| it.cores.len()),
                it.sms,
                it.memory_bytes,
                it.max_clients,
            )
        };
        if Shape::read(daemon, self.vf)?.is_none_or(|now| size(&now) == size(&self.after)) {
            return Ok(());
        }
        let wanted = Size {
            core_count: self.core_count,
            sms: self.after.sms,
            memory: Some(ByteSize(self.after.memory_bytes)),
            max_clients: Some(self.after.max_clients),
        };
        daemon.change_vf(self.vf, &wanted.change()).map(drop)
    }
}

/// The shapes that VFs are yet to get back. A VF that a claim made smaller may have to wait until
/// another claim has returned what it took meanwhile.
#[derive(Default)]
pub struct Originals(BTreeMap<u32, Shape>);

impl Originals {
    /// Cuts all of a claim's VFs, or none.
    pub fn cut(
        &mut self,
        daemon: &mut PhysicalFunction,
        sizes: &[(u32, Size)],
    ) -> microtome::Result<Vec<Cut>> {
        let mut cuts = Vec::new();
        for &(vf, size) in sizes.iter().filter(|(_, size)| *size != Size::default()) {
            match self.cut_one(daemon, vf, size) {
                Ok(cut) => cuts.extend(cut),
                Err(error) => {
                    self.release(cuts);
                    return Err(error);
                }
            }
        }
        Ok(cuts)
    }

    fn cut_one(
        &mut self,
        daemon: &mut PhysicalFunction,
        vf: u32,
        size: Size,
    ) -> microtome::Result<Option<Cut>> {
        let before = Shape::read(daemon, vf)?;
        daemon.change_vf(vf, &size.change())?;
        let shapes = self.0.remove(&vf).or(before).zip(Shape::read(daemon, vf)?);
        Ok(shapes.map(|(before, after)| Cut {
            vf,
            before,
            after,
            core_count: size.core_count,
        }))
    }

    pub fn release(&mut self, cuts: Vec<Cut>) {
        self.0
            .extend(cuts.into_iter().map(|cut| (cut.vf, cut.before)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives each VF its shape back, if there is room for that now.
    pub fn restore(&mut self, daemon: &mut PhysicalFunction) {
        self.0.retain(|&vf, shape| {
            let restored = daemon.change_vf(vf, &shape.change());
            restored.is_err_and(|error| error.kind() != microtome::ErrorKind::NotFound)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn size_of_request(request: &str, entries: &[(&[&str], Value)]) -> Result<Size> {
        let entry = |(requests, parameters): &(&[&str], Value)| {
            let opaque = json!({ "driver": DRIVER, "parameters": parameters });
            serde_json::from_value(
                json!({ "source": "FromClaim", "requests": requests, "opaque": opaque }),
            )
            .unwrap()
        };
        Size::of(request, &Vec::from_iter(entries.iter().map(entry)))
    }

    #[test]
    fn later_parameters_override_earlier_ones_for_the_requests_that_they_name() {
        let entries: &[(&[&str], Value)] = &[
            (
                &[],
                json!({ "kind": "Size", "memory": "1Gi", "coreCount": 2 }),
            ),
            (&["main"], json!({ "memory": "500M" })),
            (&["main/gpu"], json!({ "sms": 16 })),
        ];
        let summary = |request| {
            let size = size_of_request(request, entries).unwrap();
            (size.core_count, size.sms, size.memory.unwrap().0)
        };

        assert_eq!(summary("other"), (Some(2), None, 1 << 30));
        assert_eq!(summary("main/cpu"), (Some(2), None, 500_000_000));
        assert_eq!(summary("main/gpu"), (Some(2), Some(16), 500_000_000));
    }

    #[test]
    fn a_wrong_parameter_is_named() {
        for (parameters, expected) in [
            (
                json!({ "cores": 2 }),
                "unknown field `cores`, expected one of `coreCount`",
            ),
            (json!({ "memory": "lots" }), "\"lots\""),
            (json!({ "sms": -8 }), "-8"),
            (json!("1Gi"), "not a map"),
        ] {
            let error = size_of_request("main", &[(&[], parameters)]).unwrap_err();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }
}
