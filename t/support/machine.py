"""A make-believe machine: private mounts, network, processes, host name and /run. Needs root."""
import contextlib
import pathlib
import subprocess
import tempfile

from processes import run, tool

# A copy of another test's mount would keep that alive after its unmounting, so the copies go.
DROP_COPIES = """
findmnt -rno TARGET | grep "^$1/ninepin" | sort -r | xargs -r umount --lazy --no-canonicalize
"""
# A prefix for a command that is not to hear of other tests' mounts.
OWN_MOUNTS = ["unshare", "--mount", "sh", "-c", DROP_COPIES + 'shift; exec "$@"', "sh",
              tempfile.gettempdir()]
INIT = DROP_COPIES + """
mount -t tmpfs run /run && ip link set lo up && hostname "$2" && echo ready && read -r
"""


class Machine:
    """Every process and mount in it ends with it."""

    def __init__(self, scratch, name="localhost"):
        self.home = pathlib.Path(tempfile.mkdtemp(dir=scratch, prefix="machine-"))
        self.home.chmod(0o755)
        self.name = name

    def __enter__(self):
        tool("ip")
        self.init = subprocess.Popen(
            ["unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--kill-child",
             "--mount-proc", "bash", "-c", INIT, "init", tempfile.gettempdir(), self.name],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.init.stdout.readline() == "ready\n"
        self.network = f"/proc/{self.init.pid}/ns/net"
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.init.communicate(timeout=60)
        self.init.kill()
        self.init.wait()

    def run(self, script, *arguments, status=0, **options):
        """Runs a script in `home` under bash -euo pipefail, and returns all its output. What the
        script leaves in the background goes on running."""
        with tempfile.NamedTemporaryFile("r", dir=self.home, errors="replace") as output:
            result = run("nsenter", "--target", self.init.pid, "--mount", "--net", "--uts",
                         f"--pid=/proc/{self.init.pid}/ns/pid_for_children",
                         "sh", "-c", 'cd "$0" && log=$1 && shift && exec "$@" >>"$log" 2>&1',
                         self.home, output.name, "bash", "-euo", "pipefail", "-c", script, "script",
                         *arguments, status=None, stdin=subprocess.DEVNULL, **options)
            text = result.stderr + output.read()
        assert status in (None, result.returncode), f"{result.returncode} from\n{script}\n{text}"
        return text

    def copy_on_write(self, *directories):
        """Keeps changes to system directories inside this machine."""
        self.run(r"""for top; do
            mkdir -p /run/changes$top/{upper,work}
            mount -t overlay overlay "$top" \
                -o "lowerdir=$top,upperdir=/run/changes$top/upper,workdir=/run/changes$top/work"
        done""", *directories)

    def serve(self, *command):
        """Starts a command that runs ninepind, and waits until that is ready."""
        self.run("""log=$(mktemp -p .)
            "$@" 2>"$log" &
            until grep -qx 'ninepind: ready' "$log"; do
                kill -0 $! || { cat "$log"; exit 1; }
                sleep 0.02
            done""", *command)
