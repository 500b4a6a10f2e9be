//! The one worker of a GPU. Each tenancy has a thread here, and a slice of the card.

use std::io::{self, Write};
use std::sync::Arc;

use microtome_abi::to_usize;

use microtome_os::topology;

use super::lending::lend_as;
use super::screen::Launcher;
use super::served::Served;
use super::slices::Slices;
use super::{next_order, sandbox, unexpected};
use crate::Error;
use crate::control::{CardInfo, CardOrder, Channel, Order, Report};
use crate::server::exit_now;

fn card_error(error: impl ToString) -> Error {
    Error(error.to_string())
}

/// The daemon then tells every tenant of the card, the idle ones too, and starts a sound worker.
fn give_up(reason: &str) {
    let _ = writeln!(io::stderr(), "the GPU has failed: {reason}");
    exit_now()
}

pub(super) fn serve(channel: &Channel, ordinal: u32) -> Result<(), Error> {
    sandbox::return_freed_memory();
    // While this process may still start another.
    let launcher = Launcher::start().map_err(Error::cannot("start the models' screen"))?;
    #[cfg(not(feature = "internal-testing"))]
    let card = microtome_cuda::Card::open(ordinal);
    #[cfg(feature = "internal-testing")]
    let card = microtome_cuda::testing::Overrides::from_env().open(ordinal);
    let card = card.map_err(card_error)?;
    card.on_failure(give_up);
    let landlock = sandbox::confine_on_card()?;

    let info = CardInfo {
        sms: card.sm_count(),
        group_sms: card.group_sms(),
        groups: card.group_count(),
        free_bytes: card.free_memory_bytes().map_err(card_error)? as u64,
    };
    channel
        .send(&Report::Card(info), None)
        .map_err(Error::cannot("report"))?;

    let slices = Arc::new(Slices::new(card));
    while let Some((CardOrder::Serve, Some(file))) = next_order(channel)? {
        let (slices, launcher, channel) = (slices.clone(), launcher.clone(), Channel(file));
        let tenancy = move || {
            let report = serve_tenancy(&slices, &launcher, &channel, landlock)
                .unwrap_or_else(|error| Some(Report::Failed(error.to_string())));
            // With no report, the daemon takes the card to be unsound and starts this process again.
            if let Some(report) = report {
                let _ = channel.send(&report, None);
            }
        };
        microtome_os::thread::spawn("microtome-vf", tenancy)
            .map_err(Error::cannot("start a thread"))?;
    }
    Ok(())
}

/// An error means that no tenant was ever served. After one was, the slice is either clear or unsound.
fn serve_tenancy(
    slices: &Arc<Slices>,
    launcher: &Launcher,
    channel: &Channel,
    landlock: bool,
) -> Result<Option<Report>, Error> {
    let (partition, pci, counters) = match next_order(channel)? {
        Some((
            Order::Open {
                partition,
                pci,
                thread_room,
            },
            Some(counters),
        )) => (partition, pci, (counters, thread_room)),
        Some((order, _)) => return Err(unexpected(&order)),
        None => return Ok(Some(Report::Cleared)),
    };
    let share = partition
        .card
        .as_ref()
        .ok_or_else(|| card_error("the VF has no part of the card"))?;
    let precision = share.precision();

    topology::move_to(&partition.cores);
    let bytes = to_usize(partition.memory_bytes);
    let slice = slices.take(share.sms, bytes).map_err(card_error)?;

    let backend = slice.backend(precision);
    let mut served = Served::open(backend, &partition, pci, counters, None)?;
    lend_as(&slice, &partition, &served.resources.engine);
    let resources = &mut served.resources;
    resources.card = Some((slices.clone(), slice.clone()));
    resources
        .engine
        .screen_models(launcher.screen(resources.partition.clone()));

    let ended = served.serve(channel, landlock);
    served.resources.engine.retire();
    slice.abandon();
    served.close();
    let is_clear = ended.is_ok() && slices.give_back(slice).is_ok();
    Ok(is_clear.then_some(Report::Cleared))
}
