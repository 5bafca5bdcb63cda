"""A server whose successors can be made to fail, and real programs that work through it all."""
import itertools
import operator
import os
import signal

from guest_locks import is_free
from processes import BUILD, Server, has_ended, preloading, program, run, wait_for
from trouble import Faulty, clients, stopped

# As crash.c counts: three for the inheritance, four for the deposit, and six for the sessions.
STAGES = 13
SAYING_RESTORED, SAYING_SERVING = STAGES - 2, STAGES


def move_on(server, request="--upgrade"):
    """Hands over, and waits until the old process can no longer be what keeps anything alive."""
    old = server.pid
    server.replace(request)
    wait_for(lambda: has_ended(old), "the old server to end")


class Fragile(Server):
    """Serves `export` as "share", from a configuration file."""
    aname = "share"

    def __init__(self, scratch, export, flags=(), **options):
        self.export, self.config, self.plan = export, scratch / "fragile.conf", scratch / "crash"
        self.configure()
        super().__init__(scratch, [], ["--config", self.config, *flags],
                         env={**preloading(scratch, "t/support/crash.so"), "CRASH": str(self.plan)},
                         **options)

    def configure(self, before="", after=""):
        self.config.write_text(f"{before}[export share]\npath = {self.export}\n{after}")

    def plan_crash(self, stage, how=signal.SIGKILL):
        self.plan.write_text(f"{stage} {how.value}")

    def crash_at_each_stage(self, meanwhile):
        """Ends with a hand-over that succeeds, which shows that no stage was left out."""
        for stage in range(1, STAGES + 1):
            self.plan_crash(stage)
            self.replace(status=1)
            assert self.log().count("since the successor has died: Killed") == stage
            meanwhile()
        self.plan_crash(STAGES + 1)
        self.replace()
        self.plan.unlink()


class OnHost:
    """As workloads.Work, for the directory "work" on a mount of this machine."""

    def __init__(self, mounted, export):
        self.path, self.host = mounted.path / "work", export / "work"

    def run(self, script):
        return run("bash", "-euo", "pipefail", "-c", f"cd {self.path}\n{script}",
                   env={**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}, timeout=30).stdout


JOB = "--rw randwrite --bs 16k --size 1m"
START = f"""
    sqlite3 db 'create table t(x)'; : >held; : >commits; : >passes
    echo nameless >gone; exec 5<gone; rm gone
    job() {{ {{ ("$1") || echo "$1 failed with $?"; echo >>ended; }} &>"$1.log" </dev/null & }}
    verify() {{
        until [ -e stop ]; do
            ninepin-verify {JOB} --end_fsync=1 data >/dev/null || exit; echo >>passes
        done
    }}
    commit() {{
        until [ -e stop ]; do
            sqlite3 db "$(printf 'insert into t values (%s);' 1 2 3 4 5)" || exit; echo >>commits
        done
    }}
    hold() {{
        flock held sh -c ': >holding; until [ -e stop ]; do sleep 0.3; done' &&
            read -r text <&5 && [ "$text" = nameless ]
    }}
    job verify; job commit; job hold"""


def work_through_hand_overs(work, server, scratch):
    """Twenty hand-overs, of which every other one changes the configuration. Then more with a
    request that is stuck, and with successors that crash."""
    def text(name):
        return (work.host / name).read_text()

    def await_progress():
        def written():
            assert not text("verify.log") + text("commit.log") + text("hold.log")
            return [(work.host / name).stat().st_mtime_ns for name in ("data", "db")]
        before = written()
        wait_for(lambda: all(map(operator.ne, written(), before)), "the programs to go on", 120)
        with open(work.host / "held") as held:
            assert not is_free(held, "flock")

    changes = itertools.cycle([("max-fids = 50000\n", ""),
                               ("", f"[export b]\npath = {scratch}/b\n"),
                               ("payload = separate\n", "allow = uid:4001\n"), ("", "")])
    (scratch / "b").mkdir()
    work.run(START)
    try:
        wait_for(lambda: all((work.host / name).exists() for name in ("holding", "data")),
                 "the programs to start", 120)
        await_progress()
        for _ in range(10):
            move_on(server)
            await_progress()
            server.configure(*next(changes))
            move_on(server, "--reload")
            await_progress()
        hand_over_while_stuck(work, server, scratch, await_progress)
        server.crash_at_each_stage(await_progress)
    finally:
        (work.host / "stop").touch()
        wait_for(lambda: (work.host / "ended").exists() and text("ended") == "\n" * 3,
                 "the programs to end", 120)
    assert not text("verify.log") + text("commit.log") + text("hold.log")
    assert text("passes") and text("commits")
    run(program("ninepin-verify"), *JOB.split(), "--verify_only", work.host / "data")
    assert run("sqlite3", work.host / "db", "pragma integrity_check; select sum(x) from t").stdout \
        == f"ok\n{15 * len(text('commits'))}\n"
    with open(work.host / "held") as held:
        wait_for(lambda: is_free(held, "flock"), "the lock to go with its holder")


def hand_over_while_stuck(work, server, scratch, await_progress):
    # A lookup that hangs keeps the client's kernel from making files in that directory.
    (work.host / "aside").mkdir()
    with Faulty(scratch, work.host / "aside/dead") as faulty:
        (faulty.store / "slow").write_text("late")
        with stopped(faulty):
            work.run("cat aside/dead/slow &>late </dev/null &")
            wait_for(lambda: any(found["stuck_count"] for found in clients(server)), "it to hang")
            for _ in range(2):
                server.replace()
                await_progress()
            assert "1 of the connections stay with process" in server.log()
        wait_for(lambda: (work.host / "late").read_text() == "late", "the stuck read to end")
        wait_for(lambda: len(server.servers()) == 1, "the connection to follow")
