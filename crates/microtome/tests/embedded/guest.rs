//! The embedded device is a good guest in its host's process.

use std::fs;

use microtome::{DeviceOptions, ElementType, ErrorKind, Tensor};
use microtome_compiler::builder::ModelBuilder;
use microtome_conformance::models;
use microtome_conformance::rig::*;
use microtome_os::topology::{move_to, parallelism, process_cores};

use crate::{alone, both_ways};

/// One field of the kernel's status of each thread whose name starts with `name`.
fn thread_status(name: &str, field: &str) -> Vec<String> {
    let value = |status: &str, field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        line.unwrap().trim_start_matches([':', '\t']).to_owned()
    };
    fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok())
        .filter(|status| value(status, "Name").starts_with(name))
        .map(|status| value(&status, field))
        .collect()
}

fn cores_of(name: &str) -> Vec<String> {
    thread_status(name, "Cpus_allowed_list")
}

/// Whether a thread of this name has had some hundredths of a second of processor time.
fn has_computed(name: &str) -> bool {
    let has_computed = |task: fs::DirEntry| {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
        let user_ticks = read("stat").split(' ').nth(13).map(str::parse::<u32>);
        read("comm").trim_end() == name && user_ticks.is_some_and(|ticks| ticks.unwrap() > 3)
    };
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    tasks.flatten().any(has_computed)
}

/// A model whose one op is worth sharing among threads, and its input.
fn large_product() -> (Vec<u8>, [Tensor; 1]) {
    const SIZE: usize = 384;

    let weights = models::wave(SIZE * SIZE);
    let file = ModelBuilder::new(17)
        .input("x", ElementType::F32, &[1, SIZE as i64, SIZE as i64])
        .initializer("w", &[SIZE, SIZE], &weights)
        .node("MatMul", &["x", "w"], &["y"], &[])
        .output("y", ElementType::F32)
        .build();
    (file, [Tensor::new(&[1, SIZE, SIZE], &weights).unwrap()])
}

#[test]
fn its_threads_block_signals_and_the_callers_do_not() {
    alone(|| {
        let own_mask = || {
            let status = fs::read_to_string("/proc/thread-self/status").unwrap();
            status
                .lines()
                .find(|line| line.starts_with("SigBlk"))
                .unwrap()
                .to_owned()
        };
        let (before, handlers) = (own_mask(), thread_status("", "SigCgt").remove(0));
        let (device, [mut queue]) = start(&DeviceOptions::embedded(), 8);
        let (_model, plan) = serve(&device, models::affine(1.0));
        check_serves(&mut queue, &plan, 1.0);

        // An admin thread, and the engine's.
        let masks = || thread_status("microtome-", "SigBlk");
        wait_until(|| masks().len() == 1 + device.info().unwrap().threads);
        for mask in masks() {
            let blocks = |signal| u64::from_str_radix(&mask, 16).unwrap() >> (signal - 1) & 1 == 1;
            assert!(
                [libc::SIGINT, libc::SIGTERM, libc::SIGALRM]
                    .into_iter()
                    .all(blocks)
            );
            assert!(!blocks(libc::SIGSEGV));
        }
        assert_eq!(own_mask(), before);
        assert_eq!(thread_status("", "SigCgt")[0], handlers);
    });
}

#[test]
fn its_threads_choose_their_cores_and_inherit_none() {
    alone(|| {
        let (cores, whole_process) = (process_cores().unwrap(), cores_of("").remove(0));
        let (first, last) = (cores[0], cores[cores.len() - 1]);
        move_to(&[first]);

        for (options, expected) in [
            (DeviceOptions::embedded(), whole_process),
            (DeviceOptions::embedded().cores([last]), last.to_string()),
        ] {
            wait_until(|| cores_of("microtome-").is_empty());
            let (_device, [_queue]) = start(&options, 1);
            assert_eq!(cores_of("microtome-0"), [expected.as_str()]);
            assert_eq!(cores_of("microtome-admin"), [expected]);
        }
    });
}

#[test]
fn one_large_op_uses_every_core_of_its_device_and_no_other_thread() {
    alone(|| {
        let cores = process_cores().unwrap();
        let [first, second, ..] = cores[..] else {
            return eprintln!("skipped: this needs two cores");
        };
        let (file, input) = large_product();

        let inline = DeviceOptions::embedded()
            .cores([first, second])
            .inline(true);
        let unaided = session(&inline, file.clone());
        let expected = unaided.run(&input).unwrap();
        assert_eq!(cores_of("microtome-"), [""; 0]);

        // The second thread has no queue, so it gets processor time only by helping the first.
        let shared = session(&DeviceOptions::embedded().cores([first, second]), file);
        wait_until(|| {
            assert_eq!(shared.run(&input).unwrap(), expected);
            has_computed("microtome-1")
        });

        assert_eq!(cores_of("microtome-0"), [first.to_string()]);
        assert_eq!(cores_of("microtome-1"), [second.to_string()]);
        assert_eq!(
            cores_of("microtome-").len(),
            3,
            "an admin thread and two engine threads"
        );
    });
}

#[test]
fn sessions_hold_no_file_or_thread_and_share_helpers_that_sleep_and_end_with_them() {
    alone(|| {
        let threads = parallelism(&process_cores().unwrap());
        if threads < 2 {
            return eprintln!("skipped: this needs two cores");
        }
        let files = || fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, options) = (files(), DeviceOptions::embedded().for_sessions());
        let (file, input) = large_product();

        let small = session(&options, models::affine(1.0));
        let row = Tensor::new(&[1, 4], &models::affine_input(9, 1)).unwrap();
        small.run(&[row]).unwrap();
        let limited = session(&options.clone().threads(1), file.clone());
        let expected = limited.run(&input).unwrap();
        assert_eq!(cores_of("microtome-"), [""; 0]);

        let large = [(); 3].map(|()| session(&options, file.clone()));
        wait_until(|| {
            for session in &large {
                assert_eq!(session.run(&input).unwrap(), expected);
            }
            has_computed("microtome-pool")
        });
        let states = || thread_status("microtome-", "State");
        wait_until(|| states() == vec!["S (sleeping)"; threads - 1]);
        assert_eq!(files(), before);

        drop((small, large));
        wait_until(|| states().is_empty());
    });
}

#[test]
fn cores_that_the_process_cannot_use_are_refused() {
    for cores in [vec![], vec![0, 100_000]] {
        let refused = microtome::Device::open(&DeviceOptions::embedded().cores(cores));
        check_refused(refused, ErrorKind::InvalidArgument, "this process can use");
    }
}

#[test]
fn an_idle_engine_sleeps_unless_it_is_told_not_to() {
    alone(|| {
        for (never_sleep, state) in [(false, "S"), (true, "R")] {
            let (device, [mut queue]) =
                start(&DeviceOptions::embedded().never_sleep(never_sleep), 8);
            let (_model, plan) = serve(&device, models::affine(1.0));
            check_serves(&mut queue, &plan, 1.0);
            std::thread::sleep(std::time::Duration::from_millis(20));

            wait_until(|| thread_status("microtome-0", "State")[0].starts_with(state));
            check_serves(&mut queue, &plan, 1.0);
        }
    });
}

#[test]
fn a_closed_device_leaves_no_thread_file_or_mapping() {
    alone(|| {
        let held = || {
            let entries = |folder| fs::read_dir(folder).unwrap().count();
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let mappings = maps.matches("memfd:microtome").count();
            [
                entries("/proc/self/task"),
                entries("/proc/self/fd"),
                mappings,
            ]
        };
        let before = held();

        for (options, is_inline) in both_ways().into_iter().zip([false, true]) {
            for close in [true, false] {
                let (device, [mut queue, _idle]) = start(&options, 8);
                let (_model, plan) = serve(&device, models::affine(1.0));
                enqueue(&mut queue, affine_ops(&plan, 8, 1));
                let ([threads, _, mappings], [threads_before, _, mappings_before]) =
                    (held(), before);
                assert!(mappings > mappings_before && (is_inline || threads > threads_before));
                if close {
                    device.close();
                }
            }
            // The kernel lists a thread for a moment after it has been joined.
            wait_until(|| held()[0] == before[0]);
            assert_eq!(held(), before);
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn kernels_ignore_the_callers_floating_point_mode_and_leave_it_as_it_was() {
    use std::arch::asm;

    const DEFAULT: u32 = 0x1f80;
    /// Flushes subnormal numbers to zero, and rounds towards zero.
    const CARELESS: u32 = DEFAULT | 0x8040 | 0x6000;
    const EXCEPTION_FLAGS: u32 = 0x3f;

    fn swap_mode(new: u32) -> u32 {
        let mut old = 0_u32;
        // SAFETY: both words are locals, and the test does no arithmetic in the changed mode.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new)
        };
        old & !EXCEPTION_FLAGS
    }

    alone(|| {
        let tiny = |bits| Tensor::new(&[1, 2], &[f32::from_bits(bits); 2]).unwrap();
        let inputs = [Tensor::new(&[1, 3], &[0_u8; 3]).unwrap(), tiny(21)];

        for options in both_ways() {
            let file = models::bytes_and_floats();
            swap_mode(CARELESS);
            let outputs = session(&options, file).run(&inputs);
            assert_eq!(swap_mode(DEFAULT), CARELESS);
            assert_eq!(outputs.unwrap()[1], tiny(42));
        }
    });
}
