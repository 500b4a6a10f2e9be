"""The two packages that `packaging/build` makes, each installed in an empty folder."""

import ctypes
import json
import os
import re
import signal
import subprocess
from http.client import HTTPConnection

import pytest
from installing import assert_classifies, run
from program import ROOT
from served import read_until


def dpkg(root, *arguments):
    # The folder has none of the packages that this one depends on. The machine does.
    flags = ["--force-depends", "--force-script-chrootless", f"--log={root}/dpkg.log"]

    # A slim image's dpkg is set to leave manual pages out.
    return run("dpkg", f"--root={root}", "--path-include=*", *flags, *arguments)


def install_deb(packages, root):
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg(root, "--install", packages["deb"])
    return root / "usr"


@pytest.fixture(scope="module", params=["deb", "tarball"])
def prefix(request, packages, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "deb":
        return install_deb(packages, root)

    run("tar", "--extract", "--file", packages["tarball"], "--strip-components=1", cwd=root)
    return root


def commands(program, *words):
    """The commands that the help lists."""
    listing = run(program, *words, "--help").partition("Commands:\n")[2].partition("\n\n")[0]
    return set(re.findall(r"^  (\S+)", listing, re.MULTILINE)) - {"help"}


def test_the_program_runs_the_example_that_came_with_it(prefix, tmp_path):
    assert_classifies(prefix / "bin/microtome", tmp_path, prefix / "share/microtome/digits")


def test_the_gateway_serves_the_example_that_came_with_it(prefix):
    command = [prefix / "bin/microtome-gateway", "--models", prefix / "share/microtome", "--http=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            connection = HTTPConnection(read_until(gateway.stderr, r"ready: HTTP on (\S+)")[1])
            connection.request("GET", "/v2/models/digits")
            assert json.load(connection.getresponse())["inputs"][0]["shape"] == [-1, 64]
        finally:
            gateway.terminate()
    assert gateway.returncode == 0


def test_the_drivers_are_where_doctor_says_and_have_their_entry_points(prefix, tmp_path):
    report = run(prefix / "bin/microtome", "doctor", MICROTOME_RUN_DIR=tmp_path)
    drivers = dict(re.findall(r"ok +(.*) driver +(/.*)", report))

    assert drivers == {
        "DPDK": f"{prefix}/lib/microtome/libmicrotome_dpdk.so",
        "Level Zero": f"{prefix}/lib/microtome/libmicrotome_ze.so",
    }
    [plugin] = re.findall(r"ok +ORT plugin +(/.*)", report)
    assert plugin == f"{prefix}/lib/microtome/libmicrotome_ort.so"
    assert ctypes.CDLL(plugin).CreateEpFactories
    assert ctypes.CDLL(drivers["Level Zero"]).zeGetGlobalProcAddrTable
    assert b"ml_microtome" in (prefix / "lib/microtome/libmicrotome_dpdk.so").read_bytes()


def test_every_command_has_a_manual_page_with_its_flags(prefix):
    program, manual = prefix / "bin/microtome", prefix / "share/man"
    every = [[]] + [[name] for name in commands(program)]
    every += [[*words, name] for words in every[1:] for name in commands(program, *words)]

    pages = {"-".join(["microtome", *words]): words for words in every}
    assert {path.name for path in manual.glob("man1/*")} == {f"{page}.1.gz" for page in pages}

    for page, words in pages.items():
        text = run("man", "--manpath", manual, page, MANWIDTH=500, LC_ALL="C")
        flags = set(re.findall(r"--[a-z-]+", run(program, *words, "--help")))
        assert flags <= set(re.findall(r"--[a-z-]+", text)), page


def test_bash_completes_commands_and_flags(prefix):
    def complete(*words):
        script = """
            source "$0"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _microtome microtome "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        """
        completions = prefix / "share/bash-completion/completions/microtome"
        return set(run("bash", "-c", script, completions, "microtome", *words).split())

    offered = {word for word in complete("") if word[0] != "-"}
    assert offered == commands(prefix / "bin/microtome") | {"help"}
    assert complete("serve", "--vf-m") == {"--vf-memory"}
    assert "#compdef microtome" in next(prefix.glob("share/zsh/*/_microtome")).read_text()
    assert "-l vf-memory" in next(prefix.glob("share/fish/*/microtome.fish")).read_text()


def test_systemd_accepts_the_unit_and_finds_it_hardened(prefix, tmp_path):
    text = (prefix / "lib/systemd/system/microtome.service").read_text()
    unit = tmp_path / "microtome.service"
    unit.write_text(
        text.replace("=microtome serve", f"={prefix}/bin/microtome serve").replace(
            "=microtome reload", f"={prefix}/bin/microtome reload"
        )
    )

    run("systemd-analyze", "verify", "--recursive-errors=no", unit, MANPATH=prefix / "share/man")
    # At most 2.0, on a scale where an ordinary service has 9.6.
    report = run(
        "systemd-analyze", "security", "--offline=yes", "--threshold=20", "--json=short", unit
    )
    passed = {check["json_field"] for check in json.loads(report) if check["set"]}
    assert {"UserOrDynamicUser", "NoNewPrivileges", "ProtectSystem"} <= passed


def allowed_system_calls(unit):
    def expand(name):
        if not name.startswith("@"):
            return {name}
        listing = run("systemd-analyze", "syscall-filter", name)
        return set().union(*map(expand, re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)))

    allowed = set()
    for removes, names in re.findall(r"^SystemCallFilter=(~?)(.*)", unit, re.MULTILINE):
        calls = set().union(*map(expand, names.split()))
        allowed = allowed - calls if removes else allowed | calls
    return allowed


def test_the_unit_allows_each_system_call_of_a_daemon_with_its_configuration(executable, tmp_path):
    config, trace = tmp_path / "microtome.toml", tmp_path / "trace"
    shipped = (ROOT / "packaging/microtome.toml").read_text()
    config.write_text(shipped.replace('["microtome"]', '["root"]'))

    # The shell becomes the daemon, and so can say which process to end.
    serve = ["sh", "-c", 'echo $$; exec "$0" serve --config "$1"', executable, config]
    command = ["strace", "--follow-forks", "--summary-only", "--output", trace, *serve]
    variables = {"MICROTOME_RUN_DIR": str(tmp_path / "run")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as tracer:
        daemon = int(tracer.stdout.readline())
        try:
            assert any(b"ready:" in line for line in tracer.stderr)
            run(executable, "selftest", "--vf", "1", **variables)
            run(executable, "vf", "reset", "1", **variables)
        finally:
            os.kill(daemon, signal.SIGTERM)

    made = set(re.findall(r"\d +(\w+)$", trace.read_text(), re.MULTILINE)) - {"total"}
    assert "seccomp" in made
    assert made <= allowed_system_calls((ROOT / "packaging/microtome.service").read_text())


def test_the_deb_makes_its_user_keeps_edits_and_leaves_cleanly(packages, tmp_path):
    install_deb(packages, tmp_path)
    assert re.search(r"^microtome:.*nologin$", (tmp_path / "etc/passwd").read_text(), re.MULTILINE)
    assert "libc6 (>= " in run("dpkg-deb", "--field", packages["deb"], "Depends")

    config = tmp_path / "etc/microtome/microtome.toml"
    config.write_text("vfs = 3\n")
    dpkg(tmp_path, "--install", packages["deb"])
    assert config.read_text() == "vfs = 3\n"

    dpkg(tmp_path, "--purge", "microtome")
    assert list(tmp_path.glob("**/*microtome*")) == []
