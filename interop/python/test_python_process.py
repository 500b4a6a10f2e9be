"""A session among threads, signals and forks, and beside a VF that comes and goes."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from program import WATCHDOG_SECONDS
from python_support import assert_same_results, endless_row, laborious, model, scale, widening
from served import eventually

ROW = np.float32([[1, 2, 3]])

# Hours of work for the laborious model.
ENDLESS_ROWS = 20_000_000


def assert_scales(session, factor):
    assert_same_results(session.run(None, {"x": ROW}), [ROW * factor])


@contextmanager
def stopped(pid):
    def has_stopped():
        threads = Path(f"/proc/{pid}/task").glob("*/status")
        return all("State:\tT" in thread.read_text() for thread in threads)

    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(has_stopped)
        yield
    finally:
        # The daemon replaces a worker whose tenant has left.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def test_threads_that_share_sessions_each_get_their_own_answers(microtome, placement):
    sessions = {factor: microtome.InferenceSession(scale(factor), **placement) for factor in (2, 3)}

    def work(number):
        factor = 2 + number % 2
        for step in range(100):
            rows = np.full((1 + step % 7, 3), number * 1000 + step, np.float32)
            assert np.array_equal(sessions[factor].run(None, {"x": rows})[0], rows * factor)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(work, range(24), timeout=WATCHDOG_SECONDS))


def test_other_threads_run_and_call_while_one_computes(microtome, placement):
    session = microtome.InferenceSession(laborious(), **placement)
    options = microtome.RunOptions()
    feed = {"x": np.ones((ENDLESS_ROWS, 1), np.float32)}

    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(session.run, None, feed, options)
        try:
            eventually(lambda: session.xstats()["rows"] > 0)
            assert session.run(None, {"x": [[4]]})[0] == 4
            assert not endless.done()
        finally:
            options.terminate = True

        with pytest.raises(microtome.Error, match="`terminate` is set"):
            endless.result(WATCHDOG_SECONDS)
    assert session.run(None, {"x": [[5]]})[0] == 5


def own_share(session, feed):
    """The caller's part of the processor time that some runs take."""
    for _ in range(3):
        session.run(None, feed)
    thread, process = time.thread_time(), time.process_time()
    for _ in range(100):
        session.run(None, feed)
    return (time.thread_time() - thread) / (time.process_time() - process)


def test_with_one_thread_the_caller_does_the_work(microtome):
    options, feed = microtome.SessionOptions(intra_op_num_threads=1), {"x": [[1]]}
    inline = microtome.InferenceSession(laborious(), options)
    threaded = microtome.InferenceSession(laborious(), options, inline=False)

    # A caller that waits for so short an op spins all the while, which is half of the time.
    assert own_share(inline, feed) > 0.65 > own_share(threaded, feed)


COUNT_THREADS = """
        import contextlib, microtome, numpy, os, pathlib

        def threads():
            while True:
                with contextlib.suppress(OSError):
                    tasks = pathlib.Path("/proc/self/task").glob("*/comm")
                    names = [task.read_text().strip() for task in tasks]
                    if "microtome-call" not in names:
                        return sum(name.startswith("microtome") for name in names)
"""


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_large_model_gets_the_threads_that_are_asked_for_and_so_does_a_child(
    python, tmp_path, limit
):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this needs two cores")
    (tmp_path / "model.onnx").write_bytes(laborious())
    script = f"""{COUNT_THREADS}
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        options = microtome.SessionOptions(intra_op_num_threads={limit})
        sessions = [microtome.InferenceSession("model.onnx", options) for _ in range(3)]

        def report():
            for session in sessions:
                [y] = session.run(None, {{"x": numpy.full((64, 1), 3, "float32")}})
                assert (y == 3).all()
            print(1 + threads())

        report()
        if os.fork() == 0:
            report()
            os._exit(0)
        os.wait()
    """

    assert python.run(script).split() == [str(limit or 2)] * 2


def test_a_thousand_sessions_hold_no_file_and_no_thread(python, tmp_path):
    (tmp_path / "small.onnx").write_bytes(scale(2))
    (tmp_path / "large.onnx").write_bytes(scale(2, columns=2**20))
    script = f"""{COUNT_THREADS}
        files = os.listdir("/proc/self/fd")
        large = microtome.InferenceSession("large.onnx")
        sessions = [microtome.InferenceSession("small.onnx") for _ in range(1000)]
        for number, session in enumerate(sessions):
            assert session.run(None, {{"x": [[number] * 3]}})[0].tolist() == [[2 * number] * 3]
        print(threads(), len(os.listdir("/proc/self/fd")) - len(files))
    """

    assert python.run(script) == "0 0\n"


def test_terminate_ends_a_row_that_is_running(microtome, placement):
    session = microtome.InferenceSession(endless_row(), **placement)
    options = microtome.RunOptions()

    def is_computing():
        return session.device_info()["memory_used_bytes"] > 2048 * 2048 * 4

    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(session.run, None, {"x": np.ones((1, 2048, 1), np.float32)}, options)
        eventually(is_computing)
        time.sleep(0.3)
        options.terminate = True
        with pytest.raises(microtome.Error, match="`terminate` is set"):
            endless.result(WATCHDOG_SECONDS)

    assert session.run(None, {"x": [[[1]]]})[0] == 1


def test_a_short_call_on_a_vf_passes_a_long_one(microtome, daemon):
    daemon.start()
    long = microtome.InferenceSession(endless_row(), vf=1)
    short = microtome.InferenceSession(scale(2), vf=1)
    assert_scales(short, 2)
    options = microtome.RunOptions()

    with ThreadPoolExecutor(2) as pool:
        endless = pool.submit(long.run, None, {"x": np.ones((1, 2048, 1), np.float32)}, options)
        try:
            eventually(lambda: daemon.vf()["memory_used_bytes"] > 2048 * 2048 * 4)
            time.sleep(0.3)
            pool.submit(assert_scales, short, 2).result(WATCHDOG_SECONDS)
            assert not endless.done()
        finally:
            options.terminate = True


@pytest.mark.parametrize("form", ["path", "contents", "'text.onnx'"])
def test_a_session_that_finds_no_memory_is_an_error(python, tmp_path, form):
    (tmp_path / "model.onnx").write_bytes(scale(2, columns=12 * 2**20))
    # This one has no weights to leave in the file, and is read whole.
    (tmp_path / "text.onnx").write_bytes(model([], {}, {}, doc_string="x" * 48 * 2**20))
    script = f"""
        import microtome, pathlib, resource

        path = pathlib.Path("model.onnx")
        contents = path.read_bytes()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + 30 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            microtome.InferenceSession({form})
        except MemoryError as error:
            print(type(error).__name__)
    """

    assert python.run(script) == "OutOfMemory\n"


def test_ctrl_c_ends_a_long_run_and_the_next_is_right(python, placement, tmp_path):
    (tmp_path / "model.onnx").write_bytes(laborious())
    script = f"""
        import microtome, numpy, os, signal, threading

        session = microtome.InferenceSession("model.onnx", **{placement})

        def press_ctrl_c():
            while session.xstats()["rows"] == 0:
                pass
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press_ctrl_c).start()
        try:
            session.run(None, {{"x": numpy.ones(({ENDLESS_ROWS}, 1), "float32")}})
        except KeyboardInterrupt:
            print("interrupted", session.run(None, {{"x": [[7]]}})[0].item())
    """

    assert python.run(script) == "interrupted 7.0\n"


WAITS = {
    "run": "session.run(None, feed)",
    "first run": "unused.run(None, feed)",
    "larger run": "session.run(None, {'x': feed['x'] * 1000})",
    "run with larger outputs": "wide.run(None, {'x': [[1]] * 6})",
    "load": "microtome.InferenceSession('model.onnx', vf=1)",
    "dequeue": "device.queue_pairs[0].dequeue_burst(timeout=None)",
    "synchronize": "commands.barrier(); commands.synchronize()",
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_program_whose_vf_does_not_answer(python, daemon, tmp_path, wait):
    daemon.start(max_clients=2)
    (tmp_path / "model.onnx").write_bytes(scale(2))
    (tmp_path / "wide.onnx").write_bytes(widening())
    script = f"""
        import microtome, signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, feed = microtome.InferenceSession("model.onnx", vf=1), {{"x": [[1, 2, 3]]}}
        session.run(None, feed)
        unused = microtome.InferenceSession("model.onnx", vf=1)
        wide = microtome.InferenceSession("wide.onnx", vf=1)
        wide.run(None, {{"x": [[1]]}})
        device = microtome.Device(vf=1)
        commands = device.create_list()
        input("ready\\n")
        print("waiting")
        {wait}
    """
    process = python.start(script)
    assert process.stdout.readline() == "ready\n"

    with stopped(daemon.vf()["worker_pid"]):
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "waiting\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(WATCHDOG_SECONDS) == -signal.SIGINT


def test_sessions_share_one_place_on_a_vf_and_give_it_back(microtome, daemon):
    daemon.start(max_clients=1)
    small = microtome.InferenceSession(scale(2), vf=1)
    large = microtome.InferenceSession(laborious(), vf="1")
    large.run(None, {"x": [[1]]})
    with_both = small.device_info()["memory_used_bytes"]

    del large
    assert small.device_info()["memory_used_bytes"] < with_both - 2**20
    assert_scales(small, 2)

    del small
    eventually(lambda: daemon.vf()["state"] == "free")


def test_a_process_waits_for_its_own_abandoned_load_to_leave_the_vf(python, daemon, tmp_path):
    daemon.start(max_clients=1)
    (tmp_path / "model.onnx").write_bytes(scale(2))
    script = """
        import microtome, signal

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            microtome.InferenceSession("model.onnx", vf=1)
        except KeyboardInterrupt:
            print("interrupted")
        print(microtome.InferenceSession("model.onnx", vf=1).run(None, {"x": [[1, 2, 3]]})[0])
    """

    with stopped(daemon.vf()["worker_pid"]):
        process = python.start(script)
        assert process.stdout.readline() == "interrupted\n"

    assert process.stdout.readline() == "[[2. 4. 6.]]\n"


def test_a_vf_is_one_place_by_any_of_its_names(microtome, daemon, tmp_path):
    daemon.start(max_clients=1)
    folder = tmp_path / "run/vf1"
    names = [{"vf": 1}, {"vf": folder}, {"vf": folder / "vf.sock"}, {"vf": "1", "inline": False}]

    for session in [microtome.InferenceSession(scale(2), **name) for name in names]:
        assert_scales(session, 2)
    with pytest.raises(microtome.InvalidArgument, match="`memory` is a setting of the embedded"):
        microtome.InferenceSession(scale(2), vf=1, memory=2**20)


def restart(daemon):
    daemon.stop()
    daemon.start()


LOSSES = {
    "reset": lambda daemon: daemon.command("vf", "reset", "1"),
    "worker killed": lambda daemon: os.kill(daemon.vf()["worker_pid"], signal.SIGKILL),
    "daemon restarted": restart,
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_no_call_fails_when_the_vf_is_lost_and_comes_back(microtome, daemon, tmp_path, lose):
    daemon.start()
    path = tmp_path / "model.onnx"
    path.write_bytes(scale(2))
    sessions = {
        2: microtome.InferenceSession(path, vf=1),
        3: microtome.InferenceSession(scale(3), vf=1),
    }
    path.write_bytes(scale(100))
    first_worker, done = daemon.vf()["worker_pid"], threading.Event()

    def keep_calling(factor):
        while not done.wait(0.001):
            assert_scales(sessions[factor], factor)
        assert_scales(sessions[factor], factor)

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_calling, factor) for factor in (2, 2, 3, 3)]
        try:
            lose(daemon)
            eventually(lambda: daemon.vf()["worker_pid"] not in (first_worker, None))
        finally:
            done.set()
        for caller in callers:
            caller.result(WATCHDOG_SECONDS)
    assert daemon.vf()["clients"] == 1


def test_a_vf_that_stays_away_is_an_error_until_it_returns(microtome, daemon, monkeypatch):
    monkeypatch.setattr(sys.modules["microtome._attachment"], "RETURN_SECONDS", 0.1)
    daemon.start()
    session = microtome.InferenceSession(scale(2), vf=1)

    daemon.stop()
    with pytest.raises(microtome.NotFound, match="is `microtome serve` running"):
        session.run(None, {"x": ROW})

    daemon.start()
    assert_scales(session, 2)


@pytest.mark.parametrize("keywords", ["", "vf=1"], ids=["embedded", "vf"])
def test_children_forked_amid_calls_run_and_so_does_their_parent(
    python, daemon, tmp_path, keywords
):
    daemon.start(max_clients=3)
    (tmp_path / "model.onnx").write_bytes(scale(2))
    script = f"""
        import microtome, os, sys, threading
        from concurrent.futures import ThreadPoolExecutor

        session, done = microtome.InferenceSession("model.onnx", {keywords}), threading.Event()

        def check(number):
            assert session.run(None, {{"x": [[number] * 3]}})[0].tolist() == [[2 * number] * 3]

        def keep_calling():
            while not done.is_set():
                check(1)

        pool = ThreadPoolExecutor(4)
        callers = [pool.submit(keep_calling) for _ in range(4)]
        for number in range(8):
            if os.fork() == 0:
                try:
                    check(number)
                    print(number, end="")
                finally:
                    os._exit(0)
            os.wait()
        done.set()
        print([caller.result() for caller in callers])
    """

    assert python.run(script) == "01234567[None, None, None, None]\n"


def test_a_device_says_that_it_is_the_parents(python):
    script = """
        import microtome, os

        device = microtome.Device()
        if os.fork() == 0:
            try:
                device.queue_pairs[0].dequeue_burst()
            except microtome.Forked as error:
                print(error)
            del device
            os._exit(0)
        print(os.wait()[1], device.info()["backend"][:3])
    """

    assert python.run(script).endswith("open the device again in the child\n0 cpu\n")


def test_the_interpreter_exits_while_daemon_threads_run(python, placement, tmp_path):
    (tmp_path / "model.onnx").write_bytes(laborious())
    script = f"""
        import microtome, numpy, threading

        session = microtome.InferenceSession("model.onnx", **{placement})

        def keep_calling(rows):
            while True:
                session.run(None, {{"x": numpy.ones((rows, 1), "float32")}})

        for rows in (1, {ENDLESS_ROWS}):
            threading.Thread(target=keep_calling, args=[rows], daemon=True).start()
        while session.xstats()["rows"] < 100:
            pass
        print("leaving")
    """

    assert python.run(script) == "leaving\n"


def test_nvidias_wheels_are_found_in_an_environment_that_is_not_activated(python, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    script = """
        import contextlib, microtome, pathlib

        print("libnvrtc.so" in pathlib.Path("/proc/self/maps").read_text())
        with contextlib.suppress(microtome.Error):
            microtome.Device(device="cuda:99")
        print("libnvrtc.so" in pathlib.Path("/proc/self/maps").read_text())
    """

    assert python.run(script) == "False\nTrue\n"


LOADS_AGAIN = """
    import os, sys
    import numpy as np
    import microtome

    path, change = sys.argv[1:]
    before = len(os.listdir("/proc/self/fd"))
    session = microtome.InferenceSession(path)
    assert len(os.listdir("/proc/self/fd")) == before

    size = os.path.getsize(path)
    if change == "deleted":
        os.remove(path)
    else:
        with open(path, "wb") as file:
            file.write(bytes(size if change == "overwritten" else 0))

    if os.fork() == 0:
        try:
            (y,) = session.run(None, {"x": np.ones((1, 1 << 20), np.float32)})
            print(y.min(), y.max(), flush=True)
        except microtome.Error as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize(
    ("change", "said"),
    [("deleted", "3.0 3.0"), ("overwritten", "written to"), ("emptied", "written to")],
)
def test_a_large_file_is_closed_and_never_loads_again_as_another(python, tmp_path, change, said):
    path = tmp_path / "model.onnx"
    path.write_bytes(scale(3, 1 << 20))

    assert said in python.run(LOADS_AGAIN, path, change)
