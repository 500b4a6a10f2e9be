//! Models whose data decides a length or the turns of a loop.

use std::thread;

use microtome::ErrorKind::{self, NoCapacity, OutOfMemory, WrongState};
use microtome::OpError::{NotProcessed, OverCapacity, StageFailed};
use microtome::{Command, Device, DeviceOptions, Model, ModelSource, Op, Plan, Tensor};

use super::LONG_ENOUGH_TO_SLEEP;
use crate::lists::*;
use crate::models;
use crate::rig::*;

/// Rows for [`models::above`], named by how many of their values are above zero.
const NONE: [f32; 6] = [0.0, -1.0, -2.0, -3.0, -4.0, -5.0];
const TWO: [f32; 6] = [-1.0, 2.0, 0.0, -3.0, 7.0, -5.0];
const FOUR: [f32; 6] = [1.0, 2.0, 0.0, 3.0, -7.0, 5.0];
const SIX: [f32; 6] = [1.0; 6];

/// A started model, and its plan for one input of this shape.
fn serve_with(device: &Device, file: Vec<u8>, shape: &[usize], room: &[usize]) -> (Model, Plan) {
    let model = load(device, file);
    model.start().unwrap();
    let plan = model.prepare_with_capacities(&[shape], room).unwrap();
    (model, plan)
}

/// [`models::above`], with room for four values above zero.
fn serve_above(device: &Device) -> (Model, Plan) {
    serve_with(device, models::above(0.0), &[6], &[4, 4, 0])
}

/// An op whose outputs hold no zeros beforehand.
fn op<T: microtome::Element>(plan: &Plan, rows: usize, input: &[T]) -> Op<usize> {
    let mut op = ops(plan, 1, rows).remove(0);
    op.input_mut(0).unwrap().copy_from_slice(input);
    for segment in op.outputs_mut().segments_mut() {
        segment.fill(0xff);
    }
    op
}

/// A count whose integers are more than the quota holds.
fn beyond_the_quota(device: &Device) -> i64 {
    (device.info().unwrap().memory_bytes / 8 + 1).cast_signed()
}

pub fn outputs_are_filled_up_with_zeros_and_come_with_their_shapes(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (_model, plan) = serve_above(&device);
    let rows = [TWO, NONE, FOUR];

    let done = &run(&mut queue, vec![op(&plan, 3, rows.as_flattened())])[0];

    let kept = [[2.0, 7.0, 0.0, 0.0], [0.0; 4], [1.0, 2.0, 3.0, 5.0]];
    assert_eq!(done.output::<f32>(0).unwrap(), kept.as_flattened());
    let places = [[1, 4, 0, 0], [0; 4], [0, 1, 3, 5]];
    assert_eq!(done.output::<i64>(1).unwrap(), places.as_flattened());
    let negated = rows.map(|row| row.map(|value| -value));
    assert_eq!(done.output::<f32>(2).unwrap(), negated.as_flattened());
    for (row, count) in [2, 0, 4].into_iter().enumerate() {
        let shapes = [0, 1, 2].map(|index| done.output_shape(index, row).unwrap());
        assert_eq!(shapes, [vec![count], vec![1, count], vec![6]]);
    }
    let places_of_the_first_row = &done.output::<i64>(3).unwrap()[9..18];
    assert_eq!(places_of_the_first_row, [2, 1, 2, 0, 0, 0, 0, 0, 0]);
}

pub fn an_output_that_data_shapes_needs_a_capacity(options: &DeviceOptions) {
    let (device, [_queue]) = start(options, 8);
    let model = load(&device, models::above(0.0));

    check_refused(model.prepare_one_row(), NoCapacity, "\"kept\"");
    let one_missing = model.prepare_with_capacities(&[[6]], &[4, 0, 0]);
    check_refused(one_missing, NoCapacity, "\"places\"");
}

pub fn an_output_beyond_its_capacity_fails_only_its_own_op(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (_model, plan) = serve_with(&device, models::above(0.0), &[6], &[6, 4, 0]);
    let too_many = op(&plan, 3, [TWO, SIX, TWO].as_flattened());

    let done = run(
        &mut queue,
        vec![op(&plan, 1, &TWO), too_many, op(&plan, 1, &FOUR)],
    );

    let (output, needed) = (1, 6);
    assert_eq!(
        results(&done),
        [Ok(()), Err(OverCapacity { output, needed }), Ok(())]
    );
    assert_eq!(done[1].output_shape(1, 1).unwrap(), [1, 6]);
    assert_eq!(done[0].output::<i64>(1).unwrap(), [1, 4, 0, 0]);
    assert_eq!(done[2].output::<i64>(1).unwrap(), [0, 1, 3, 5]);
}

pub fn a_count_beyond_the_quota_fails_only_its_own_op_and_says_why(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (_other, other_plan) = serve(&device, models::affine(1.0));
    let (model, plan) = serve_with(&device, models::count_to(), &[], &[4]);
    let counts = [2, beyond_the_quota(&device), 3];

    let done = run(
        &mut queue,
        counts.map(|count| op(&plan, 1, &[count])).into(),
    );

    let error = done[1].result().unwrap_err();
    assert!(matches!(error, StageFailed { .. }), "{error}");
    check_refused::<()>(Err(model.explain(error)), OutOfMemory, "quota");
    assert_eq!(done[0].output::<i64>(0).unwrap(), [0, 1, 0, 0]);
    assert_eq!(done[2].output::<i64>(0).unwrap(), [0, 1, 2, 0]);
    check_serves(&mut queue, &other_plan, 1.0);
}

pub fn a_stop_ends_a_loop_and_the_model_runs_again(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (_model, plan) = serve_with(&device, models::slow_loop(), &[], &[1]);
    let before = run(&mut queue, vec![op(&plan, 1, &[2_i64])]);
    enqueue(&mut queue, vec![op(&plan, 1, &[i64::MAX])]);

    let stopped = thread::scope(|scope| {
        let waiter = scope.spawn(|| collect(&mut queue, 1));
        thread::sleep(LONG_ENOUGH_TO_SLEEP);
        device.stop().unwrap();
        waiter.join().unwrap()
    });

    assert_eq!(results(&stopped), [Err(NotProcessed)]);
    device.start().unwrap();
    let after = run(&mut queue, vec![op(&plan, 1, &[3_i64])]);
    assert_eq!(before[0].output::<f32>(0).unwrap(), [2.0]);
    assert_eq!(after[0].output::<f32>(0).unwrap(), [3.0]);
}

pub fn stopping_a_model_ends_its_loop(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (model, plan) = serve_with(&device, models::slow_loop(), &[], &[1]);
    run(&mut queue, vec![op(&plan, 1, &[2_i64])]);
    enqueue(&mut queue, vec![op(&plan, 1, &[i64::MAX])]);

    let stopped = thread::scope(|scope| {
        let waiter = scope.spawn(|| collect(&mut queue, 1));
        thread::sleep(LONG_ENOUGH_TO_SLEEP);
        model.stop().unwrap();
        waiter.join().unwrap()
    });

    let result = stopped[0].result();
    assert!(
        matches!(
            result,
            Err(NotProcessed | microtome::OpError::ModelNotStarted)
        ),
        "{result:?}"
    );
    model.start().unwrap();
    let after = run(&mut queue, vec![op(&plan, 1, &[3_i64])]);
    assert_eq!(after[0].output::<f32>(0).unwrap(), [3.0]);
}

pub fn an_abandoned_call_ends_its_loop_and_the_next_call_works(options: &DeviceOptions) {
    let session = session(options, models::slow_loop());
    let turns = |count: i64| [Tensor::new(&[], &[count]).unwrap()];
    let answer = |count| {
        session.run(&turns(count)).unwrap()[0]
            .as_slice::<f32>()
            .unwrap()[0]
    };
    assert_eq!(answer(1), 1.0);
    session.run_while(&turns(1), || true).unwrap();
    let mut patience = 0..2;

    let abandoned = session.run_while(&turns(i64::MAX), || patience.next().is_some());

    check_refused(abandoned, WrongState, "abandoned");
    assert_eq!(answer(3), 3.0);
}

pub fn a_long_loop_after_short_ones_gives_its_answer(options: &DeviceOptions) {
    let session = session(options, models::slow_loop());
    for count in [1_i16, 1, 150, 1] {
        let turns = [Tensor::new(&[], &[i64::from(count)]).unwrap()];
        let outputs = session.run_while(&turns, || true).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [f32::from(count)]);
    }
}

pub fn a_list_launches_stages_and_a_graph_replays_them_on_new_data(options: &DeviceOptions) {
    let (device, [list]) = start_lists(options);
    let (_model, plan) = serve_with(&device, models::count_to(), &[], &[3]);
    let counts = [host(&device, &[2_i64, 3])];
    let outputs = [host(&device, &[-1_i64; 6]), host(&device, &[-1_i64; 18])];
    let launch = Command::launch(&plan, 2, &counts, &outputs).unwrap();
    let check = |numbers: [i64; 6], counts: [i64; 2]| {
        assert_eq!(outputs[0].read::<i64>().unwrap(), numbers);
        let lengths = counts.map(|count| [1, count, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(outputs[1].read::<i64>().unwrap(), lengths.as_flattened());
    };

    append(&list, launch.clone());
    finish(&list);
    check([0, 1, 0, 0, 1, 2], [2, 3]);

    begin(&device, &list);
    append(&list, launch);
    let executable = instantiate(&list);
    for (new, numbers) in [([3, 0], [0, 1, 2, 0, 0, 0]), ([1, 2], [0, 0, 0, 0, 1, 0])] {
        counts[0].write(&new).unwrap();
        replay(&list, &executable);
        check(numbers, new);
    }
}

pub fn a_list_says_why_its_stages_failed_and_goes_on(options: &DeviceOptions) {
    let (device, [list]) = start_lists(options);
    let _other = serve_above(&device);
    let (_model, plan) = serve_with(&device, models::count_to(), &[], &[3]);
    let count = [host(&device, &[0_i64])];
    let outputs = [host(&device, &[-1_i64; 3]), host(&device, &[-1_i64; 9])];
    let launch = Command::launch(&plan, 1, &count, &outputs).unwrap();
    begin(&device, &list);
    append(&list, launch.clone());
    let executable = instantiate(&list);

    for command in [launch, Command::replay(&executable)] {
        let run = |value: i64| {
            count[0].write(&[value]).unwrap();
            append(&list, command.clone());
            list.synchronize(None)
        };
        check_refused(run(4), ErrorKind::OverCapacity, "output 0 has 4 elements");
        check_refused(run(beyond_the_quota(&device)), OutOfMemory, "quota");
        assert!(run(2).unwrap());
        assert_eq!(outputs[0].read::<i64>().unwrap(), [0, 1, 0]);
    }
}

pub fn new_parameters_reach_the_stages_that_have_run(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let (mut model, plan) = serve_above(&device);
    let before = run(&mut queue, vec![op(&plan, 1, &FOUR)]);
    assert_eq!(before[0].output::<f32>(0).unwrap(), [1.0, 2.0, 3.0, 5.0]);

    model.stop().unwrap();
    let parameters = ModelSource::from_bytes(models::above(2.5)).parameters();
    model.update_parameters(&parameters.unwrap()).unwrap();
    model.start().unwrap();

    let after = run(&mut queue, before);
    assert_eq!(after[0].output::<f32>(0).unwrap(), [3.0, 5.0, 0.0, 0.0]);
    assert_eq!(after[0].output_shape(0, 0).unwrap(), [2]);
}

pub fn unloading_gives_back_what_the_stages_took(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let empty = memory_used(&device);
    let (filter, filter_plan) = serve_above(&device);
    let (repeater, loop_plan) = serve_with(&device, models::slow_loop(), &[], &[1]);

    let burst = vec![op(&loop_plan, 1, &[2_i64]), op(&filter_plan, 1, &SIX)];
    let done = run(&mut queue, burst);
    assert!(matches!(
        results(&done)[..],
        [Ok(()), Err(OverCapacity { .. })]
    ));
    assert!(memory_used(&device) > empty);

    for mut model in [filter, repeater] {
        model.stop().unwrap();
        model.unload().unwrap();
    }
    assert_eq!(memory_used(&device), empty);
}

pub fn a_loop_that_no_chosen_output_needs_does_not_run(options: &DeviceOptions) {
    let session = session(options, models::loop_and_negation());
    let run = |turns: i64, outputs: &[usize]| {
        let turns = Tensor::new(&[], &[turns]).unwrap();
        let outputs = session.run_for(outputs, &[turns], || true).unwrap();
        Vec::from_iter(outputs.iter().map(|it| it.as_slice::<i64>().unwrap()[0]))
    };

    assert_eq!(run(i64::MAX, &[1]), [-i64::MAX]);
    assert_eq!(run(3, &[0, 1]), [6, -3]);
    assert_eq!(run(4, &[0]), [8]);
    assert_eq!(run(i64::MAX, &[1]), [-i64::MAX]);
}
