//! A tenant that abuses its rings, its memory and its socket.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use microtome::OpError;
use microtome_abi::admin::Command;
use microtome_abi::list::{Instruction, Mark, Operation};
use microtome_abi::registers::Register;
use microtome_abi::ring::{Cursor, Descriptor, Segment, Status};
use microtome_abi::to_usize;
use microtome_abi::vfio_user::{self as wire, Header, command};
use microtome_conformance::{models, rig};
use microtome_os::Window;
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::is_on_gpu;
use super::raw::{CONTROL, DATA, DEPTH, FILE_BYTES, RawTenant, Ring, Shared, register};
use super::stage::{Stage, VICTIM};

const RINGS: [Ring; 3] = [Ring::Admin, Ring::Ops, Ring::List];

fn affine_tenant(stage: &Stage) -> RawTenant {
    let mut tenant = RawTenant::attach(&stage.daemon, Shared::sealed);
    tenant.start(&models::affine(1.0), &[1, 4]);
    tenant
}

fn assert_answers(tenant: &mut RawTenant) {
    let data = tenant.data.memory.window();
    data.write(models::affine_input(7, 2).as_bytes());
    let cursor = tenant.publish(Ring::Ops, tenant.op(2));
    tenant.kick(Ring::Ops).unwrap();
    assert_eq!(
        tenant.await_completion(Ring::Ops, cursor).status,
        Status::SUCCESS
    );

    let mut output = [0.0_f32; 6];
    let data = tenant.data.memory.window();
    data.part(FILE_BYTES / 2, size_of_val(&output))
        .read(output.as_mut_bytes());
    assert_eq!(output[..], models::affine_output(1.0, 7, 2));
}

/// Changes one word, but for the bits in `kept`. Near misses get further than noise does.
fn spoil(random: &mut Rng, window: Window<'_>, kept: u64) {
    let offset = 8 * random.usize(..window.size() / 8);
    let [word] = window.part(offset, 8).words();
    let old = word.load(Relaxed);
    let new = match random.u8(..5) {
        0 | 1 => old ^ 1 << random.u8(..64),
        2 => old.wrapping_add_signed(random.i64(-64..64)),
        3 => [0, 1 << 31, 1 << 63, u64::MAX][random.usize(..4)],
        _ => random.u64(..),
    };
    word.store(new & !kept | old & kept, Relaxed);
}

/// A sound descriptor for a ring.
fn any_descriptor(random: &mut Rng, tenant: &RawTenant, ring: Ring) -> Descriptor {
    let op = tenant.op(random.u32(1..2000));
    let (from, to, model, plan) = (op.input, op.output, op.model, op.plan);
    let mark = Mark {
        address: DATA.0,
        value: 0,
    };
    match ring {
        Ring::Ops => op,
        Ring::Admin => tenant.request(match random.u8(..5) {
            0 => Command::Allocate(random.u64(..1 << 20)),
            1 => Command::StopModel(model),
            2 => Command::StartModel(model),
            3 => Command::Dump(()),
            _ => Command::Start(()),
        }),
        Ring::List => {
            let table = DATA.offset(FILE_BYTES / 4);
            let operands = tenant
                .data
                .memory
                .window()
                .part(FILE_BYTES / 4, 2 * Segment::BYTES);
            operands.write([from, to].as_bytes());
            let operation = match random.u8(..6) {
                0 => Operation::Copy { from, to },
                1 => Operation::Fill {
                    pattern: [random.u8(..); 16],
                    to,
                },
                2 => Operation::Timestamp(DATA),
                3 => Operation::Wait(mark),
                4 => Operation::Replay {
                    graph: model,
                    arguments: Segment::new(DATA, 2),
                },
                _ => Operation::Launch {
                    model,
                    plan,
                    rows: op.rows,
                    inputs: Segment::new(table, 1),
                    outputs: Segment::new(table.offset(Segment::BYTES), 1),
                },
            };
            let signal = random.bool().then_some(mark);
            Instruction { operation, signal }.encode()
        }
    }
}

/// Whatever the device reads of an op, it completes it once.
pub fn change_ops_in_flight(stage: &mut Stage) {
    let mut tenant = affine_tenant(stage);
    let random = &mut stage.random;
    for _ in 0..20 {
        let mut cursors = Vec::new();
        for _ in 0..random.usize(1..DEPTH) {
            let op = any_descriptor(random, &tenant, Ring::Ops);
            cursors.push(tenant.publish(Ring::Ops, op));
        }
        for step in 0..4 * cursors.len() {
            if step == cursors.len() {
                tenant.kick(Ring::Ops).unwrap();
            }
            let cursor = cursors[random.usize(..cursors.len())];
            spoil(random, tenant.descriptor(Ring::Ops, cursor), 1);
        }

        for cursor in cursors {
            tenant.await_completion(Ring::Ops, cursor);
        }
        assert!(!tenant.has_surplus_completion(Ring::Ops));
    }
    assert_answers(&mut tenant);
}

/// The worker lives, and a reset of the function makes it sound again.
pub fn fill_rings_with_garbage(stage: &mut Stage) {
    let mut tenant = affine_tenant(stage);
    let random = &mut stage.random;
    for _ in 0..600 {
        let ring = RINGS[random.usize(..RINGS.len())];
        let descriptor = any_descriptor(random, &tenant, ring);
        let cursor = tenant.publish(ring, descriptor);
        match random.u8(..4) {
            0 => spoil(random, tenant.descriptor(ring, cursor), 1),
            1 => spoil(random, tenant.message().part(0, 8), 0),
            2 => spoil(random, tenant.doorbells.window(), 0),
            _ => {}
        }
        tenant.kick(ring).unwrap();
    }

    for window in RINGS
        .map(|ring| tenant.ring(ring))
        .into_iter()
        .chain([tenant.doorbells.window()])
    {
        let mut noise = vec![0; window.size()];
        random.fill(&mut noise);
        window.write(&noise);
    }
    for _ in 0..200 {
        let ring = RINGS[random.usize(..RINGS.len())];
        spoil(random, tenant.ring(ring), 0);
        tenant.kick(ring).unwrap();
        tenant
            .write(Register::Kick, random.u32(..) >> random.u8(..32))
            .unwrap();
    }
    stage.assert_neighbour_is_served();

    tenant.assert_attached();
    tenant.start(&models::affine(1.0), &[1, 4]);
    assert_answers(&mut tenant);
}

/// A tenant with an op of minutes in flight, and that op's place.
fn busy_tenant(stage: &mut Stage, memory: fn() -> Shared) -> (RawTenant, Cursor) {
    let mut tenant = RawTenant::attach(&stage.daemon, memory);
    tenant.start(&models::slow(), &[1, 1, 1]);
    let rows = FILE_BYTES / 2 / size_of::<f32>();
    let cursor = tenant.publish(Ring::Ops, tenant.op(rows.try_into().unwrap()));
    tenant.kick(Ring::Ops).unwrap();
    stage.dawdle(10);
    (tenant, cursor)
}

/// The op fails, and nothing is written once the call has returned.
pub fn unmap_data_in_flight(stage: &mut Stage) {
    let (tenant, cursor) = busy_tenant(stage, Shared::sealed);
    tenant.unmap(DATA);
    let (marked, data) = (vec![0xee; FILE_BYTES], tenant.data.memory.window());
    data.write(&marked);

    let completion = tenant.await_completion(Ring::Ops, cursor);
    assert_eq!(completion.status, Status::BAD_ADDRESS);
    assert!(to_usize(completion.value - DATA.0) < FILE_BYTES);
    let mut found = vec![0; FILE_BYTES];
    data.read(&mut found);
    assert!(found == marked && !tenant.has_surplus_completion(Ring::Ops));
}

pub fn unmap_rings_in_flight(stage: &mut Stage) {
    let (mut tenant, _) = busy_tenant(stage, Shared::sealed);
    tenant.unmap(CONTROL);
    for ring in RINGS {
        tenant.kick(ring).unwrap();
    }
    stage.assert_neighbour_is_served();

    assert_eq!(tenant.map(CONTROL, &tenant.control), None);
    tenant.start(&models::affine(1.0), &[1, 4]);
    assert_answers(&mut tenant);
}

/// That costs the tenant its worker. A GPU's is shared, and so takes no memory that could shrink.
pub fn shrink_memory_in_flight(stage: &mut Stage) {
    if is_on_gpu() {
        let tenant = affine_tenant(stage);
        let refusal = tenant.map(DATA.offset(FILE_BYTES), &Shared::shrinkable());
        return assert_eq!(refusal, Some(Errno::PERM));
    }

    let (tenant, _) = busy_tenant(stage, Shared::shrinkable);
    let shrunk = if stage.random.bool() {
        &tenant.control
    } else {
        &tenant.data
    };
    rustix::fs::ftruncate(&shrunk.file, 0).unwrap();
    // The worker may die before it answers.
    let _ = tenant.kick(Ring::Admin);
    tenant.assert_told_of_loss();
}

/// Its ops wait for it, even across a reset.
pub fn never_dequeue(stage: &mut Stage) {
    let depth = stage.random.usize(1..500);
    let (device, [mut queue]) = rig::start(&stage.daemon.options(VICTIM), depth);
    let (_model, plan) = rig::serve(&device, models::affine(1.0));
    let mut ops = rig::affine_ops(&plan, depth + 1, 1);
    assert_eq!(queue.enqueue_burst(&mut ops).unwrap(), depth);
    stage.assert_neighbour_is_served();
    assert_eq!(queue.enqueue_burst(&mut ops).unwrap(), 0);

    stage.reset_victim();
    let returned = rig::collect(&mut queue, depth);
    assert_eq!(rig::numbers(&returned), Vec::from_iter(0..depth));
    for op in returned
        .iter()
        .filter(|op| op.result() != Err(OpError::DeviceLost))
    {
        rig::check_affine(op, 1.0);
    }
    assert_eq!(queue.dequeue_burst(&mut ops, 1).unwrap(), 0);
}

/// It asks until the socket is full both ways, so that the worker is stuck in a reply.
pub fn never_read_replies(stage: &mut Stage) {
    let tenant = affine_tenant(stage);
    let (command, magic) = (command::REGION_READ, register(Register::Magic));
    let header = Header {
        command,
        ..Header::default()
    };
    tenant.socket.set_nonblocking(true).unwrap();
    for _ in 0..3 {
        while wire::send(&tenant.socket, header, &[magic.as_bytes()], &[]).is_ok() {}
        stage.assert_neighbour_is_served();
    }

    stage.reset_victim();
    tenant.socket.set_nonblocking(false).unwrap();
    tenant.assert_told_of_loss();
}
