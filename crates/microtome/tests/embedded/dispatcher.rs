//! Calls that do not block give what blocking calls give, share bursts, and can be withdrawn.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use microtome::{
    AsyncSession, Call, Device, DeviceOptions, Dispatcher, ErrorKind, ModelSource, Result, Tensor,
};
use microtome_conformance::{models, watchdog};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn wait(call: Call) -> Result<Tensor> {
    let (mut call, waker) = (pin!(call), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match call.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(answer) => return Ok(answer?.outputs.remove(0)),
            Poll::Pending => thread::park(),
        }
    }
}

fn dispatcher() -> Dispatcher {
    Dispatcher::new(Device::open(&DeviceOptions::embedded().threads(1)).unwrap()).unwrap()
}

fn load(dispatcher: &Dispatcher, file: Vec<u8>) -> AsyncSession {
    dispatcher.load(&ModelSource::from_bytes(file)).unwrap()
}

fn submit(model: &AsyncSession, input: Result<Tensor>) -> Call {
    model.submit([0].into(), [input.unwrap()].into())
}

fn submit_affine(model: &AsyncSession, first: usize, rows: usize) -> Call {
    let input = models::affine_input(first, rows);
    submit(model, Tensor::new(&[rows, 4], &input))
}

/// Keeps both workers busy until the calls are dropped: one with a burst, and one with a loop.
fn block_the_workers(dispatcher: &Dispatcher) -> [Call; 2] {
    let (slow, slow_loop) = (models::slow(), models::slow_loop());
    let rows = Tensor::new(&[1 << 20, 1, 1], &vec![0.0_f32; 1 << 20]);
    [
        submit(&load(dispatcher, slow), rows),
        submit(
            &load(dispatcher, slow_loop),
            Tensor::new(&[], &[1_i64 << 19]),
        ),
    ]
}

#[test]
fn calls_that_wait_together_share_batches_and_keep_their_own_answers() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::affine(2.0));
        wait(submit_affine(&model, 0, 1)).unwrap();

        let blockers = block_the_workers(&dispatcher);
        let calls = Vec::from_iter((0..500).map(|first| submit_affine(&model, first, first % 4)));
        drop(blockers);
        for (first, call) in calls.into_iter().enumerate() {
            let expected = models::affine_output(2.0, first, first % 4);
            assert_eq!(wait(call).unwrap().as_slice::<f32>().unwrap(), expected);
        }
        let count = |name| model.session().model().xstat(name).unwrap();
        assert!(count("batches") < count("ops") / 2);
    });
}

#[test]
fn a_call_that_is_dropped_while_it_waits_never_reaches_the_device() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::affine(1.0));

        let blockers = block_the_workers(&dispatcher);
        drop(Vec::from_iter((0..9).map(|_| submit_affine(&model, 0, 1))));
        let kept = submit_affine(&model, 0, 1);
        drop(blockers);
        wait(kept).unwrap();
        assert_eq!(model.session().model().xstat("ops").unwrap(), 1);
    });
}

#[test]
fn a_call_that_is_dropped_behind_a_long_one_does_not_keep_that_from_being_cancelled() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::slow_loop());
        let turns = |count: i64| submit(&model, Tensor::new(&[], &[count]));
        let enqueued = || dispatcher.device().stats().unwrap().enqueued;
        wait(turns(2)).unwrap();

        let [running, behind] = [(); 2].map(|()| {
            let (before, call) = (enqueued(), turns(1 << 19));
            while enqueued() == before {
                thread::yield_now();
            }
            call
        });
        drop(behind);
        thread::sleep(std::time::Duration::from_millis(100));
        drop(running);
        assert_eq!(wait(turns(3)).unwrap().as_slice::<f32>().unwrap(), [3.0]);
    });
}

#[test]
fn a_bad_call_fails_alone_as_a_blocking_call_would() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::lookup());
        let inputs = [3_i64, 10, 4].map(|index| Tensor::new(&[1], &[index]));
        let expected = model.session().run(&[inputs[1].clone().unwrap()]);

        let [before, bad, after] = inputs.map(|input| submit(&model, input)).map(wait);
        assert_eq!(before.unwrap().as_slice::<f32>().unwrap(), [6.0, 7.0]);
        assert_eq!(after.unwrap().as_slice::<f32>().unwrap(), [8.0, 9.0]);
        let [bad, expected] = [bad.unwrap_err(), expected.unwrap_err()];
        assert_eq!(bad.to_string(), expected.to_string());
    });
}

#[test]
fn data_may_decide_the_shape_of_an_answer() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::count_to());
        let numbers = wait(submit(&model, Tensor::new(&[], &[3_i64]))).unwrap();
        assert_eq!(numbers.as_slice::<i64>().unwrap(), [0, 1, 2]);
    });
}

#[test]
fn dropping_the_dispatcher_fails_the_calls_that_run_wait_or_come_later() {
    watchdog(|| {
        let dispatcher = dispatcher();
        let model = load(&dispatcher, models::affine(1.0));
        let [first, second] = block_the_workers(&dispatcher);
        let waiting = submit_affine(&model, 0, 1);

        drop(dispatcher);
        for call in [first, second, waiting, submit_affine(&model, 0, 1)] {
            assert_eq!(wait(call).unwrap_err().kind(), ErrorKind::DeviceLost);
        }
    });
}
