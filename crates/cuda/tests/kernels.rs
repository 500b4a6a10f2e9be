//! Compiles every kernel, which needs NVRTC and no card.

mod zoo;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;

use microtome_cuda::kernels::{Image, compile};
use microtome_cuda::{Error, Precision, lower};

fn main() -> ExitCode {
    let images = match compile(90) {
        Err(error @ Error::Library { .. }) => Err(error.to_string()),
        compiled => Ok(Arc::new(compiled.unwrap_or_else(|error| panic!("{error}")))),
    };
    let trial = |name: &str, test: fn(&[Image])| {
        zoo::skipping::trial(
            name,
            images.clone(),
            "MICROTOME_REQUIRE_NVRTC",
            move |images| test(&images),
        )
    };

    let trials = vec![
        trial("every_kernel_compiles_without_a_warning", compiles_cleanly),
        trial(
            "the_lowering_fills_each_kernels_whole_parameter",
            parameters_agree,
        ),
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

/// The size of each kernel's parameter, as the compiler laid it out.
fn parameter_sizes(image: &Image) -> BTreeMap<&str, usize> {
    let entries = image.output.assembly.split(".entry ").skip(1);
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
            parameter_sizes(image).into_keys().collect::<BTreeSet<_>>(),
            listed
        );
    }
}

fn parameters_agree(images: &[Image]) {
    let sizes: BTreeMap<_, _> = images.iter().flat_map(parameter_sizes).collect();
    let mut unseen: BTreeSet<_> = sizes.keys().copied().collect();

    for (_, recipe) in zoo::ZOO {
        for precision in [Precision::F32, Precision::F16] {
            for launch in lower(&zoo::graph(recipe), precision).unwrap().launches {
                let name = launch.call.kernel.name();
                assert_eq!(launch.call.arguments.size(), sizes[name], "{name}");
                unseen.remove(name);
            }
        }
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
