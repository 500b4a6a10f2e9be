//! The cases. One that is left out of the list here is reported as dead code.

mod batching;
mod capturing;
mod commands;
mod layouts;
mod lengths;
mod life_cycle;
mod loading;
mod measuring;
mod op_errors;
mod planning;
mod pools;
mod programs;
mod quantizing;
mod queues;
mod replaying;
mod reporting;
mod resident;
mod sessions;
mod stages;
mod stopping;
mod waiting;

use std::time::Duration;

pub use lengths::batches_for_mixed_lengths;

/// An idle engine or tenant has usually gone to sleep after this. No case fails if it has not.
const LONG_ENOUGH_TO_SLEEP: Duration = Duration::from_millis(20);

#[doc(hidden)]
#[macro_export]
macro_rules! with_cases {
    ($callback:path) => {
        $callback! {
            life_cycle {
                info_gives_the_limits_and_the_configuration
                values_beyond_the_limits_are_refused
                calls_in_the_wrong_order_say_what_to_do_first
                starting_or_stopping_twice_changes_nothing
                models_and_plans_outlive_a_new_configuration
                a_queue_pair_dropped_with_ops_can_be_set_up_again
                the_device_stays_open_for_its_last_handle
                closing_returns_pending_ops_and_fails_every_handle
                closing_wakes_a_thread_that_waits
                a_device_opened_again_is_fresh
            }
            queues {
                ops_keep_their_order_over_many_laps_of_any_depth
                a_full_queue_takes_no_more_until_ops_are_dequeued
                empty_bursts_and_empty_queues_move_nothing
                polling_alone_gets_the_answers
                one_thread_enqueues_while_another_dequeues
                several_threads_interleave_several_models
                a_busy_queue_does_not_starve_another
                a_sleeping_engine_is_woken_by_an_op
                a_sleeping_tenant_is_woken_by_a_completion
                no_wake_up_is_lost_on_the_edge_of_sleep
            }
            batching {
                ops_that_wait_together_run_as_one_batch
                a_bad_index_fails_only_its_own_op_in_a_batch
                an_op_may_have_more_rows_than_a_batch
                a_large_op_reports_its_first_bad_row
                a_model_that_mixes_its_batch_never_mixes_ops
                a_session_gives_a_model_that_mixes_its_whole_batch
                recurrent_state_starts_fresh_in_every_op
            }
            layouts {
                packed_tensors_run_through_any_chain
                split_tensors_each_have_a_chain_of_their_own
                a_chain_may_have_as_many_segments_as_info_says
                pooled_ops_have_typed_views_at_any_row_count
                a_view_that_cannot_be_given_says_why
            }
            op_errors {
                short_buffers_say_how_many_bytes_they_need
                an_op_needs_a_sane_number_of_rows
                too_many_segments_or_chains_are_an_invalid_layout
                an_op_needs_a_model_that_is_loaded_and_started
                a_buffer_of_another_device_is_a_bad_address
                a_value_with_no_result_fails_its_op_until_it_is_mended
            }
            stopping {
                a_stop_cancels_long_work_and_the_ops_behind_it
                a_stop_reaches_work_that_another_thread_waits_for
                a_flush_gives_back_every_op_once_with_its_queue
                no_op_is_lost_while_another_thread_stops_and_starts
                stopping_a_model_fails_its_waiting_ops_and_no_others
                unloading_a_model_fails_the_ops_that_wait_for_it
            }
            loading {
                a_model_and_its_plan_describe_their_tensors
                a_bad_file_is_refused_and_leaves_nothing_behind
                a_wrong_shape_is_refused_by_the_name_of_its_input
                ops_of_several_shapes_share_a_queue
                only_a_stopped_model_unloads_and_that_frees_its_place
                new_parameters_reach_the_plans_that_exist
                files_and_parameters_of_many_pieces_arrive_whole
                a_refused_update_changes_nothing
                an_update_may_not_change_the_shape_of_an_output
                a_plan_beyond_the_quota_is_refused_and_the_rest_go_on
                memory_is_given_back_by_plans_and_then_by_models
                one_model_serves_while_others_come_and_go
            }
            pools {
                a_pool_lends_each_op_once_and_takes_it_back_as_it_was_left
                a_pool_that_is_empty_or_vast_is_refused
                user_data_of_any_type_travels_and_is_dropped_once
            }
            reporting {
                stats_count_the_ops_of_every_queue_since_a_reset
                device_xstats_count_models_memory_and_time
                each_model_counts_its_own_ops_and_their_latency
                an_unknown_xstat_lists_the_known_ones_and_resets_nothing
                the_dump_names_the_back_end_and_each_model
                the_selftest_passes_in_any_state_and_leaves_it_alone
            }
            quantizing {
                integer_inputs_and_outputs_give_the_models_own_answer
                a_plain_tensor_converts_at_any_alignment
            }
            sessions {
                any_batch_runs_even_an_empty_one
                a_batch_fixed_at_one_takes_more_rows_but_no_other_does
                scalars_go_in_and_come_out
                an_output_keeps_its_shape_wherever_the_batch_ends_up
                more_shapes_than_a_model_has_plans_all_run
                progress_rises_to_the_whole_batch
                a_bad_input_is_explained_and_the_next_call_works
            }
            lengths {
                texts_of_different_lengths_wait_together_and_keep_their_answers
                one_model_takes_any_batch_and_length_up_to_its_positions
            }
            stages {
                outputs_are_filled_up_with_zeros_and_come_with_their_shapes
                an_output_that_data_shapes_needs_a_capacity
                an_output_beyond_its_capacity_fails_only_its_own_op
                a_count_beyond_the_quota_fails_only_its_own_op_and_says_why
                a_stop_ends_a_loop_and_the_model_runs_again
                stopping_a_model_ends_its_loop
                a_loop_that_no_chosen_output_needs_does_not_run
                a_long_loop_after_short_ones_gives_its_answer
                an_abandoned_call_ends_its_loop_and_the_next_call_works
                a_list_launches_stages_and_a_graph_replays_them_on_new_data
                a_list_says_why_its_stages_failed_and_goes_on
                new_parameters_reach_the_stages_that_have_run
                unloading_gives_back_what_the_stages_took
            }
            planning {
                a_stated_shape_settles_the_axes_of_the_same_names
                samples_are_rows_unless_the_model_may_mix_them
                the_steps_of_a_time_major_lstm_are_refused_as_a_batch
            }
            resident {
                a_tensor_comes_back_as_it_went_and_counts_against_the_quota
                an_output_stays_on_the_device_for_any_of_its_models
                each_output_goes_where_it_is_wanted
                an_output_that_data_shapes_stays_with_its_real_shape
                ops_on_a_queue_pair_name_tensors
                a_tensor_that_does_not_fit_fails_only_its_own_op
                a_cache_grows_without_changing_its_past
                sequences_that_wait_together_each_grow_their_own_cache
                a_switch_chooses_its_branch_at_each_call
                outputs_beyond_the_quota_fail_and_leave_nothing
                a_tensor_is_refused_on_another_device_and_after_its_own_has_gone
            }
            commands {
                device_memory_starts_as_zeros_and_counts_against_the_quota
                copies_and_fills_take_any_size_and_alignment
                conversions_round_to_even_and_saturate
                a_launch_takes_any_rows_from_either_memory
                each_tensor_of_a_launch_has_its_own_memory
                timestamps_lie_between_readings_of_the_clock
                a_host_call_runs_between_its_neighbours_each_time
                a_failed_command_is_reported_once_and_the_rest_run
                a_command_that_makes_no_sense_says_why
            }
            waiting {
                an_unmet_wait_parks_only_its_own_list
                a_signal_wakes_lists_and_threads_that_sleep
                no_signal_is_lost_on_the_edge_of_sleep
                an_ordinary_event_stays_signalled_until_it_is_reset
                a_counter_stands_for_its_last_signal_when_a_wait_is_appended
                a_list_takes_more_commands_than_its_ring_holds
                a_stop_ends_waits_and_long_work_and_gives_their_signals
                stopping_a_model_fails_its_launch_in_progress
                a_wait_that_is_never_signalled_does_not_hold_up_closing
                dropping_a_list_frees_those_that_wait_for_its_counters
                lists_take_the_queues_that_queue_pairs_leave
                a_failure_shows_before_the_signals_that_follow_it
                several_commands_are_appended_or_refused_together
            }
            capturing {
                nothing_runs_or_fires_on_any_list_of_a_capture
                a_graph_knows_its_id_its_primary_and_whether_it_is_empty
                a_fork_that_is_not_joined_ends_the_capture_as_invalid
                the_host_cannot_wait_for_what_is_being_captured
                two_captures_cannot_be_merged
                an_internal_counter_does_not_cross_the_edge_of_a_graph
                a_pause_frees_every_list_and_keeps_its_forks_open
                a_capture_outlives_a_child_but_not_its_primary
                lists_may_wait_for_each_other_back_and_forth
                callbacks_run_in_order_when_the_graph_and_its_executables_have_gone
                a_drawing_names_each_command_and_in_full_its_arguments
            }
            replaying {
                a_pipeline_of_three_models_replays_on_new_inputs
                state_advances_once_for_each_replay_and_never_otherwise
                replays_of_one_executable_queue_up_across_lists
                a_wait_for_the_outside_holds_up_only_its_own_branch
                external_counters_are_bound_anew_for_each_replay
                nothing_that_an_executable_uses_is_freed_under_it
                a_stopped_model_fails_a_replay_and_new_parameters_reach_it
                a_replay_that_was_cut_short_can_run_again
                a_graph_beyond_the_limit_is_refused_by_its_size
                replays_that_wait_on_other_lists_end_by_themselves
                a_call_that_was_abandoned_does_not_answer_for_the_next_replay
            }
            measuring {
                every_available_group_is_collected_in_its_planned_pass
                a_conflict_names_its_resource_and_holder_and_changes_nothing
                a_query_counts_its_own_lists_launches_between_its_commands
                a_query_has_records_only_from_a_whole_span_of_an_active_group
                layers_are_seen_inside_a_graph_that_has_no_query
                values_give_the_finite_range_and_count_the_rest
                more_layers_than_a_message_holds_are_all_read_and_then_freed
                a_stream_gives_the_ops_of_queue_pairs_since_its_last_sample
            }
            programs {
                random_programs_give_the_same_memory_replayed_as_run_directly
            }
        }
    };
}

macro_rules! declare_list {
    ($($area:ident { $($case:ident)* })*) => {
        /// Every case by name, for a program that runs them without Cargo: see [`run`](crate::run).
        pub const CASES: &[(&str, crate::Case)] = &[
            $($((concat!(stringify!($area), "::", stringify!($case)), $area::$case),)*)*
        ];
    };
}

with_cases!(declare_list);
