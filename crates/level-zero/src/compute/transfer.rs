//! Commands that copy.

use std::ffi::c_void;
use std::sync::Arc;

use microtome::{Command, Memory};

use super::context::Context;
use super::event::Event;
use super::foreign::HostBytes;
use super::list::{List, Waits};
use super::memory::Place;
use crate::boundary::{Chain, Failure, Handle, Result, serve};
use crate::sys::*;

serve! {
    zeCommandListAppendMemoryCopy => copy,
    zeCommandListAppendMemoryCopyWithParameters =>
        |list, to, from, size, _: Chain, signal, count, waits| {
            copy(list, to, from, size, signal, count, waits)
        },
    zeCommandListAppendMemoryCopyFromContext => copy_from_context,
    zeCommandListAppendMemoryCopyRegion => copy_region,
}

impl Place {
    fn host_bytes(&self) -> Option<HostBytes> {
        match self {
            Self::Allocated(memory) => HostBytes::of(memory),
            Self::Foreign(foreign) => Some((*foreign).into()),
        }
    }
}

/// The commands that copy `width` bytes for each pair of a source's and a target's offset.
pub fn copy_runs(
    device: &microtome::Device,
    (from, to): (&Place, &Place),
    runs: &[(usize, usize)],
    width: usize,
) -> Result<Vec<Command>> {
    let on_device = |from: &Memory, to: &Memory, runs: &[(usize, usize)]| {
        let copy = |&(source, target): &(usize, usize)| {
            let (from, to) = (
                from.slice(source..source + width)?,
                to.slice(target..target + width)?,
            );
            Ok(Command::copy(&from, &to)?)
        };
        runs.iter().map(copy).collect::<Result<Vec<_>>>()
    };

    if let (Place::Allocated(from), Place::Allocated(to)) = (from, to) {
        return on_device(from, to, runs);
    }
    if let (Some(from), Some(to)) = (from.host_bytes(), to.host_bytes()) {
        return Ok(vec![from.copy_to(to, runs.to_vec(), width)]);
    }

    // Between the client's own memory and the device's, the runs lie side by side on the way.
    let (staging, staged) = HostBytes::allocate(device, runs.len() * width)?;
    let split = |(run, packed): (&(usize, usize), usize)| ((run.0, packed), (packed, run.1));
    let (gather, scatter): (Vec<_>, Vec<_>) =
        runs.iter().zip((0..).step_by(width)).map(split).unzip();
    let first = match from {
        Place::Allocated(from) => on_device(from, &staging, &gather)?,
        Place::Foreign(from) => vec![HostBytes::from(*from).copy_to(staged.clone(), gather, width)],
    };
    let second = match to {
        Place::Allocated(to) => on_device(&staging, to, &scatter)?,
        Place::Foreign(to) => vec![staged.copy_to((*to).into(), scatter, width)],
    };
    Ok([first, second].concat())
}

fn overlapping() -> Failure {
    Failure::new(
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
        "the source and the target overlap",
    )
}

fn copy(
    list: Handle<List>,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    let commands = copy_range((&list.context, from), (&list.context, to), size)?;
    list.append(commands, signal, count, waits)
}

/// The client names only the source's context. The target may belong to any context too, as it
/// does in the conformance tests.
#[expect(clippy::too_many_arguments, reason = "Level Zero's signature")]
fn copy_from_context(
    list: Handle<List>,
    to: *mut c_void,
    source_context: Handle<Context>,
    from: *const c_void,
    size: usize,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    // A device that is opened again after its loss gives out the same addresses as the old one.
    let owner = Handle::<Context>::find(|context| {
        Arc::ptr_eq(&context.device, &list.context.device)
            && context.allocations.contains(to.addr())
    });
    let target_context = owner.as_ref().unwrap_or(&list.context);
    let commands = copy_range((&source_context, from), (target_context, to), size)?;
    list.append(commands, signal, count, waits)
}

/// The commands that copy `size` bytes. Each pointer is looked up in the context beside it.
fn copy_range(
    (source_context, from): (&Context, *const c_void),
    (target_context, to): (&Context, *mut c_void),
    size: usize,
) -> Result<Vec<Command>> {
    if size == 0 {
        return Ok(Vec::new());
    }
    let source = source_context
        .allocations
        .place(from.expose_provenance(), size)?;
    let target = target_context
        .allocations
        .place(to.expose_provenance(), size)?;
    if from.addr().abs_diff(to.addr()) < size {
        return Err(overlapping());
    }
    copy_runs(&target_context.device, (&source, &target), &[(0, 0)], size)
}

/// One side of a copy of a rectangle or a box.
struct Region {
    /// The address of its first byte.
    start: usize,
    place: Place,
    /// Where each row starts, in rising order.
    rows: Vec<usize>,
}

impl Region {
    fn new(
        context: &Context,
        base: usize,
        region: &ze_copy_region_t,
        (pitch, slice_pitch): (u32, u32),
    ) -> Result<Self> {
        // A depth of zero says that there are two dimensions.
        let (first_slice, depth) = match region.depth {
            0 => (0, 1),
            depth => (region.originZ, depth),
        };
        let offset = |y: u32, z: u32| {
            (y as usize * pitch as usize).saturating_add(z as usize * slice_pitch as usize)
        };
        let slice_bytes = offset(region.height - 1, 0) + region.width as usize;
        if region.height > 1 && pitch < region.width
            || depth > 1 && (slice_pitch as usize) < slice_bytes
        {
            let message = "a pitch is smaller than the row or the slice that it steps over";
            return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
        }

        let origin = offset(region.originY, first_slice).saturating_add(region.originX as usize);
        let start = base.saturating_add(origin) * usize::from(base != 0);
        let bytes = offset(0, depth - 1).saturating_add(slice_bytes);
        Ok(Self {
            start,
            place: context.allocations.place(start, bytes)?,
            rows: (0..depth)
                .flat_map(|z| (0..region.height).map(move |y| offset(y, z)))
                .collect(),
        })
    }

    fn overlaps(&self, other: &Self, width: usize) -> bool {
        self.rows.iter().map(|row| self.start + row).any(|start| {
            let next = other
                .rows
                .partition_point(|row| other.start + row + width <= start);
            other
                .rows
                .get(next)
                .is_some_and(|row| other.start + row < start + width)
        })
    }
}

#[expect(clippy::too_many_arguments, reason = "Level Zero's signature")]
fn copy_region(
    list: Handle<List>,
    to: *mut c_void,
    to_region: &ze_copy_region_t,
    to_pitch: u32,
    to_slice_pitch: u32,
    from: *const c_void,
    from_region: &ze_copy_region_t,
    from_pitch: u32,
    from_slice_pitch: u32,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    let extent = |region: &ze_copy_region_t| [region.width, region.height, region.depth.max(1)];
    let (wanted, given) = (extent(to_region), extent(from_region));
    if wanted != given {
        let message = format!("the source region is {given:?}, and the target {wanted:?}");
        return Err(Failure::invalid(message));
    }
    if wanted.contains(&0) {
        return list.append(Vec::new(), signal, count, waits);
    }

    let (context, width) = (&list.context, to_region.width as usize);
    let source = Region::new(
        context,
        from.expose_provenance(),
        from_region,
        (from_pitch, from_slice_pitch),
    )?;
    let target = Region::new(
        context,
        to.expose_provenance(),
        to_region,
        (to_pitch, to_slice_pitch),
    )?;
    if source.overlaps(&target, width) {
        return Err(overlapping());
    }

    let runs: Vec<_> = source.rows.into_iter().zip(target.rows).collect();
    let commands = copy_runs(
        &context.device,
        (&source.place, &target.place),
        &runs,
        width,
    )?;
    list.append(commands, signal, count, waits)
}
