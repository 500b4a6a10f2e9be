"""Queue pairs, graphs and telemetry."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from program import WATCHDOG_SECONDS
from python_support import (
    assert_same_results,
    count_to,
    identity,
    lookup,
    scale,
    sum_and_difference,
)
from served import eventually

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def device(microtome, placement):
    with microtome.Device(queue_pairs=2, depth=8, **placement) as device:
        yield device


def collect(queue, count):
    completions = []
    while len(completions) < count:
        burst = queue.dequeue_burst(timeout=WATCHDOG_SECONDS)
        assert burst, "no op came back"
        completions += burst
    return completions


def test_a_queue_pair_takes_what_fits_and_answers_in_order(device):
    plan, queue = device.load(sum_and_difference()).prepare(), device.queue_pairs[1]
    feeds = [{"a": TABLE[: 1 + n % 4], "b": [[n] * 3] * (1 + n % 4)} for n in range(11)]

    assert queue.enqueue_burst(plan, feeds[:5], user_data=range(5)) == 5
    assert queue.enqueue_burst(plan, feeds[5:], user_data=range(5, 11)) == 3
    completions = collect(queue, 8)

    assert [completion.user_data for completion in completions] == list(range(8))
    for n, completion in enumerate(completions):
        assert_same_results(completion.result(), [feeds[n]["a"] + n, feeds[n]["a"] - n])
    assert queue.dequeue_burst() == queue.dequeue_burst(timeout=0.1) == []


def test_an_inline_queue_pair_works_as_it_is_polled(microtome):
    device = microtome.Device(inline=True)
    model, [queue] = device.load(scale(2)), device.queue_pairs

    queue.enqueue_burst(model.prepare(), [{"x": TABLE}] * 2)
    assert model.xstats()["ops"] == 0
    [completion] = queue.dequeue_burst(limit=1)
    assert_same_results(completion.result(), [TABLE * 2])


def test_one_thread_enqueues_while_another_dequeues(device):
    plan, queue = device.load(scale(2)).prepare(), device.queue_pairs[0]
    feeds = [{"x": [[n] * 3]} for n in range(300)]

    with ThreadPoolExecutor(1) as pool:
        collected = pool.submit(collect, queue, len(feeds))
        while feeds and not collected.done():
            feeds = feeds[queue.enqueue_burst(plan, feeds) :]

    assert [each.result()[0][0, 0] for each in collected.result()] == list(range(0, 600, 2))


def test_a_bad_op_fails_alone_and_is_counted(microtome, device):
    model, queue = device.load(lookup()), device.queue_pairs[0]

    queue.enqueue_burst(model.prepare(), [{"index": [0]}, {"index": [3]}, {"index": [2, 1]}])
    first, second, third = collect(queue, 3)

    with pytest.raises(microtome.InvalidArgument, match="index 3"):
        second.result()
    assert [first.result()[0].tolist(), third.result()[0].tolist()] == [[10], [30, 20]]
    assert device.stats() == {
        "enqueued": 3,
        "dequeued": 3,
        "enqueue_errors": 0,
        "dequeue_errors": 1,
    }
    assert model.xstats()["failed_ops"] == device.xstats()["nb_models_loaded"] == 1


def test_a_burst_with_a_misshapen_feed_is_refused_whole(microtome, device):
    model, queue = device.load(identity(shape=["rows", "columns"])), device.queue_pairs[0]
    plan = model.prepare({"x": (2, 3)})
    assert model.inputs == [microtome.NodeArg("x", "tensor(float)", ["rows", "columns"])]
    assert (plan.input_shapes, plan.output_shapes) == ({"x": (2, 3)}, {"y": (2, 3)})

    with pytest.raises(microtome.InvalidArgument, match=r'"x" has shape \[3, 3\].*\[2, 3\]'):
        queue.enqueue_burst(plan, [{"x": TABLE}, {"x": TABLE[:3]}])
    assert device.stats()["enqueued"] == 0


def test_an_output_that_data_shapes_has_a_capacity_and_lengths(microtome, device):
    model, queue = device.load(count_to()), device.queue_pairs[0]
    with pytest.raises(microtome.InvalidArgument, match="give a capacity"):
        model.prepare()
    with pytest.raises(microtome.InvalidArgument, match='no output "y"'):
        model.prepare(capacities={"y": 3})
    plan = model.prepare(capacities={"lengths": 3})
    assert plan.output_shapes == {"lengths": (3,), "lengths_": (1, 9)}
    expected = [np.int64([0, 1, 0, 0, 1, 2]), np.int64([[1, 2] + [0] * 7, [1, 3] + [0] * 7])]

    queue.enqueue_burst(plan, [{"count": np.int64(count)} for count in (4, 1 << 39, [2, 3])])
    too_many, vast, fitting = collect(queue, 3)

    with pytest.raises(microtome.OverCapacity, match="4 elements"):
        too_many.result()
    with pytest.raises(microtome.OutOfMemory, match="quota"):
        vast.result()
    assert_same_results(fitting.result(), expected)

    counts, *outputs = (device.allocate(shape, np.int64) for shape in [(2,), (6,), (2, 9)])
    counts.write(np.int64([2, 3]))
    commands = device.create_list()
    commands.launch(plan, [counts], outputs, rows=2)
    commands.synchronize()
    assert_same_results([output.read() for output in outputs], expected)


def test_closing_a_device_wakes_whoever_waits(microtome, device):
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(device.queue_pairs[0].dequeue_burst, timeout=WATCHDOG_SECONDS)
        device.close()

        with pytest.raises(microtome.DeviceLost, match="closed"):
            waiter.result()


def test_a_graph_with_a_fork_replays_on_new_data(device):
    double, combine = device.load(scale(2)).prepare(), device.load(sum_and_difference()).prepare()
    pixels, rounded = device.allocate((4, 3), np.uint8), device.allocate((4, 3), "int16")
    floats, doubled, sevens, total, difference = (
        device.allocate((4, 3), np.float32, host=False) for _ in range(5)
    )
    result = device.allocate((4, 3), np.float32)
    main, side = device.create_list(), device.create_list()
    forked, joined, graph = device.create_event(), device.create_event(), device.create_graph()

    main.begin_capture(graph)
    main.convert(pixels, floats, scale=0.5, zero_point=10, signal=forked)
    side.fill(sevens, 7, wait=[forked], signal=joined)
    main.launch(double, [floats], [doubled], rows=4)
    main.launch(combine, [doubled, sevens], [total, difference], rows=4, wait=[joined])
    main.copy(total, result)
    main.convert(difference, rounded)
    main.end_capture()
    executable = graph.instantiate()
    assert not result.read().any()

    for values in (TABLE, TABLE * 20):
        pixels.write(values.astype(np.uint8))
        main.replay(executable)
        assert main.synchronize(WATCHDOG_SECONDS)
        assert_same_results([result.read(), rounded.read()], [values - 3, np.int16(values - 17)])
    assert graph.to_dot().startswith("digraph")
    assert len(graph.to_dot(detailed=True)) > len(graph.to_dot())


def test_an_event_tells_when_a_timestamp_is_written(device):
    commands, done, stamp = (
        device.create_list(),
        device.create_event(),
        device.allocate((), "uint64"),
    )

    before = time.monotonic_ns()
    commands.timestamp(stamp, signal=done)
    assert done.wait(WATCHDOG_SECONDS)
    assert before <= stamp.read() <= time.monotonic_ns()


def test_commands_refuse_memory_that_does_not_fit_and_report_failures(microtome, device):
    plan, commands = device.load(lookup()).prepare(), device.create_list()
    index, value = device.allocate([1], np.int64), device.allocate([1], np.float32)
    mistakes = {
        r"are int64 \[1\], and its memory is float32": lambda: commands.launch(
            plan, [value], [value]
        ),
        "has 1 outputs, and was given 0": lambda: commands.launch(plan, [index], []),
        r"has shape \[2\], and the memory has \[1\]": lambda: index.write([1, 2]),
        "no type object": lambda: device.allocate([1], object),
        "only commands can reach": device.allocate([1], np.int8, host=False).read,
    }
    for message, mistake in mistakes.items():
        with pytest.raises(microtome.InvalidArgument, match=message):
            mistake()

    index.write([5])
    commands.launch(plan, [index], [value])
    with pytest.raises(microtome.InvalidArgument, match="index 5"):
        commands.synchronize()


def test_the_list_of_vfs_is_the_programs(microtome, daemon):
    daemon.start()
    with microtome.Device(vf=1) as device:
        [found], printed = microtome.list_vfs(), daemon.vf()

        assert device.info()["memory_bytes"] == found["memory_bytes"] == 512 * 2**20
        assert found.keys() == microtome.VfInfo.__annotations__.keys()
        assert found.pop("sampled_ns") < printed["sampled_ns"]
        assert found == {name: printed[name] for name in found}
    eventually(lambda: microtome.list_vfs()[0]["state"] == "free")


def test_a_metric_stream_counts_what_ran_between_two_samples(device):
    plan, queue = device.load(scale(2)).prepare(), device.queue_pairs[0]
    stream = device.stream_metrics(list(device.metric_groups()))

    queue.enqueue_burst(plan, [{"x": TABLE}] * 3)
    collect(queue, 3)
    first, second = stream.sample(), stream.sample()

    assert first.keys() >= {"queue", "latency"}
    assert (first["queue"]["rows"], second["queue"]["rows"]) == (12, 0)
