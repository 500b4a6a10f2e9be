//! Compiles every kernel for each generation of cards, which needs NVRTC and no card.

mod zoo;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use microtome_cuda::kernels::{Image, compile, compile_generated, generated_name};
use microtome_cuda::schedule::Launch;
use microtome_cuda::{Capability, Precision, libraries, lower};

fn main() -> ExitCode {
    let mut libraries = libraries().into_iter();
    let (_, nvrtc) = libraries.find(|(name, _)| *name == "NVRTC").unwrap();
    let trial = |capability: Capability| {
        let name = format!("every_kernel_compiles_cleanly_and_fits_its_launch_on_{capability}");
        let nvrtc = nvrtc.clone().map_err(|error| error.to_string());
        zoo::skipping::trial(name, nvrtc, "MICROTOME_REQUIRE_NVRTC", move |()| {
            let images = compile(capability).unwrap_or_else(|error| panic!("{error}"));
            compiles_cleanly(&images);
            generated_kernels_compile_cleanly_and_fit(capability);
            parameters_agree(&images);
        })
    };

    let trials = Capability::KNOWN.map(trial).into();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

/// The size of each kernel's parameter, as the compiler laid it out.
fn parameter_sizes(assembly: &str) -> BTreeMap<&str, usize> {
    let entries = assembly.split(".entry ").skip(1);
    let parse = |entry| {
        let (name, rest) = str::split_once(entry, '(')?;
        Some((name, rest.split(['[', ']']).nth(1)?.parse().ok()?))
    };
    entries.map(|entry| parse(entry).unwrap()).collect()
}

fn compiles_cleanly(images: &[Image]) {
    for image in images {
        let listed: BTreeSet<_> = image.kernels.iter().map(|kernel| kernel.name()).collect();

        assert_eq!(image.output.log, "");
        assert!(image.output.binary.starts_with(b"\x7fELF"));
        assert_eq!(
            parameter_sizes(&image.output.assembly)
                .into_keys()
                .collect::<BTreeSet<_>>(),
            listed
        );
    }
}

fn parameters_agree(images: &[Image]) {
    let sizes: BTreeMap<_, _> = images
        .iter()
        .flat_map(|it| parameter_sizes(&it.output.assembly))
        .collect();
    let mut unseen: BTreeSet<_> = sizes.keys().copied().collect();

    for launch in launches().filter(|launch| launch.source.is_none()) {
        let name = launch.call.kernel.name();
        assert_eq!(launch.call.arguments.size(), sizes[name], "{name}");
        unseen.remove(name);
    }
    // The lowering launches all the others, so the zoo runs them all on a card.
    assert_eq!(
        Vec::from_iter(unseen),
        [
            "census", "convert", "fill", "finish", "relu_f16", "resident", "stamp", "transfer",
            "trap"
        ]
    );
}

fn generated_kernels_compile_cleanly_and_fit(capability: Capability) {
    let sized = launches().filter_map(|it| Some((it.source?, it.call.arguments.size())));
    let (sources, sizes): (Vec<_>, Vec<_>) = BTreeSet::from_iter(sized).into_iter().unzip();
    let output = compile_generated(&sources, capability).unwrap_or_else(|error| panic!("{error}"));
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
