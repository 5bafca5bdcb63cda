"""Fixtures for the tests in system/, and their report in TAP for `make check`."""
import contextlib
import os
import pathlib
import signal
import subprocess
import tempfile

import pytest

pytest.register_assert_rewrite("processes", "watching", "wire", "workloads")
import processes  # noqa: E402
from guestless import Guestless  # noqa: E402
from virtiofsd import Virtiofsd  # noqa: E402

TEST_SECONDS = 600


def pytest_addoption(parser):
    parser.addoption("--tap", action="store_true", help="report each test in TAP")


class Tap:
    def __init__(self):
        self.count = 0
        self.deselected = False

    def pytest_deselected(self):
        self.deselected = True

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.deselected:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        self.count += 1
        name = report.nodeid.partition("::")[2].replace("#", "")
        skip = f" # SKIP {report.longrepr[2]}" if report.skipped else ""
        print(f"\n{'not ok' if report.failed else 'ok'} {self.count} - {name}{skip}", flush=True)

    def pytest_unconfigure(self):
        print("1..0 # SKIP only unsanitized" if self.deselected and not self.count else
              f"1..{self.count}")


def pytest_configure(config):
    if config.getoption("--tap"):
        config.pluginmanager.register(Tap())
    # A status that no test expects, unlike the sanitizers' usual 1.
    for sanitizer in "ASAN", "LSAN", "TSAN", "UBSAN":
        os.environ.setdefault(f"{sanitizer}_OPTIONS", "exitcode=99")
    # The tests' own runs of make are no part of the one that started them.
    for variable in "MAKEFLAGS", "MFLAGS", "MAKELEVEL":
        os.environ.pop(variable, None)
    # Unwinds like Ctrl-C, so that fixtures still unmount and clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"not done after {TEST_SECONDS} s"))


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.get_closest_marker("unsanitized")]
    if processes.SANITIZER and left_out:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def deadline():
    signal.alarm(TEST_SECONDS)
    yield
    signal.alarm(0)


@pytest.fixture(autouse=True)
def races(monkeypatch):
    """Fails on any report of ThreadSanitizer, also from a daemon that is killed or detaches."""
    if processes.SANITIZER != "thread":
        yield
        return
    with tempfile.TemporaryDirectory(prefix="ninepin-") as reports:
        os.chmod(reports, 0o1777)
        monkeypatch.setenv("TSAN_OPTIONS", f"{os.environ['TSAN_OPTIONS']} log_path={reports}/race")
        yield
        text = "".join(path.read_text() for path in pathlib.Path(reports).iterdir())
    assert not text, text


@pytest.fixture
def scratch():
    """A directory that every user can enter, with a path short enough for sockets."""
    path = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-"))
    path.chmod(0o755)
    yield path
    subprocess.run(["chmod", "-R", "u+rwx", path], stderr=subprocess.DEVNULL)
    subprocess.run(["rm", "-rf", "--one-file-system", path], check=True)


@pytest.fixture
def export(scratch):
    """It belongs to the user that a default server acts as. What a test puts there does not, until
    processes.hand_over()."""
    path = scratch / "export"
    path.mkdir()
    processes.hand_over(path)
    return path


@pytest.fixture
def cleanup(scratch):
    """An ExitStack that unwinds before the scratch directory goes."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(scratch, export, cleanup):
    """serve(*flags, **options) starts ninepind; see processes.Server."""
    def start(*flags, exports=(export,), **options):
        return cleanup.enter_context(processes.Server(scratch, exports, flags, **options))
    return start


@pytest.fixture
def diod(scratch, export, cleanup):
    return cleanup.enter_context(processes.Diod(scratch, export))


@pytest.fixture
def mount(scratch, cleanup):
    """mount(server, *options) mounts with ninepin-mount; see processes.Mount."""
    def start(server, *options):
        return cleanup.enter_context(processes.Mount(scratch, server, options))
    return start


@pytest.fixture
def guestless(scratch, export, cleanup):
    """guestless(*flags) starts ninepin-virtiofsd on the export, or on `server`, and mounts it from
    a front end with no guest; see guestless.Guestless. Its `daemon` is the back end."""
    def start(*flags, server=None, boot=True, prefix=(), **options):
        daemon = cleanup.enter_context(Virtiofsd(scratch, server or export, flags, prefix))
        front_end = Guestless(daemon, **options)
        cleanup.callback(front_end.close)
        cleanup.callback(daemon.stop)
        if boot:
            front_end.boot().mount()
        return front_end
    return start


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
