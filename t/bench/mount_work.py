"""What ordinary programs do on a mount. Each function takes one sample, checks the result on the
host, and returns a rate: bytes, reads, files, lines or runs a second.

Every sample has a new export and a new mount, which is what cold means; the server's page cache is
always warm."""
import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rig
from mount_data import FILES_PER_PACKAGE, NEEDLE, Data, write_big
from rig import MIB, processes


@dataclass
class Trial:
    """One sample's surroundings. `log` is the mount's, once it has ended."""
    data: Data
    export: Path
    way: rig.Way
    delay: float
    log: str = ""

    def copy(self, original: Path) -> Path:
        rig.run("cp", "-a", original, self.export)
        return self.export / original.name

    @contextlib.contextmanager
    def mounted(self) -> Iterator[Path]:
        rig.hand_over(self.export)
        rig.run("sync", "--file-system", self.export)
        with self.way(self.export, self.delay) as mount:
            yield mount.path
        self.log = mount.log()

    def run(self, script: str, directory: Path, *arguments: object) -> str:
        return processes.run("bash", "-eo", "pipefail", "-c", script, "-", *arguments,
                             cwd=directory, env=self.data.environment, timeout=900).stdout

    def timed(self, script: str, directory: Path, *arguments: object) -> tuple[float, str]:
        """The seconds that a script takes, without the start of its shell, and its output.

        The time includes an fsync of the directory, which waits for whatever was deferred."""
        rig.touch_free_memory()
        clocked = f"start=$EPOCHREALTIME; {script}; sync .; echo; echo $start $EPOCHREALTIME"
        output, _, times = self.run(clocked, directory, *arguments)[:-1].rpartition("\n")
        start, end = map(float, times.split())
        return end - start, output


Work = Callable[[Trial], float]


def write(trial: Trial) -> float:
    mebibytes = trial.data.mebibytes
    with trial.mounted() as path:
        seconds, _ = trial.timed("dd if=/dev/zero of=new bs=1M count=$1 conv=fsync", path,
                                 mebibytes)
        assert (trial.export / "new").stat().st_size == mebibytes * MIB
    return mebibytes * MIB / seconds


def read(trial: Trial) -> float:
    mebibytes = trial.data.mebibytes
    write_big(trial.export / "big", mebibytes)
    # The second read of a page moves it to the kernel's active list, which is paid for only once.
    trial.run("cat big big >/dev/null", trial.export)
    with trial.mounted() as path:
        seconds, report = trial.timed("dd if=big of=/dev/null bs=1M 2>&1", path)
    assert f"\n{mebibytes * MIB} bytes" in report
    return mebibytes * MIB / seconds


def read_directly(trial: Trial) -> float:
    write_big(trial.export / "big", trial.data.mebibytes)
    with trial.mounted() as path:
        report = rig.run(processes.tool("fio"), "--name=random", f"--filename={path}/big",
                         "--readonly", "--rw=randread", "--bs=4k", "--direct=1", "--invalidate=0",
                         "--ioengine=libaio", "--iodepth=32", "--time_based",
                         f"--runtime={round(1000 * rig.SCALE)}ms", "--output-format=json")
    return json.loads(report)["jobs"][0]["read"]["iops"]


def make_tree(script: str, source: Path, trial: Trial) -> float:
    with trial.mounted() as path:
        seconds, _ = trial.timed(script, path, source)
        rig.run("diff", "-r", "--exclude=.git", trial.export / "new", trial.data.tree())
    return trial.data.files / seconds


def extract(trial: Trial) -> float:
    return make_tree('mkdir new; tar -xf "$1" --no-same-owner -C new', trial.data.archive(), trial)


def clone(trial: Trial) -> float:
    return make_tree('git clone -q --no-local "$1" new', trial.data.repository(), trial)


def remove(trial: Trial) -> float:
    tree = trial.copy(trial.data.tree())
    with trial.mounted() as path:
        seconds, _ = trial.timed("rm -r tree", path)
        assert not tree.exists()
    return trial.data.files / seconds


def scan(script: str, trial: Trial, warm: bool = False) -> float:
    """The script must print what it prints in the export itself."""
    trial.copy(trial.data.tree())
    expected = trial.run(script, trial.export)
    with trial.mounted() as path:
        if warm:
            trial.run(script, path)
        seconds, output = trial.timed(script, path)
    assert output == expected
    return trial.data.files / seconds


list_long = partial(scan, "ls -lR tree | wc -l")
archive = partial(scan, "tar -c tree | wc -c")  # tar reads no file if it writes to /dev/null
find = partial(scan, "find tree -type f -size +8k | wc -l")
grep = partial(scan, f"grep -r {NEEDLE} tree | wc -l")


def warm(work: Callable[..., float]) -> Work:
    return partial(work, warm=True)


def add_lines(script: str, trial: Trial) -> float:
    """As many lines as there are files, to a log that exists already."""
    lines = trial.data.files
    (trial.export / "log").write_text("0\n")
    with trial.mounted() as path:
        seconds, _ = trial.timed(script, path, lines)
        assert (trial.export / "log").read_text().split() == list(map(str, range(lines + 1)))
    return lines / seconds


append = partial(add_lines, "for ((i = 1; i <= $1; i++)); do echo $i; done >>log")
reopen_and_append = partial(add_lines, "for ((i = 1; i <= $1; i++)); do echo $i >>log; done")


def install_packages(trial: Trial) -> float:
    project = trial.copy(trial.data.node_project())
    with trial.mounted() as path:
        seconds, _ = trial.timed('"$1" ci', path / project.name, processes.tool("npm"))
        scripts = list(project.glob("node_modules/*/lib/*.js"))
    assert len(scripts) == trial.data.packages * (FILES_PER_PACKAGE - 1)
    return 1 / seconds


def git_status(trial: Trial, warm: bool = False) -> float:
    """With one file changed. Inode numbers and owners differ from those in the index, and differ
    between contenders, so git is told to go by size and mtime."""
    repository = trial.copy(trial.data.repository())
    (repository / "directory-0/file-0").write_text("changed\n")
    script = "git -c core.checkStat=minimal -c core.trustCtime=false status --porcelain"
    trial.run(script, repository)
    with trial.mounted() as path:
        if warm:
            trial.run(script, path / repository.name)
        seconds, output = trial.timed(script, path / repository.name)
    assert output == " M directory-0/file-0\n"
    return 1 / seconds


def build(trial: Trial) -> float:
    project = trial.copy(trial.data.c_project())
    with trial.mounted() as path:
        seconds, _ = trial.timed("make -j2", path / project.name)
        assert f" T count_{trial.data.modules - 1}\n" in rig.run("nm", project / "main")
    return 1 / seconds
