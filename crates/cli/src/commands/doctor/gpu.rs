//! NVIDIA's libraries, and each card as `nvidia-smi` sees it. No card is opened or changed.

use anyhow::{Context, Result};
use microtome_cuda::{Capability, Error};

use super::{Finding, tool};

const CARD_FIELDS: &str = "--query-gpu=index,uuid,driver_version,compute_cap,mig.mode.current,\
                           compute_mode,memory.used,memory.total,name";
const PROCESS_FIELDS: &str = "--query-compute-apps=gpu_uuid,pid,process_name";

/// The only generation on whose own cards the tests have run.
const TESTED_CAPABILITY: Capability = Capability(90);
const MIN_DRIVER: u32 = 555;
/// An idle card reports a few MiB as used, and a process's context takes some hundreds.
const IDLE_MIB: u64 = 100;

pub fn examine() -> Vec<Finding> {
    let mut findings = cards().unwrap_or_else(|error| {
        let finding = Finding::absent("cards", format!("{error:#}"));
        vec![finding.remedy(format!("a GPU needs NVIDIA's driver {MIN_DRIVER} or later"))]
    });

    for (name, loaded) in microtome_cuda::libraries() {
        findings.push(match loaded {
            Ok(()) => Finding::offered(name, "loads"),
            Err(Error::Library { cause, remedy, .. }) => {
                Finding::absent(name, cause).remedy(remedy)
            }
            Err(error) => Finding::absent(name, error),
        });
    }
    findings
}

/// The rows of a query. Only the last field, a name, may hold a comma.
fn query<const FIELDS: usize>(fields: &str) -> Result<Vec<[String; FIELDS]>> {
    let printed = tool::ask("nvidia-smi", &[fields, "--format=csv,noheader,nounits"])
        .context("nvidia-smi is not installed")??;
    let row = |line: &str| {
        let fields: Vec<_> = line.splitn(FIELDS, ", ").map(str::to_owned).collect();
        fields.try_into().ok()
    };
    Ok(printed.lines().filter_map(row).collect())
}

fn cards() -> Result<Vec<Finding>> {
    let (cards, processes) = (query(CARD_FIELDS)?, query(PROCESS_FIELDS)?);
    anyhow::ensure!(!cards.is_empty(), "nvidia-smi lists none");
    Ok(cards
        .iter()
        .flat_map(|card| examine_card(card, &processes))
        .collect())
}

fn examine_card(card: &[String; 9], processes: &[[String; 3]]) -> Vec<Finding> {
    let [
        index,
        uuid,
        driver,
        capability,
        mig,
        mode,
        used,
        total,
        name,
    ] = card;
    let subject = format!("GPU {index}");
    let absent = |text: &str| Finding::absent(&subject, text);
    let generation = capability.replace('.', "").parse().ok().map(Capability);

    let about = format!("{name}, {total} MiB, compute capability {capability}, driver {driver}");
    if generation.is_some_and(|it| it < Capability::MIN) {
        return vec![absent(&about).remedy(format!(
            "Microtome needs capability {} or later",
            Capability::MIN
        ))];
    }
    if tool::major(driver).is_some_and(|major| major < MIN_DRIVER) {
        return vec![absent(&about).remedy(format!("install driver {MIN_DRIVER} or later"))];
    }
    let caveat = match generation == Some(TESTED_CAPABILITY) {
        true => String::new(),
        false => format!("; supported, but only cards of {TESTED_CAPABILITY} have been tested"),
    };
    let mut findings = vec![Finding::offered(&subject, about + &caveat)];

    if mig == "Enabled" {
        let remedy = format!("to cut up the whole card: sudo nvidia-smi -i {index} -mig 0");
        findings.push(
            Finding::limited(
                &subject,
                "MIG holds it, so a process sees one instance at most",
            )
            .remedy(remedy),
        );
    }
    if mode == "Prohibited" {
        let remedy = format!("sudo nvidia-smi -i {index} -c DEFAULT");
        findings.push(absent("its compute mode admits no process").remedy(remedy));
    }

    let own = processes.iter().filter(|[card, ..]| card == uuid);
    let holders: Vec<_> = own
        .map(|[_, pid, name]| match name.starts_with('[') {
            // Such as `[No data]`, for a process whose name the driver cannot read.
            true => format!("process {pid}"),
            false => format!("{name} (process {pid})"),
        })
        .collect();
    let holders = match holders.is_empty() {
        false => holders.join(", "),
        // A container is not shown the processes outside it. MIG's instances take memory too.
        true if mig != "Enabled" && used.parse().is_ok_and(|used: u64| used > IDLE_MIB) => {
            "a process that cannot be seen from here".to_owned()
        }
        true => {
            findings.push(Finding::offered(&subject, "no process holds it"));
            return findings;
        }
    };

    let held = format!("held by {holders}, with {used} MiB in use");
    findings.push(match &mode[..] {
        "Exclusive_Process" => absent(&held).remedy("its compute mode admits one process: end that one, or use its VFs if it is Microtome"),
        _ => Finding::limited(&subject, held).remedy("processes take turns on a card, which slows each: end the others, or make them tenants of `microtome serve`"),
    });
    findings
}
