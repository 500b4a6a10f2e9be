//! The tests that need GPU 0. Without it they are reported as skipped.

mod bench;
mod case;
mod dma;
mod failures;
mod generated;
mod lanes;
mod lending;
mod non_finite;
mod probes;
mod recorded;
mod recordings;
mod slices;
#[path = "../zoo/mod.rs"]
mod zoo;

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use microtome::DeviceOptions;
use microtome_cuda::testing::Overrides;
use microtome_cuda::{Card, Precision, Slice};

const ARENA_BYTES: usize = 4 << 30;
const SMALL_ARENA: usize = 64 << 20;
const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::Tf32, Precision::F16];

#[derive(Clone)]
struct Gpu {
    card: Arc<Card>,
    /// Two groups, which leaves the others to the tests that cut slices.
    slice: Arc<Slice>,
}

fn open() -> Result<Gpu, microtome_cuda::Error> {
    let card = Overrides::from_env().open(0)?;
    let slice = card.slice(2 * card.group_sms(), ARENA_BYTES)?;
    if std::env::var_os("MICROTOME_GPU_OUR_KERNELS").is_some() {
        slice.disable_libraries();
    }
    Ok(Gpu { card, slice })
}

struct Suite {
    gpu: Result<Gpu, String>,
    trials: Vec<Trial>,
}

impl Suite {
    fn add(&mut self, name: impl Into<String>, test: impl FnOnce(&Gpu) + Send + 'static) {
        let run = move |gpu: Gpu| {
            microtome_conformance::watchdog(move || {
                test(&gpu);
                assert_eq!(gpu.card.fault(), None);
            });
        };
        let trial = zoo::skipping::trial(name, self.gpu.clone(), "MICROTOME_REQUIRE_GPU", run);
        self.trials.push(trial);
    }
}

fn main() -> ExitCode {
    let mut suite = Suite {
        gpu: open().map_err(|error| error.to_string()),
        trials: Vec::new(),
    };
    macro_rules! add {
        ($($module:ident::$test:ident),* $(,)?) => {
            $(suite.add(concat!(stringify!($module), "::", stringify!($test)), $module::$test);)*
        };
    }

    for &(name, recipe) in zoo::ZOO {
        for precision in PRECISIONS {
            let test = move |gpu: &Gpu| lanes::agrees_with_the_evaluator(gpu, recipe, precision);
            suite.add(format!("zoo::{name}::{precision}"), test);
        }
    }
    for name in generated::MODELS {
        suite.add(format!("variants::{name}"), move |gpu| {
            generated::every_variant_agrees_with_the_evaluator(gpu, name);
        });
    }
    for name in non_finite::MODELS {
        for precision in PRECISIONS {
            suite.add(format!("non_finite::{name}::{precision}"), move |gpu| {
                non_finite::one_nan_spreads_as_in_the_evaluator_and_only_in_its_row(
                    gpu, name, precision,
                );
            });
        }
    }
    add! {
        generated::a_second_load_takes_everything_from_the_cache_and_gives_the_same_bits,
        non_finite::a_max_pool_keeps_nan_and_infinity,
        non_finite::guarded_attention_hides_a_nan_query_but_no_nan_value,
        lanes::bad_data_fails_its_own_row_alone,
        lanes::a_query_with_every_key_masked_is_treated_as_the_model_says,
        lanes::the_resident_kernel_loses_no_batch_as_it_comes_and_goes,
        lanes::a_model_that_fits_once_serves_every_queue_pair,
        lanes::what_would_harm_the_card_or_the_answer_is_refused,
        lanes::the_longest_serial_work_that_is_admitted_meets_the_deadline,
        dma::large_ops_are_right_however_their_memory_lies,
        lending::an_elastic_slice_borrows_from_no_fixed_one_and_gives_the_same_answers,
        probes::every_layer_is_timed_and_they_follow_each_other,
        probes::the_last_layers_values_are_the_models_output,
        probes::values_are_not_read_once_the_batch_is_cancelled,
        recordings::random_steps_at_any_alignment_give_what_the_host_computes,
        recordings::models_side_by_side_are_right_and_a_fault_lasts_one_run,
        recordings::a_graph_that_might_miss_the_deadline_is_refused,
        slices::graphs_stay_on_the_sms_of_their_slice,
        slices::every_slice_of_a_full_card_answers_at_once,
        slices::threads_of_one_slice_load_and_run_side_by_side,
        slices::a_cleared_slice_keeps_nothing_of_its_tenant,
        slices::staging_beyond_the_share_that_is_kept_ends_with_its_lane,
        slices::nothing_is_prepared_in_an_abandoned_slice,
        slices::the_library_opens_the_whole_card,
        failures::a_missed_deadline_fails_every_slice_of_the_card,
        failures::a_tenant_is_told_that_the_card_has_failed,
    }
    let name = "dma::large_ops_are_right_on_huge_pages";
    match dma::huge_pages() {
        Ok(pages) => suite.add(name, move |gpu| {
            dma::large_ops_are_right_on_huge_pages(gpu, &pages)
        }),
        Err(reason) => {
            let required = "MICROTOME_REQUIRE_HUGE_PAGES";
            (suite.trials).push(zoo::skipping::trial(name, Err(reason), required, |()| {}));
        }
    }
    for &(name, case) in microtome_conformance::CASES {
        suite.add(format!("conformance::{name}"), move |gpu| {
            let backend = gpu.slice.backend(Precision::F32);
            case(
                &DeviceOptions::embedded()
                    .memory(256 << 20)
                    .internal_backend(backend),
            );
        });
    }
    if let Ok(vf) = std::env::var("MICROTOME_GPU_VF") {
        for &(name, _) in microtome_conformance::CASES {
            let options = DeviceOptions::vf(&vf);
            let test = move |_: &Gpu| microtome_conformance::run(name, &options);
            suite.add(format!("served::{name}"), test);
        }
    }
    for folder in recorded::cases() {
        let name = format!("recorded::{}", folder.file_name().unwrap().display());
        suite.add(name, move |gpu| recorded::check(gpu, &folder));
    }
    // Last, because the driver cuts no slice in a process that has held the counters.
    add!(probes::counters_tell_a_product_from_a_function_and_only_on_a_whole_card);
    if std::env::var_os("MICROTOME_GPU_FAULT").is_some() {
        suite.trials.clear();
    }
    // Without a card it is listed too, so that it is reported as skipped.
    if suite.trials.is_empty() || suite.gpu.is_err() {
        add!(failures::a_cuda_fault_fails_every_embedded_device_and_spares_their_process);
    }

    // The tests share one card's groups of SMs.
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_args()
    };
    libtest_mimic::run(&arguments, suite.trials).exit_code()
}
