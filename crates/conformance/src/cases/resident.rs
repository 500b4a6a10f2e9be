//! Tensors that stay in device memory.

use microtome::ErrorKind::{DeviceLost, InvalidArgument, InvalidShape, OutOfMemory};
use microtome::{Device, DeviceOptions, ElementType, Location, ModelSource, Tensor, Value};

use crate::models;
use crate::rig::*;

fn used(device: &Device) -> u64 {
    device.info().unwrap().memory_used_bytes
}

fn matrix(rows: usize, columns: usize) -> Tensor {
    Tensor::new(&[rows, columns], &models::wave(rows * columns)).unwrap()
}

fn negated(tensor: &Tensor) -> Tensor {
    let values = tensor.as_slice::<f32>().unwrap().iter().map(|value| -value);
    Tensor::new(tensor.shape(), &Vec::from_iter(values)).unwrap()
}

fn read(value: &Value) -> Tensor {
    value.clone().into_host().unwrap()
}

pub fn a_tensor_comes_back_as_it_went_and_counts_against_the_quota(options: &DeviceOptions) {
    let device = open(options);
    let before = used(&device);

    for original in [matrix(0, 3), matrix(1, 1), matrix(700, 501)] {
        let tensor = device.upload(&original).unwrap();
        assert!(used(&device) >= before + original.as_bytes().len() as u64);
        assert_eq!(tensor.download().unwrap(), original);
        drop(tensor);
        assert_eq!(used(&device), before);
    }
}

pub fn an_output_stays_on_the_device_for_any_of_its_models(options: &DeviceOptions) {
    let negate = session(options, models::negate());
    let affine = ModelSource::from_bytes(models::affine(1.0));
    let affine = negate.load(&affine).unwrap();
    let input = Tensor::new(&[3, 4], &models::affine_input(0, 3)).unwrap();

    let once = negate.run_values(&[input.clone().into()]).unwrap();
    let twice = negate.run_values(&once).unwrap();
    let outputs = affine.run_values(&twice).unwrap();

    assert_eq!(once[0].location(), Location::Device);
    assert_eq!(read(&once[0]), negated(&input));
    let expected = Tensor::new(&[3, 3], &models::affine_output(1.0, 0, 3));
    assert_eq!(read(&outputs[0]), expected.unwrap());
}

pub fn each_output_goes_where_it_is_wanted(options: &DeviceOptions) {
    let session = session(options, models::negate());
    let input = [session.device().upload(&matrix(2, 5)).unwrap().into()];

    for places in [
        &[Location::Host][..],
        &[Location::Device],
        &[Location::Device, Location::Host],
    ] {
        let wanted = Vec::from_iter(places.iter().map(|&place| (0, place)));
        let outputs = session.run_values_for(&wanted, &input, || true).unwrap();
        assert_eq!(Vec::from_iter(outputs.iter().map(Value::location)), places);
        for output in outputs {
            assert_eq!(read(&output), negated(&matrix(2, 5)));
        }
    }
}

pub fn an_output_that_data_shapes_stays_with_its_real_shape(options: &DeviceOptions) {
    let session = session(options, models::above(0.0));
    let input = Tensor::new(&[6], &[-1.0_f32, 2.0, 0.0, -3.0, 7.0, -5.0]).unwrap();
    let resident = session.device().upload(&input).unwrap();

    let outputs = session.run_values(&[resident.into()]).unwrap();

    assert_eq!(
        read(&outputs[0]),
        Tensor::new(&[2], &[2.0_f32, 7.0]).unwrap()
    );
    assert_eq!(
        read(&outputs[1]),
        Tensor::new(&[1, 2], &[1_i64, 4]).unwrap()
    );
    assert_eq!(read(&outputs[2]), negated(&input));
}

pub fn ops_on_a_queue_pair_name_tensors(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let model = load(&device, models::negate());
    model.start().unwrap();
    let plan = model.prepare_resident(&[[2, 3]], &[], &[0], &[0]).unwrap();
    let inputs = [matrix(2, 3), negated(&matrix(2, 3))];
    let mut burst = ops(&plan, 2, 1);
    for (op, input) in burst.iter_mut().zip(&inputs) {
        // The op keeps the tensor alive.
        op.bind([&device.upload(input).unwrap()]).unwrap();
    }

    let done = run(&mut queue, burst);

    let outputs = Vec::from_iter(done.iter().map(|op| op.output_tensor(0).unwrap()));
    drop(done);
    for (output, input) in outputs.iter().zip(&inputs) {
        assert_eq!(output.download().unwrap(), negated(input));
    }
}

pub fn a_tensor_that_does_not_fit_fails_only_its_own_op(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let model = load(&device, models::negate());
    model.start().unwrap();
    let no_such_input = model.prepare_resident(&[[2, 3]], &[], &[1], &[]);
    check_refused(no_such_input, InvalidArgument, "position 1");
    let plan = model.prepare_resident(&[[2, 3]], &[], &[0], &[0]).unwrap();
    let [fitting, misfit] = [matrix(2, 3), matrix(3, 2)].map(|it| device.upload(&it).unwrap());
    let mut burst = ops(&plan, 3, 1);
    burst[0].bind([&misfit]).unwrap();
    burst[2].bind([&fitting]).unwrap();

    let mut done = run(&mut queue, burst);

    check_refused(done[0].output_tensor(0), InvalidShape, "float32[3, 2]");
    check_refused(done[1].output_tensor(0), InvalidArgument, "no tensor has");
    let output = done[2].output_tensor(0).unwrap();
    let again = run(&mut queue, done.split_off(2));
    check_refused(again[0].output_tensor(0), InvalidArgument, "already");
    assert_eq!(output.download().unwrap(), negated(&matrix(2, 3)));
}

/// The input of [`models::remember`] that holds `values`, for 2 heads that are `width` wide.
fn entries(values: &[f32], width: usize) -> Tensor {
    let head = |sign: f32| {
        values
            .iter()
            .flat_map(move |value| vec![sign * value; width])
    };
    let elements = Vec::from_iter(head(1.0).chain(head(-1.0)));
    Tensor::new(&[2, values.len(), width], &elements).unwrap()
}

pub fn a_cache_grows_without_changing_its_past(options: &DeviceOptions) {
    // The wider one is too large for a GPU's staging.
    for width in [4, 8192] {
        let session = session(options, models::remember(width));
        let mut steps = vec![(vec![1.0], Value::from(entries(&[1.0], width)))];
        for (number, parent) in (2_u8..).zip([0, 1, 2, 2, 3, 4, 5, 5, 7, 9, 10, 1]) {
            let (past, cache) = &steps[parent];
            let inputs = [cache.clone(), entries(&[number.into()], width).into()];
            let outputs = session.run_values(&inputs).unwrap();

            let present = [&past[..], &[number.into()]].concat();
            let total: f32 = present.iter().sum();
            assert_eq!(read(&outputs[1]), entries(&[total], width));
            steps.push((present, outputs[0].clone()));
        }
        for (values, cache) in steps {
            assert_eq!(read(&cache), entries(&values, width));
        }
    }
}

pub fn sequences_that_wait_together_each_grow_their_own_cache(options: &DeviceOptions) {
    let (device, [mut queue]) = start(options, 8);
    let model = load(&device, models::remember(4));
    model.start().unwrap();
    let pasts: [&[f32]; 4] = [&[1.0], &[2.0, 3.0, 4.0], &[5.0, 6.0], &[7.0; 9]];
    let op = |(number, past): (usize, &[f32])| {
        let shapes = [[2, past.len(), 4], [2, 1, 4]];
        let plan = model.prepare_resident(&shapes, &[], &[0], &[0]).unwrap();
        let mut op = ops(&plan, 1, 1).remove(0);
        *op.user_data_mut() = number;
        let new = entries(&[10.0], 4);
        (op.input_bytes_mut(1).unwrap()).copy_from_slice(new.as_bytes());
        // The third names a tensor of another length.
        let given = if number == 2 { &past[1..] } else { past };
        op.bind([&device.upload(&entries(given, 4)).unwrap()])
            .unwrap();
        op
    };

    let done = run(&mut queue, pasts.into_iter().enumerate().map(op).collect());

    check_refused(done[2].output_tensor(0), InvalidShape, "past");
    for number in [0, 1, 3] {
        let (op, present) = (&done[number], [pasts[number], &[10.0]].concat());
        let cache = op.output_tensor(0).unwrap().download().unwrap();
        assert_eq!(cache, entries(&present, 4));
        let total = entries(&[present.iter().sum()], 4);
        assert_eq!(op.output_bytes(1).unwrap(), total.as_bytes());
    }
}

pub fn a_switch_chooses_its_branch_at_each_call(options: &DeviceOptions) {
    let session = session(options, models::negate_if());
    let input = matrix(2, 3);

    for negates in [true, false, true] {
        let switch = Tensor::from_bytes(ElementType::Bool, &[1], &[negates.into()]).unwrap();
        let expected = if negates {
            negated(&input)
        } else {
            input.clone()
        };
        let plain = session.run(&[input.clone(), switch.clone()]).unwrap();
        assert_eq!(plain[0], expected);
        let resident = session.device().upload(&switch).unwrap();
        for switch in [switch.into(), resident.into()] {
            let outputs = session.run_values(&[input.clone().into(), switch]);
            assert_eq!(read(&outputs.unwrap()[0]), expected);
        }
    }
}

pub fn outputs_beyond_the_quota_fail_and_leave_nothing(options: &DeviceOptions) {
    let session = session(options, models::negate());
    let device = session.device();
    let input = [matrix(1024, 1024).into()];
    drop(session.run_values(&input).unwrap());
    let free = device.info().unwrap().memory_bytes - used(device);
    let filler = usize::try_from(free).unwrap() - (6 << 20);
    let filler = device.allocate_device(filler).unwrap();
    let kept = session.run_values(&input).unwrap();
    let before = used(device);

    check_refused(session.run_values(&input), OutOfMemory, "bytes");

    assert_eq!(used(device), before);
    drop(kept);
    session.run_values(&input).unwrap();
    drop(filler);
}

pub fn a_tensor_is_refused_on_another_device_and_after_its_own_has_gone(options: &DeviceOptions) {
    let first = open(options);
    let tensor = first.upload(&matrix(2, 3)).unwrap();
    let elsewhere = session(&DeviceOptions::embedded(), models::negate());
    let input = [tensor.clone().into()];
    check_refused(
        elsewhere.run_values(&input),
        InvalidArgument,
        "another device",
    );

    first.close();

    check_refused(tensor.download(), DeviceLost, "tensor");
    check_refused(elsewhere.run_values(&input), DeviceLost, "tensor");
}
