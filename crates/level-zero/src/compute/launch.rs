//! Commands that run a kernel.

use std::ffi::c_void;

use microtome::{Command, RowTensor};

use super::event::Event;
use super::kernel::{Kernel, check_group_size, read_argument};
use super::list::{List, Waits};
use super::memory::Place;
use crate::boundary::{Array, Chain, Failure, Handle, Result, serve};
use crate::lock;
use crate::sys::*;

serve! {
    zeCommandListAppendLaunchKernel => launch,
    zeCommandListAppendLaunchKernelWithParameters =>
        |list, kernel, groups: &_, _: Chain, signal, count, waits| {
            launch(list, kernel, groups, signal, count, waits)
        },
    zeCommandListAppendLaunchKernelWithArguments => launch_with_arguments,
}

fn launch(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: &ze_group_count_t,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    let arguments = lock(&kernel.arguments).clone();
    let commands = commands(&list, &kernel, groups, &arguments)?;
    list.append(commands, signal, count, waits)
}

#[expect(clippy::too_many_arguments, reason = "Level Zero's signature")]
fn launch_with_arguments(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: ze_group_count_t,
    size: ze_group_size_t,
    values: Array<*mut c_void>,
    _: Chain,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    check_group_size([size.groupSizeX, size.groupSizeY, size.groupSizeZ])?;
    let values = values.elements(lock(&kernel.arguments).len())?;
    let arguments: Result<Vec<_>> = values.iter().map(|&value| read_argument(value)).collect();

    let commands = commands(&list, &kernel, &groups, &arguments?)?;
    list.append(commands, signal, count, waits)
}

/// The launch, between the copies that arguments in the client's own memory need.
fn commands(
    list: &List,
    kernel: &Kernel,
    groups: &ze_group_count_t,
    arguments: &[usize],
) -> Result<Vec<Command>> {
    list.group.require_compute("a launch")?;
    let context = &list.context;
    let batch = match [groups.groupCountX, groups.groupCountY, groups.groupCountZ] {
        [0, 1, 1] => return Ok(Vec::new()),
        [batch, 1, 1] => batch as usize,
        counts => {
            let message = format!("the group count is [batch, 1, 1], and not {counts:?}");
            return Err(Failure::new(
                ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
                message,
            ));
        }
    };
    let (plan, rows) = kernel.module.batches.plan(batch)?;

    let (mut before, mut after, mut operands) = (Vec::new(), Vec::new(), Vec::new());
    let tensors = plan.inputs().iter().chain(plan.outputs());
    for (index, (RowTensor { name, bytes, .. }, &address)) in tensors.zip(arguments).enumerate() {
        let place = match address {
            0 => Err(Failure::invalid("it is not set")),
            _ => context
                .allocations
                .place(address, bytes.saturating_mul(rows)),
        };
        let place = place.map_err(|Failure { code, message }| {
            Failure::new(code, format!("argument {index}, {name:?}: {message}"))
        })?;

        operands.push(match place {
            Place::Allocated(memory) => memory,
            Place::Foreign(foreign) if index < plan.inputs().len() => {
                let (memory, copy) = foreign.stage_in(&context.device)?;
                before.push(copy);
                memory
            }
            Place::Foreign(foreign) => {
                let (memory, copy) = foreign.stage_out(&context.device)?;
                after.push(copy);
                memory
            }
        });
    }

    let (inputs, outputs) = operands.split_at(plan.inputs().len());
    let launch = Command::launch(&plan, rows, inputs, outputs)?;
    let launch = launch.named(&kernel.module.kernel_name.to_string_lossy());
    Ok([before, vec![launch], after].concat())
}
