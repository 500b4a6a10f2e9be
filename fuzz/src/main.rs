//! Fuzz targets for every parser that Microtome has of its own. `docs/fuzzing.md` describes them.
//!
//! `fuzz/run` links this with libFuzzer. As a test, it runs each target over its seeds, and over a
//! few mutations of each.
#![cfg_attr(feature = "libfuzzer", no_main)]

mod daemon;
mod libfuzzer;
mod mutate;
mod targets;
mod tenant;

// The models that the compiler's tests generate.
#[allow(dead_code, unused_imports)]
#[path = "../../crates/compiler/tests/compiler/cases/mod.rs"]
mod cases;
#[path = "../../crates/compiler/tests/compiler/staged.rs"]
mod staged;
#[allow(dead_code)]
#[path = "../../crates/compiler/tests/compiler/support.rs"]
mod support;

#[cfg(not(feature = "libfuzzer"))]
fn main() {
    const MUTATIONS: usize = 200;

    let _folder = daemon::prepare();
    // Like Rust's own harness, it takes parts of names.
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    for target in targets::ALL {
        if !filters.is_empty() && !filters.iter().any(|filter| target.name.contains(filter)) {
            continue;
        }

        let seeds = (target.seeds)();
        let accepted = seeds.iter().filter(|seed| (target.run)(seed)).count();
        println!("{}: {accepted} of {} seeds", target.name, seeds.len());
        assert!(accepted * 4 >= seeds.len() * 3, "the seeds have gone stale");

        let random = &mut fastrand::Rng::with_seed(0);
        for seed in seeds.iter().cycle().take(MUTATIONS) {
            (target.run)(&mutate::mutate(seed, random, mutate::change_a_byte));
        }
    }
}
