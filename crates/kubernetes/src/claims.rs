//! Gives VFs to the claims that the scheduler has chosen them for, and takes them back.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimStatus};
use kube::{Api, Client};
use microtome::ErrorKind;
use microtome::operator::{PhysicalFunction, VfState};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tracing::{info, warn};

use crate::daemon::Daemon;
use crate::sizes::{Cut, Originals, Size};
use crate::{DRIVER, ask_api, cdi, device};

/// Under the kubelet's own limit of 45 s, so that the pod's events show our reason.
const DAEMON_LIMIT: Duration = Duration::from_secs(25);
/// How often the sizes of the VFs that claims have cut are checked.
const SIZE_INTERVAL: Duration = Duration::from_secs(1);

/// A prepared claim. It is stored, so a field that is added must be optional.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub uid: String,
    pub namespace: String,
    pub claim: String,
    /// The oldest of the pods that use it.
    pub pod: Option<String>,
    pub vfs: Vec<u32>,
    #[serde(default)]
    pub cuts: Vec<Cut>,
}

impl Holder {
    /// A claim that outlives its pods may since have been given other VFs, here or on another node.
    fn is_allocated_in(&self, status: &ResourceClaimStatus, node: &str) -> bool {
        grants(status, node).is_ok_and(|grants| grants.iter().map(|it| &it.vf).eq(&self.vfs))
    }
}

/// Every prepared claim, by its UID.
#[derive(Clone, Default)]
pub struct Holders(BTreeMap<String, Holder>);

impl Holders {
    pub fn of(&self, vf: u32) -> Option<&Holder> {
        self.0.values().find(|holder| holder.vfs.contains(&vf))
    }

    /// The scheduler's choice is not enough: it gives a VF away as soon as a pod is deleted by
    /// force, and it learns late of a tenant from outside.
    fn check_admits(&self, uid: &str, id: u32, state: VfState) -> Result<()> {
        match (self.of(id), state) {
            // By UID, since the pod that reads this may be of another namespace.
            (Some(other), _) if other.uid != uid => {
                bail!("VF {id} is still held by the claim {}", other.uid)
            }
            (None, VfState::Assigned) => bail!(
                "VF {id} has a tenant with no claim: end it, or run `microtome vf reset {id}`"
            ),
            (_, VfState::Failed) => bail!("VF {id} has failed: see the daemon's log"),
            _ => Ok(()),
        }
    }
}

/// A VF, and the request of the claim that it answers.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub request: String,
    pub pool: String,
    pub vf: u32,
    pub size: Size,
}

pub struct Claims {
    client: Client,
    node: String,
    daemon: Daemon,
    /// Held through each change, so that two claims cannot both find a VF free.
    specifications: Mutex<cdi::Folder>,
    holders: watch::Sender<Holders>,
    originals: Arc<Mutex<Originals>>,
}

impl Claims {
    /// Takes over the claims of an earlier run.
    pub fn restore(
        client: Client,
        node: String,
        daemon: Daemon,
        specifications: cdi::Folder,
    ) -> Result<Self> {
        let mut holders = Holders::default();
        for holder in specifications.holders()? {
            info!("{holder} is restored");
            holders.0.insert(holder.uid.clone(), holder);
        }

        Ok(Self {
            client,
            node,
            daemon,
            specifications: Mutex::new(specifications),
            holders: watch::Sender::new(holders),
            originals: Arc::default(),
        })
    }

    pub fn subscribe(&self) -> watch::Receiver<Holders> {
        self.holders.subscribe()
    }

    /// May be repeated, and then disturbs no tenant. The kubelet tries again after a refusal.
    pub async fn prepare(&self, namespace: &str, name: &str, uid: &str) -> Result<Vec<Grant>> {
        let status = self.allocated(namespace, name, uid).await?;
        let status = status.context("the claim has been deleted, or is not allocated")?;
        let grants = grants(&status, &self.node)?;
        let mut holder = Holder {
            uid: uid.to_owned(),
            namespace: namespace.to_owned(),
            claim: name.to_owned(),
            pod: oldest_pod(&status),
            vfs: grants.iter().map(|grant| grant.vf).collect(),
            cuts: Vec::new(),
        };

        let specifications = self.specifications.lock().await;
        let mut earlier = self.holders.borrow().0.get(uid).cloned();
        if earlier
            .take_if(|earlier| earlier.vfs != holder.vfs)
            .is_some()
        {
            self.release(&specifications, uid).await?;
        }
        self.check_available(&holder).await?;
        holder.cuts = match earlier {
            Some(earlier) => earlier.cuts,
            None => {
                let sizes = Vec::from_iter(grants.iter().map(|grant| (grant.vf, grant.size)));
                let cuts = self.resize(move |originals, daemon| originals.cut(daemon, &sizes));
                cuts.await
                    .context("cannot cut the VF to the claim's size")?
            }
        };
        self.record(&specifications, holder)?;
        Ok(grants)
    }

    async fn resize<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Originals, &mut PhysicalFunction) -> microtome::Result<T>
        + Send
        + 'static,
    ) -> Result<T> {
        let originals = self.originals.clone();
        let action = move |daemon: &mut _| action(&mut originals.blocking_lock(), daemon);
        self.daemon.call(DAEMON_LIMIT, action).await
    }

    /// Keeps each claimed VF at its claim's size, and gives the others their own sizes back.
    pub async fn keep_sizes(&self) -> Infallible {
        let mut last_complaint = None;
        loop {
            tokio::time::sleep(SIZE_INTERVAL).await;
            let _specifications = self.specifications.lock().await;
            let cuts = Vec::from_iter(
                self.holders
                    .borrow()
                    .0
                    .values()
                    .flat_map(|it| it.cuts.clone()),
            );
            if cuts.is_empty() && self.originals.try_lock().is_ok_and(|it| it.is_empty()) {
                continue;
            }

            let renew = self.resize(move |originals, daemon| {
                originals.restore(daemon);
                // All are tried, since one that shrinks may make room for another.
                Vec::from_iter(cuts.iter().map(|cut| cut.renew(daemon)))
                    .into_iter()
                    .collect()
            });
            let result: Result<()> = renew.await;
            let complaint = result.err().map(|error| format!("{error:#}"));
            if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                warn!("cannot keep a VF at its claim's size: {complaint}");
            }
            last_complaint = complaint;
        }
    }

    /// Resets the claim's VFs, and forgets it. An unknown claim is no error.
    pub async fn unprepare(&self, uid: &str) -> Result<()> {
        self.release(&*self.specifications.lock().await, uid).await
    }

    /// Notices what the kubelet does not tell: that a shared claim has passed to another pod, and
    /// that a claim is gone, as when the kubelet has lost its own records.
    pub async fn audit(&self, interval: Duration) -> Infallible {
        let mut missing = BTreeSet::new();
        loop {
            tokio::time::sleep(interval).await;
            let missing_before = std::mem::take(&mut missing);
            let uids = Vec::from_iter(self.holders.borrow().0.keys().cloned());

            for uid in uids {
                match self.review(&uid, missing_before.contains(&uid)).await {
                    Ok(true) => drop(missing.insert(uid)),
                    Ok(false) => {}
                    Err(error) => warn!("cannot check the claim {uid}: {error:#}"),
                }
            }
        }
    }

    /// Returns whether the claim is missing from the API server, and still prepared here.
    async fn review(&self, uid: &str, was_missing: bool) -> Result<bool> {
        let specifications = self.specifications.lock().await;
        let Some(holder) = self.holders.borrow().0.get(uid).cloned() else {
            return Ok(false);
        };

        let status = self.allocated(&holder.namespace, &holder.claim, uid);
        match (status.await?).filter(|status| holder.is_allocated_in(status, &self.node)) {
            Some(status) => {
                let pod = oldest_pod(&status);
                if pod.is_some() && pod != holder.pod {
                    self.record(&specifications, Holder { pod, ..holder })?;
                }
            }
            // A pod that was deleted by force outlives its claim for a moment.
            None if !was_missing => return Ok(true),
            None => {
                warn!("{holder} no longer exists, and the kubelet has not released it");
                self.release(&specifications, uid).await?;
            }
        }
        Ok(false)
    }

    /// The claim's status, if that very claim exists and has devices.
    async fn allocated(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> Result<Option<ResourceClaimStatus>> {
        let claims = Api::<ResourceClaim>::namespaced(self.client.clone(), namespace);
        Ok(ask_api(claims.get_opt(name))
            .await?
            .filter(|claim| claim.metadata.uid.as_deref() == Some(uid))
            .and_then(|claim| claim.status)
            .filter(|status| status.allocation.is_some()))
    }

    async fn check_available(&self, holder: &Holder) -> Result<()> {
        let vfs = self
            .daemon
            .call(DAEMON_LIMIT, PhysicalFunction::vfs)
            .await?;
        let holders = self.holders.borrow();

        for &id in &holder.vfs {
            let vf = vfs.iter().find(|vf| vf.id == id);
            let state = vf.with_context(|| format!("VF {id} is not enabled"))?.state;
            holders.check_admits(&holder.uid, id, state)?;
        }
        Ok(())
    }

    fn record(&self, specifications: &cdi::Folder, holder: Holder) -> Result<()> {
        specifications.write(&holder)?;
        info!("{holder} is prepared");
        self.holders
            .send_modify(|holders| drop(holders.0.insert(holder.uid.clone(), holder)));
        Ok(())
    }

    async fn release(&self, specifications: &cdi::Folder, uid: &str) -> Result<()> {
        let Some(holder) = self.holders.borrow().0.get(uid).cloned() else {
            return specifications.remove(uid);
        };

        // The record goes last, so that a crash in between has the reset done again.
        for &id in &holder.vfs {
            let reset = self.reset(id).await;
            reset.with_context(|| format!("cannot reset VF {id}"))?;
        }
        if !holder.cuts.is_empty() {
            self.originals.lock().await.release(holder.cuts.clone());
            // If the daemon is away, this is tried again with the other sizes.
            let restore = self.resize(|originals, daemon| {
                originals.restore(daemon);
                Ok(())
            });
            let _ = restore.await;
        }
        specifications.remove(uid)?;
        self.holders
            .send_modify(|holders| drop(holders.0.remove(uid)));
        info!("{holder} is released");
        Ok(())
    }

    /// A pod must be able to end even if its VF is gone or broken. Either way no worker is left,
    /// and so nothing of the tenant.
    async fn reset(&self, id: u32) -> Result<()> {
        let reset = move |daemon: &mut PhysicalFunction| daemon.reset_vf(id);
        let Err(error) = self.daemon.call(DAEMON_LIMIT, reset).await else {
            return Ok(());
        };

        match error.downcast_ref().map(microtome::Error::kind) {
            Some(ErrorKind::NotFound | ErrorKind::Internal) => {
                warn!("VF {id} has no worker to reset: {error}");
                Ok(())
            }
            _ => Err(error),
        }
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let vfs = Vec::from_iter(self.vfs.iter().map(u32::to_string)).join(", ");
        write!(
            formatter,
            "claim {}/{} (VF {vfs})",
            self.namespace, self.claim
        )
    }
}

fn oldest_pod(status: &ResourceClaimStatus) -> Option<String> {
    let mut consumers = status.reserved_for.iter().flatten();
    let pod = consumers.find(|consumer| consumer.resource == "pods")?;
    Some(pod.name.clone())
}

/// Our part of an allocation, which may also have devices of other drivers.
fn grants(status: &ResourceClaimStatus, node: &str) -> Result<Vec<Grant>> {
    let Some(devices) = status
        .allocation
        .as_ref()
        .and_then(|it| it.devices.as_ref())
    else {
        return Ok(Vec::new());
    };

    let results = devices.results.iter().flatten();
    let mut grants = Vec::new();
    for result in results.filter(|result| result.driver == DRIVER) {
        let (name, pool) = (&result.device, &result.pool);
        ensure!(pool == node, "{name} is on node {pool}, and this is {node}");
        ensure!(
            result.admin_access != Some(true),
            "a VF has one tenant, so it offers no `adminAccess`: read the daemon's metrics instead"
        );

        grants.push(Grant {
            request: result.request.clone(),
            pool: pool.clone(),
            vf: device::id(name).with_context(|| format!("{name:?} is not the name of a VF"))?,
            size: Size::of(
                &result.request,
                devices.config.as_deref().unwrap_or_default(),
            )?,
        });
    }
    Ok(grants)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn grants_of(devices: Value) -> Result<Vec<Grant>> {
        let status = json!({ "allocation": { "devices": devices } });
        grants(&serde_json::from_value(status).unwrap(), "here")
    }

    fn result(driver: &str, pool: &str, device: &str) -> Value {
        json!({ "request": "main", "driver": driver, "pool": pool, "device": device })
    }

    fn holder_of_the_first_vf() -> Holder {
        Holder {
            uid: "old".to_owned(),
            namespace: "shop".to_owned(),
            claim: "ranking".to_owned(),
            pod: None,
            vfs: vec![1],
            cuts: Vec::new(),
        }
    }

    #[test]
    fn a_claim_that_has_moved_no_longer_holds_its_vf() {
        for (pool, device, is_held) in [
            ("here", "vf1", true),
            ("here", "vf2", false),
            ("there", "vf1", false),
        ] {
            let devices = json!({ "results": [result(DRIVER, pool, device)] });
            let status = serde_json::from_value(json!({ "allocation": { "devices": devices } }));
            let holder = holder_of_the_first_vf();
            assert_eq!(holder.is_allocated_in(&status.unwrap(), "here"), is_held);
        }
    }

    #[test]
    fn a_vf_goes_to_one_claim_at_a_time() {
        let holder = holder_of_the_first_vf();
        let holders = Holders([(holder.uid.clone(), holder)].into());

        holders.check_admits("old", 1, VfState::Assigned).unwrap();
        holders.check_admits("new", 2, VfState::Resetting).unwrap();
        for (id, state, expected) in [
            (1, VfState::Free, "still held by the claim old"),
            (2, VfState::Assigned, "a tenant with no claim"),
            (2, VfState::Failed, "has failed"),
        ] {
            let message = holders
                .check_admits("new", id, state)
                .unwrap_err()
                .to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn devices_and_parameters_of_other_drivers_are_left_to_them() {
        let granted = grants_of(json!({
            "results": [result("nic.example", "rack", "eth0"), result(DRIVER, "here", "vf3")],
            "config": [{ "source": "FromClaim", "opaque": { "driver": "nic.example", "parameters": {} } }],
        }));

        let expected = Grant {
            request: "main".to_owned(),
            pool: "here".to_owned(),
            vf: 3,
            size: Size::default(),
        };
        assert_eq!(granted.unwrap(), [expected]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        let mut admin = result(DRIVER, "here", "vf1");
        admin["adminAccess"] = true.into();
        let opaque = json!({ "driver": DRIVER, "parameters": { "speed": 11 } });

        for (devices, expected) in [
            (json!({ "results": [admin] }), "no `adminAccess`"),
            (
                json!({ "results": [result(DRIVER, "there", "vf1")] }),
                "on node there",
            ),
            (
                json!({ "results": [result(DRIVER, "here", "pf")] }),
                "not the name of a VF",
            ),
            (
                json!({ "results": [result(DRIVER, "here", "vf1")], "config": [{ "source": "FromClaim", "opaque": opaque }] }),
                "parameters for vf.microtome are wrong",
            ),
        ] {
            let message = grants_of(devices).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
