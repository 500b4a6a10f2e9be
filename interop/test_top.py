"""`microtome top` on a pseudo-terminal of 80 by 24, as a terminal emulator shows it."""

import os
import re
import select
import signal
import termios

import pyte
import pytest
from program import WATCHDOG_SECONDS
from served import Served, eventually


class Top:
    def __init__(self, served):
        self.ours, self.theirs = os.openpty()
        termios.tcsetwinsize(self.theirs, (24, 80))
        self.modes = termios.tcgetattr(self.theirs)
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)

        # In a session of its own, so that it cannot reach the terminal that the tests run in.
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs)
        command = [served.executable, "top", "--interval", "0.1"]
        self.process = served.spawn(*command, start_new_session=True, **streams)

    def text(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.stream.feed(os.read(self.ours, 1 << 16))
        return "\n".join(self.screen.display)

    def wait_for(self, pattern):
        return eventually(lambda: re.search(pattern, self.text(), re.M))

    def press(self, keys):
        os.write(self.ours, keys)

    def check_ends_and_restores_the_terminal(self):
        assert self.process.wait(WATCHDOG_SECONDS) == 0
        assert termios.tcgetattr(self.theirs) == self.modes


@pytest.fixture
def served(executable, tmp_path):
    with Served(executable, tmp_path) as served:
        yield served


def test_each_vf_has_one_line_with_everything_and_names_stay_text(served):
    served.serve()
    tenant = served.tenant(2, "\x1b]0;title\x07\u202eranker")
    top = Top(served)

    time = r"[\d.]+ [nµm]?s"
    top.wait_for(r"^▸ 1 +free +0% +▁+ +0B/256M +0 +- +-$")
    line = (
        rf"microtome be.* {tenant.pid} +\d+% +[▁-█]+ +[\d.]+[KM]/256M +[\d.]+[kM]? +{time} +{time}$"
    )
    top.wait_for(r"^  2 +" + line)

    top.press(b"\x1b[B")
    top.wait_for(r"^�]0;title�\\u\{202e\}ranker ")
    assert top.screen.title == ""

    top.press(b"q")
    top.check_ends_and_restores_the_terminal()


def test_elastic_vfs_have_a_column_for_what_they_borrow(served):
    served.serve("--elastic")
    top = Top(served)

    top.wait_for(r"P99 +BORROWED$")
    top.wait_for(r"^▸ 1 .* 0\.0$")


def test_it_scrolls_fits_any_size_and_outlasts_the_daemon(served):
    daemon = served.serve(vfs=30)
    top = Top(served)
    top.wait_for("30 VFs, 0 assigned")
    top.press(b"\x1b[F")
    top.wait_for(r"^▸30 +free[\s\S]*─ VF 30 ")

    for rows, columns in [(1, 1), (3, 20), (24, 80)]:
        termios.tcsetwinsize(top.theirs, (rows, columns))
        top.process.send_signal(signal.SIGWINCH)
        select.select([top.ours], [], [], WATCHDOG_SECONDS)
        top.text()

    daemon.terminate()
    daemon.wait()
    top.wait_for("microtome\\s+serve")
    served.serve()
    top.wait_for("2 VFs, 0 assigned")

    top.process.terminate()
    top.check_ends_and_restores_the_terminal()


def test_it_can_be_quit_while_the_daemon_is_stopped(served):
    daemon = served.serve()
    top = Top(served)
    top.wait_for("2 VFs")

    daemon.send_signal(signal.SIGSTOP)
    top.wait_for("the daemon does not answer")
    top.press(b"q")
    top.check_ends_and_restores_the_terminal()


def test_it_ends_when_its_terminal_hangs_up_even_without_a_signal(served):
    served.serve()
    top = Top(served)
    top.wait_for("2 VFs")

    os.close(top.ours)
    assert top.process.wait(WATCHDOG_SECONDS) != 0


def test_without_a_terminal_it_says_what_to_use(served):
    served.serve()
    top = served.spawn(served.executable, "top")
    assert "vf list --json" in top.stderr.read()
    assert top.wait() == 1
