//! Compiles every kernel for each generation of cards, which needs NVRTC and no card.

mod zoo;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use microtome_cuda::kernels::{fixed_programs, generated_name, generated_program};
use microtome_cuda::schedule::Launch;
use microtome_cuda::variants::Variant;
use microtome_cuda::{Capability, Precision, libraries, lower};

fn main() -> ExitCode {
    let mut libraries = libraries().into_iter();
    let (_, nvrtc) = libraries.find(|(name, _)| *name == "NVRTC").unwrap();
    let trial = |capability: Capability| {
        let name = format!("every_kernel_compiles_cleanly_and_fits_its_launch_on_{capability}");
        let nvrtc = nvrtc.clone().map_err(|error| error.to_string());
        zoo::skipping::trial(name, nvrtc, "MICROTOME_REQUIRE_NVRTC", move |()| {
            fixed_kernels_compile_cleanly_and_fit(capability);
            generated_kernels_compile_cleanly_and_fit(capability);
        })
    };

    let trials = Capability::KNOWN.map(trial).into();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

/// The size of each kernel's parameter, as the compiler laid it out.
fn parameter_sizes(assembly: &str) -> BTreeMap<String, usize> {
    let entries = assembly.split(".entry ").skip(1);
    let parse = |entry| {
        let (name, rest) = str::split_once(entry, '(')?;
        Some((
            name.to_owned(),
            rest.split(['[', ']']).nth(1)?.parse().ok()?,
        ))
    };
    entries.map(|entry| parse(entry).unwrap()).collect()
}

fn fixed_kernels_compile_cleanly_and_fit(capability: Capability) {
    let mut sizes = BTreeMap::new();
    for (program, kernels) in fixed_programs() {
        let output = program
            .compile(capability)
            .unwrap_or_else(|error| panic!("{error}"));
        let compiled = parameter_sizes(&output.assembly);
        assert_eq!(output.log, "");
        assert!(output.binary.starts_with(b"\x7fELF"));
        assert_eq!(
            BTreeSet::from_iter(compiled.keys().map(String::as_str)),
            kernels.iter().map(|kernel| kernel.name()).collect()
        );
        sizes.extend(compiled);
    }

    let mut unseen: BTreeSet<_> = sizes.keys().map(String::as_str).collect();
    for launch in launches().filter(|launch| launch.source.is_none()) {
        let name = launch.call.kernel.name();
        assert_eq!(launch.call.arguments.size(), sizes[name], "{name}");
        unseen.remove(name);
    }
    // The lowering launches all the others, so the zoo runs them all on a card.
    assert_eq!(
        Vec::from_iter(unseen),
        [
            "census", "convert", "fill", "finish", "resident", "stamp", "transfer", "trap"
        ]
    );
}

/// What the code of a kernel's head depends on: its variant, and the call that ends its source.
fn head_of(source: &str) -> (String, String) {
    let line = |line: Option<&str>| line.unwrap().trim().to_owned();
    (
        line(source.lines().next()),
        line(source.lines().nth_back(1)),
    )
}

/// Each variant and each form of a head is compiled for every generation. Maps are alike on all of
/// them, so each generation takes a share of the other kernels.
fn generated_kernels_compile_cleanly_and_fit(capability: Capability) {
    let turn = Capability::KNOWN.iter().position(|&it| it == capability);
    let (mut seen, mut chosen) = (BTreeSet::new(), BTreeMap::new());
    let mut all_sources = BTreeSet::new();
    for launch in launches() {
        let mut variants = launch.all_variants(capability);
        variants.extend(launch.has_tail().then_some(Variant::Tail));
        for variant in variants {
            let source = launch.source_of(variant);
            let (shape, call) = head_of(&source);
            let is_its_turn = all_sources.insert(launch.source.clone())
                && Some(all_sources.len() % Capability::KNOWN.len()) == turn;
            let head = call.split(['<', '(']).next().unwrap().to_owned();
            // A product has other instructions for each type.
            let types = call
                .split(", ")
                .nth(1)
                .filter(|_| head == "multiply")
                .map(str::to_owned);
            if seen.insert((head.clone(), Some(shape))) | seen.insert((head, types)) | is_its_turn {
                chosen.insert(source, launch.parameter_bytes(variant));
            }
        }
    }

    let (sources, sizes): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
    let output = generated_program(&sources).compile(capability);
    let output = output.unwrap_or_else(|error| panic!("{error}"));
    let compiled = parameter_sizes(&output.assembly);

    assert_eq!(output.log, "");
    for (index, size) in sizes.into_iter().enumerate() {
        assert_eq!(
            compiled[&*generated_name(index)],
            size,
            "{}",
            sources[index]
        );
    }
}

fn launches() -> impl Iterator<Item = Launch> {
    zoo::ZOO.iter().flat_map(|(_, recipe)| {
        let graph = zoo::graph(recipe);
        [Precision::F32, Precision::F16]
            .map(|it| lower(&graph, it).unwrap().launches)
            .into_iter()
            .flatten()
    })
}
