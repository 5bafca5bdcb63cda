"""Compares what watcher.py sees through a mount with what it sees on the host."""
import contextlib
import json
import os
import pathlib
import random
import shutil
import subprocess
import sys
import tempfile

import watcher
from mounted import PROMPTLY
from processes import run, wait_for

# As in client/notify/command.h.
REPLAY_GID, REPLAY_ATTACH, REPLAY_NEXT = 4294967209, 0x80083901, 0xD0003902
NAME_EVENTS = {"CREATE", "DELETE", "MOVED_FROM", "MOVED_TO"}
# Requests that change nothing on the server. Tlopen can, but the host's watcher would see that.
# Tflush is the ping with which a mount times a link that seems slow.
HARMLESS = {"Tversion", "Tattach", "Tresume", "Tstatfs", "Twalk", "Tgetattr", "Twatch", "Tchanges",
            "Tlopen", "Tread", "Treaddir", "Treaddirplus", "Treadlink", "Tclunk", "Tbarrier",
            "Tflush"}
# Each runs in a directory with "file", "other" and "sub/inner", beside an unwatched "../outside".
SCRIPTS = {
    "create": "echo new >new",
    "create empty": "mknod pipe p; ln -s file link; mkdir new",
    "append": "echo more >>file",
    "overwrite": "printf NEW | dd of=sub/inner conv=notrunc status=none",
    "truncate": "truncate -s 1 file",
    "chmod": "chmod 444 file; chmod 711 sub; chmod 775 .",
    "delete": "rm file",
    "delete a tree": "rm -r sub",
    "rename": "mv file new",
    "rename across": "mv file sub/new",
    "rename a directory": "mv sub new; echo more >>new/inner",
    "replace": "mv other file",
    "save as vim does": "mv file file~; echo new >file; rm file~",
    "save as sed does": "echo new >sed.tmp; chmod 644 sed.tmp; mv sed.tmp file",
    "come and go": "echo brief >brief; mv brief briefer; rm briefer",
    "move out": "mv file sub ../outside/",
    "move in": "mkdir ../outside/tree; echo new >../outside/new; mv ../outside/* .",
    "odd names": "touch 'a b' \"$(printf 'c\\nd')\" \"$(printf %0255d 0)\" -- -e",
}


class Events(watcher.Inotify):
    def until(self, kind, name, seconds=PROMPTLY):
        """The kinds and names of the events up to that one."""
        seen = []
        while (kind, name) not in seen:
            events = self.read(seconds)
            assert events, f"no {kind} for {name!r} after {seen[-20:]}"
            seen += [event[1:3] for event in events]
        return seen

    def so_far(self, host):
        """All events up to a change that is made now, in a watched directory of the host's."""
        os.mknod(host / "last")
        seen = self.until("CREATE", "last")
        (host / "last").unlink()
        self.until("DELETE", "last")
        return seen[:seen.index(("CREATE", "last"))]


def lay_out(parent):
    """Returns a directory for one of SCRIPTS."""
    for directory in "outside", "top/sub":
        (parent / directory).mkdir(parents=True)
    for name in "file", "other", "sub/inner":
        (parent / "top" / name).write_text(f"old {name}")
    return parent / "top"


def tree_of(top):
    paths = [top, *(path for path in top.rglob("*") if not path.name.startswith("round-"))]
    return {str(path.relative_to(top)): watcher.describe(path) for path in paths}


def times_of(top):
    return {path: (status.st_mtime_ns, status.st_ctime_ns)
            for path in [top, *top.rglob("*")] for status in [path.lstat()]}


class Watching(contextlib.ExitStack):
    """Watchers of `top` on the host and of the same directory through a mount, which is `mounted`.
    With a Vm, that is a path in its guest."""

    def __init__(self, top, mounted, vm=None):
        super().__init__()
        self.top, self.rounds = top, 0
        home = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory(dir=vm and vm.top)))
        self.reports = home / "host", home / "mount"
        for directory in self.reports:
            directory.mkdir()
        self.start(top, self.reports[0])
        if vm:
            shutil.copy(watcher.__file__, home)
            there = f"/host/{home.name}"
            pid = vm.guest.run(f"python3 -S {there}/watcher.py {mounted} {there}/mount "
                               f"2>{there}/mount/log >&2 & echo $!")
            self.callback(vm.guest.run, f"kill {pid.strip()} || :")
        else:
            self.start(mounted, self.reports[1])
        self.await_reports()

    def start(self, path, reports):
        with open(reports / "log", "w") as log:
            process = self.enter_context(subprocess.Popen(
                [sys.executable, "-S", watcher.__file__, path, reports], stderr=log))
        self.callback(process.kill)

    def await_reports(self):
        self.on_host, self.on_mount = map(self.await_report, self.reports)

    def await_report(self, directory):
        report, log = directory / str(self.rounds), directory / "log"
        wait_for(lambda: report.exists() or log.exists() and "Error" in log.read_text(),
                 f"the watcher on the {directory.name}", 60)
        assert report.exists(), log.read_text()
        return json.loads(report.read_text())

    def finish_round(self):
        """Checks all that has happened since the last round. Returns the mount's events."""
        self.rounds += 1
        os.mknod(self.top / f"round-{self.rounds}")
        times = times_of(self.top)
        self.await_reports()
        assert self.on_mount["tree"] == self.on_host["tree"] == tree_of(self.top)
        assert names_in(self.on_mount["events"]) == names_in(self.on_host["events"])
        assert times_of(self.top) == times
        return self.on_mount["events"]

    def check_script(self, script):
        run("sh", "-ec", script, cwd=self.top)
        events = self.finish_round()
        assert events and without_repeats(events) == without_repeats(self.on_host["events"])


def names_in(events):
    """The events that change names, with the cookies numbered in order of appearance."""
    cookies = {0: 0}
    return [(kind, path, cookies.setdefault(cookie, len(cookies)))
            for kind, path, cookie in events if kind in NAME_EVENTS]


def without_repeats(events):
    """The host's own IN_DELETE_SELF comes only when the server lets go of the directory."""
    return list(dict.fromkeys((kind, path) for kind, path, _ in events if kind != "DELETE_SELF"))


def change_at_random(top, chance, arrivals):
    """Makes one change, which depends only on the tree, `chance` and this round's `arrivals`."""
    paths = sorted(path for path in top.rglob("*") if not path.name.startswith("round-"))
    directories = [top, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    path = chance.choice(paths) if paths else top / "none"
    place = chance.choice(directories) / chance.choice("abcdef")
    text = str(chance.random())[:chance.randrange(12)]
    away = top.parent / "outside" / chance.choice("ab")

    def write(target, mode):
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | mode, 0o644),
                  "w") as file:
            file.write(text)

    def move(source):
        """inotify merges two IN_MOVED_TO in a row for one name, whatever their cookies."""
        if place not in arrivals:
            arrivals.add(source.rename(place))
    changes = [
        (5, lambda: write(place, os.O_EXCL)), (2, lambda: write(path, os.O_TRUNC)),
        (2, lambda: write(path, os.O_APPEND)), (2, lambda: write(path, 0)), (3, place.mkdir),
        (1, lambda: place.symlink_to("nowhere")), (5, lambda: move(path)),
        (1, lambda: path.chmod(chance.choice([0o755, 0o775, 0o757]))), (2, path.unlink),
        (1, path.rmdir), (.5, lambda: shutil.rmtree(path)), (.5, lambda: path.rename(away)),
        (1, lambda: move(away))]
    with contextlib.suppress(OSError):
        chance.choices([change for _, change in changes], [weight for weight, _ in changes])[0]()


def check_random_changes(watching, twin, seed, rounds, around_each=contextlib.nullcontext):
    """`twin` is for the same changes with no mount."""
    twin = lay_out(twin)
    chances = random.Random(seed), random.Random(seed)
    seen = set()
    for _ in range(rounds):
        for top, chance in zip((twin, watching.top), chances):
            arrivals = set()
            with around_each():
                for _ in range(chance.choice([1, 5, 40])):
                    change_at_random(top, chance, arrivals)
        seen |= {kind for kind, _, _ in watching.finish_round()}
        assert tree_of(watching.top) == tree_of(twin)
    assert seen >= NAME_EVENTS | {"MODIFY", "CLOSE_WRITE"}
