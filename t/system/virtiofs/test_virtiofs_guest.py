"""ninepin-virtiofsd under real kernels. The tests of one kernel share a guest."""
import errno
import fcntl
import json
import os
import re
import shlex
import signal

import pytest

import qemu
import uml
import workloads
from guest_locks import LOCKS, Locker, is_free
from host_files import with_accounts
from links import SlowLink
from processes import BUILD, Server, program, run, tool, wait_for
from relay import Relay
from talk import as_user
from verifier import checked
from virtiofsd import Virtiofsd
from vm import Vm, skip_unless_possible
from workloads import AS_USER

pytestmark = pytest.mark.unsanitized
OWNER = 4200
AS_OWNER = ["setpriv", f"--reuid={OWNER}", f"--regid={OWNER}", "--clear-groups"]


@pytest.fixture(scope="module", params=qemu.SERIES)
def vm(request):
    with Vm(request.param) as vm:
        for tag, flags in {"auto": [], "never": ["--cache", "never"], "acl": ["--posix-acl"],
                           "always": ["--cache", "always"], "readonly": ["--readonly"]}.items():
            vm.attach(tag, vm.export(tag), *flags)
        for tag, flags in {"owner": [], "mapped": ["--map-owners"]}.items():
            vm.attach(tag, vm.export(tag, OWNER), *flags, prefix=AS_OWNER)
        vm.attach("ids", vm.export("ids", 1001), "--uid-map=:1000:1001:1:",
                  "--gid-map=:1000:1001:1:", "--posix-acl", prefix=as_user(1001))
        vm.attach("confined", vm.export("confined"), "--map-uid=1000:1001", "--map-gid=1000:1001",
                  "--posix-acl")
        vm.attach("translated", vm.export("translated"), "--translate-uid=map:1000:1001:1",
                  "--translate-gid=map:1000:1001:1", "--posix-acl")

        (vm.top / "passwd").write_text("alice:x:4001:4001::/:\nnobody:x:65534:65534::/:\n")
        (vm.top / "group").write_text("team:x:4500:alice\nnogroup:x:65534:\n")
        server = Server(vm.top, [vm.export("squashed")], prefix=with_accounts(vm.top))
        vm.attach("squashed", vm.enter_context(server))

        server = vm.enter_context(Server(vm.top, [vm.export("distant")], squash_root=False))
        vm.relay = vm.enter_context(Relay(vm.top, vm.enter_context(SlowLink(vm.top, server, .005))))
        vm.attach("distant", vm.relay)
        server = vm.enter_context(Server(vm.top, [vm.export("fast")], squash_root=False))
        vm.attach("fast", vm.enter_context(SlowLink(vm.top, server, .005)), "--cache", "fast")
        vm.boot()
        yield vm


@pytest.fixture
def work(vm):
    return vm.work("auto")


@pytest.fixture
def fast(vm):
    work = vm.work("fast")
    vm.guest.run(f"until [ -d /mnt/fast/{work.host.name} ]; do :; done")  # the link's delay
    return work


@pytest.fixture
def file(work):
    with open(work.host / "file", "w") as file:
        yield file


def on_host(work):
    """The same directory as a process of the host sees it, for a script in the guest."""
    return f"/host/{work.tag}/{work.host.name}"


def owners(path):
    return path.lstat().st_uid, path.lstat().st_gid


def sqlite(work):
    workloads.sqlite(work, "wal")


WORKLOADS = [*workloads.COMMON, sqlite, workloads.overlayfs_with_its_upper_layer_on_the_share]


# This comes first: once a guest has run many programs, its next boot can stall for a minute
# under emulation, even with no virtio-fs device.
def test_a_reboot_frees_locks_and_drops_waits(vm, work, file):
    contended = vm.work("auto")
    with open(contended.host / "file", "w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        assert Locker(contended, "lockf").said() == ["waiting"]
        assert Locker(work, "flock").said() == ["granted"] and not is_free(file, "flock")
        vm.guest.reset()
        try:
            wait_for(lambda: is_free(file, "flock"), "the lock to end, with nothing mounted")
        finally:
            vm.mount_all()
    locker = Locker(contended, "lockf")
    wait_for(lambda: "granted" in locker.said(), "the new guest to get the lock")
    work.run(f"kill {locker.pid}")
    workloads.verify(work)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_workload(work, workload):
    workload(work)


def test_a_temporary_file_can_be_given_a_name(work):
    work.run("""python3 -ISc 'import os
file = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600)
os.write(file, b"text")
os.link(str(file), "f", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))'""")
    assert [path.read_text() for path in work.host.iterdir()] == ["text"]


def test_pages_that_a_mapping_has_dirtied_are_no_hole(work):
    assert work.run("""truncate -s 1M f hole; python3 -ISc 'import mmap, os
file = os.open("f", os.O_RDWR)
mapping = mmap.mmap(file, 0)
mapping[:4] = b"text"
print(os.lseek(file, 0, os.SEEK_DATA), os.lseek(file, 0, os.SEEK_HOLE) >= 4)
print(os.lseek(os.open("hole", os.O_RDONLY), 0, os.SEEK_HOLE), flush=True)
os.system("cp f /tmp/copy; head -c4 /tmp/copy")'""") == "0 True\n0\ntext"


@pytest.mark.parametrize("tag", ["never", "always", "distant"])
@pytest.mark.parametrize("workload", [workloads.git, workloads.verify,
                                      workloads.overlayfs_with_its_upper_layer_on_the_share])
def test_workload_with_other_settings(vm, tag, workload):
    workload(vm.work(tag))


@pytest.mark.parametrize("workload", [workloads.git, workloads.verify,
                                      workloads.overlayfs_with_its_upper_layer_on_the_share])
def test_workload_with_cache_fast(fast, workload):
    fast.afterwards = "sync -f /mnt/fast"
    workload(fast)


# What the host does to a file that holds "old text", and what the guest must then read.
CHANGES = {"grown": ("echo more >>f", "old text\nmore\n"),
           "cut": ("echo cut >f", "cut\n"),
           "rewritten": ("echo new text 1<>f", "new text\n"),
           "replaced": ("echo another file >g; /busybox mv g f", "another file\n")}


@pytest.mark.parametrize("tag", ["auto", "never", "distant"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_open_sees_what_the_host_has_just_closed(vm, tag, change):
    work, (command, text) = vm.work(tag), CHANGES[change]
    (work.host / "f").write_text("old text\n")
    # These commands are quick enough to stay within the second for which the guest trusts
    # attributes. Programs such as tar copy as many bytes as fstat says.
    assert work.run(f"""
        here=$PWD; read -r _ <f; [ -s f ]
        cd {on_host(work)}; {command}; cd $here
        exec 4<f; /busybox stat -Lc %s /dev/fd/4; cat <&4""") == f"{len(text)}\n{text}"


@pytest.mark.parametrize("tag", ["auto", "never"])
def test_a_file_that_the_host_has_just_made_is_found_and_listed(vm, tag):
    work = vm.work(tag)
    assert work.run(f"""
        : >first; echo *; [ ! -e opened ]
        echo text >{on_host(work)}/opened; echo "$(<opened)"
        echo *; : >{on_host(work)}/listed; echo *""") == \
        "first\ntext\nfirst opened\nfirst listed opened\n"


def test_an_open_through_a_bind_mount_of_one_file(vm, work):
    # Linux 6.1 cannot be helped within its second.
    pause = "sleep 1.1" if vm.guest.series == "6.1" else ":"
    assert work.run(f"""
        echo old >f; bound=$(mktemp); mount --bind f $bound; read -r _ <$bound
        echo longer text >{on_host(work)}/f; {pause}; read -r line <$bound || :
        umount $bound; echo $line""") == "longer text\n"


FOLLOWER = """import os
writer = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
reader, seen = os.open("log", os.O_RDONLY), b""
if os.fork() == 0:
    for _ in range(300):
        os.write(writer, b"x" * 10)
    os._exit(0)
while len(seen) < 3000:
    seen += os.read(reader, 4096)
print(seen.count(b"x"))"""


def test_a_reader_that_follows_a_log_gets_what_is_appended(work):
    assert work.run(f"python3 -ISc {shlex.quote(FOLLOWER)}") == "3000\n"


def test_such_a_reader_does_so_on_a_fuse_mount_too(vm):
    """Here because the fault is one of kernels before 6.6, and this guest has one."""
    assert vm.guest.run(f"""
        top=$(mktemp -d); cd $top; mkdir export mount
        ninepin-mount 'exec:ninepind --listen stdio --no-root-squash export' mount &>log </dev/null
        (cd mount; python3 -ISc {shlex.quote(FOLLOWER)})
        umount mount""") == "3000\n"


def test_cache_never_shows_a_change_through_an_open_file(vm):
    work = vm.work("never")
    assert work.run(f"""
        printf 'one\\ntwo\\n' >f; exec 4<f; read -ru4 first
        printf 'ONE\\nTWO\\n' 1<>{on_host(work)}/f; read -ru4 second
        echo $first $second""") == "one TWO\n"


def test_cache_always_keeps_what_auto_gives_up_after_a_second(vm):
    auto, always = vm.work("auto"), vm.work("always")
    for work in auto, always:
        (work.host / "f").write_text("old\n")
    look = f"stat -c %s /mnt/auto/{auto.host.name}/f /mnt/always/{always.host.name}/f"
    assert vm.guest.run(f"""{look}
        echo more | tee -a {on_host(auto)}/f >>{on_host(always)}/f; sleep 1.1
        {look}""").split() == ["4", "4", "9", "4"]


@pytest.mark.parametrize("barrier", ["sync .", "sync -f .", "cd /; umount /mnt/fast"])
def test_with_cache_fast_the_host_has_everything_after_a_barrier(fast, barrier):
    assert fast.run(f"""
        mkdir new; for i in {{1..50}}; do echo $i >new/$i.tmp; done
        python3 -ISc 'import os
for i in range(1, 51):
    os.rename(f"new/{{i}}.tmp", f"new/{{i}}")'
        {barrier}; cat {on_host(fast)}/new/{{50..1}}
        mountpoint -q /mnt/fast || mount -t virtiofs fast /mnt/fast""").split() == [
        str(number) for number in range(50, 0, -1)]


NEW_FILES = """import os
os.mkdir("new")
for name in "abcde":
    status = os.fstat(os.open(f"new/{name}", os.O_CREAT | os.O_WRONLY))
    print(status.st_ino, status.st_ctime_ns)"""


def test_with_cache_fast_nothing_invented_is_shown(fast):
    shown = fast.run(f"python3 -ISc {shlex.quote(NEW_FILES)}")
    real = [(fast.host / "new" / name).stat() for name in "abcde"]
    assert shown.splitlines() == [f"{status.st_ino} {status.st_ctime_ns}" for status in real]


@pytest.mark.parametrize("change", CHANGES)
def test_with_cache_fast_the_hosts_change_shows(fast, change):
    command, text = CHANGES[change]
    assert fast.run("echo old text >f; sync .; cat f f") == "old text\n" * 2
    fast.run(f"cd {on_host(fast)}; {command}")
    wait_for(lambda: fast.run("cat f") == text, "the change", 10)


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_of_the_guest_excludes_the_host(work, file, kind):
    locker = Locker(work, kind)
    assert locker.said() == ["granted"] and not is_free(file, kind)
    work.run(f"kill {locker.pid}")
    wait_for(lambda: is_free(file, kind), "the lock to end with its process")


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_of_the_host_makes_the_guest_wait(work, file, kind):
    LOCKS[kind](file, fcntl.LOCK_EX)
    locker = Locker(work, kind)
    assert work.run("echo served >other; cat other") == "served\n"
    assert locker.said() == ["waiting"]
    LOCKS[kind](file, fcntl.LOCK_UN)
    wait_for(lambda: locker.said() == ["waiting", "granted"], "the guest to get the lock")
    work.run(f"kill {locker.pid}")


@pytest.mark.parametrize("granted", ["while stopped", "afterwards"])
def test_stop_and_continue_with_a_lock_wait_pending(vm, work, file, granted):
    fcntl.flock(file, fcntl.LOCK_EX)
    locker = Locker(work, "flock")
    vm.guest.control("stop")
    try:
        if granted == "while stopped":
            fcntl.flock(file, fcntl.LOCK_UN)
            wait_for(lambda: not is_free(file, "flock"), "the server to take the lock")
    finally:
        vm.guest.control("cont")
    assert work.run("echo served >other; cat other") == "served\n"
    if granted == "afterwards":
        assert locker.said() == ["waiting"]
        fcntl.flock(file, fcntl.LOCK_UN)
    wait_for(lambda: locker.said() == ["waiting", "granted"], "the guest to get the lock")
    assert not is_free(file, "flock")
    work.run(f"kill {locker.pid}")


def test_unmount_and_mount_again(vm):
    work = vm.work("always")
    work.run("echo old >f; cat f; cd /; umount /mnt/always")
    (work.host / "f").write_text("changed meanwhile\n")
    vm.guest.run("mount -t virtiofs always /mnt/always")
    assert work.run("""cat f
        mount -o remount,ro ..; touch g 2>/dev/null || echo refused
        mount -o remount,rw ..; echo new >g""") == "changed meanwhile\nrefused\n"
    assert (work.host / "g").read_text() == "new\n"


def test_syncfs_follows_the_writes_to_a_file_that_is_still_open(vm):
    work = vm.work("distant")
    vm.relay.round_trips()
    # Any close would wait for the writes too, so the process that made them calls syncfs.
    work.run("""python3 -ISc 'import ctypes, os, sys
file = os.open("f", os.O_WRONLY | os.O_CREAT)
for _ in range(50):
    os.write(file, bytes(4096))
print(ctypes.CDLL(None).syncfs(file), os.stat(sys.argv[1]).st_size)' """
             f"{on_host(work)}/f >/tmp/result; sync -f .")
    assert work.run("cat /tmp/result") == "0 204800\n"
    kinds = [kind for kinds in vm.relay.round_trips() for kind in kinds]
    assert kinds.count("Tsyncfs") == 2 and "Twrite" not in kinds[kinds.index("Tsyncfs"):]


def test_a_server_that_squashes_root_honours_the_hosts_groups(vm):
    work = vm.work("squashed")
    work.host.chmod(0o1777)
    (work.host / "team").mkdir()
    os.chown(work.host / "team", 0, 4500)
    (work.host / "team").chmod(0o770)
    assert work.run(f"""
        touch root; touch team/root 2>/dev/null || echo refused
        {AS_USER} sh -c 'echo mine >team/f; chgrp 4500 team/f; cat team/*'""") == "refused\nmine\n"
    assert owners(work.host / "root") == (65534, 65534)
    assert owners(work.host / "team/f") == (4001, 4500)


def test_an_ordinary_users_daemon_makes_files_of_that_user(vm):
    work = vm.work("owner")
    work.host.chmod(0o777)
    assert work.run(f"""
        echo text >root; mkdir d; {AS_USER} sh -c 'cat root; echo text >user'
        chown 12 root 2>/dev/null || echo refused""") == "text\nrefused\n"
    assert {owners(work.host / name) for name in ("root", "d", "user")} == {(OWNER, OWNER)}
    sqlite(work)


def test_an_ordinary_users_daemon_with_map_owners_keeps_the_guests_owners(vm):
    work = vm.work("mapped")
    work.run(f"""
        install -d -g 4500 -m 2770 team; {AS_USER} sh -c 'echo text >team/f'
        mknod device c 4 300; chown 12:34 device; chmod 600 device
        cd /; umount /mnt/mapped; mount -t virtiofs mapped /mnt/mapped""")
    assert work.run("stat -c '%A %u:%g %t,%T' device team team/f").splitlines() == [
        "crw------- 12:34 4,12c", "drwxrws--- 0:4500 0,0", "-rw-r--r-- 4001:4500 0,0"]
    assert {owners(path) for path in work.host.rglob("*")} == {(OWNER, OWNER)}
    assert (work.host / "device").is_file()


@pytest.mark.parametrize("tag", ["auto", "mapped"])
def test_a_users_write_clears_setuid_even_if_root_opened_the_file(vm, tag):
    assert vm.work(tag).run(f"""
        touch by-root by-user; chmod 6755 *
        echo text >>by-root; {AS_USER} sh -c 'echo text' >>by-user
        stat -c %a by-root by-user""") == "6755\n755\n"


def test_readonly_holds_even_if_the_guest_mounts_for_writing(vm):
    work = vm.work("readonly")
    (work.host / "f").write_text("text\n")
    before = (work.host / "f").stat().st_ctime_ns
    changes = ["echo >>f", "echo >g", "rm f", "mv f g", "ln f g", "ln -s f g", "mkdir d",
               "chmod 0 f", "truncate -s0 f", "setfattr -n user.a f"]
    output = work.run("mount -o remount,rw ..; cat f; set +e\n" + "\n".join(changes) + "\n:")
    assert [line.rpartition(": ")[2] for line in output.splitlines()] == \
        ["text", *[os.strerror(errno.EROFS)] * len(changes)]
    assert os.listdir(work.host) == ["f"] and (work.host / "f").stat().st_ctime_ns == before


@pytest.mark.parametrize("tag, output", [("acl", "text\n"), ("auto", "refused\n")])
def test_an_acl_grants_access_only_with_posix_acl(vm, tag, output):
    work = vm.work(tag)
    (work.host / "f").write_text("text\n")
    run(tool("setfacl"), "--set", "u::rw,u:4001:r,g::-,o::-", work.host / "f")
    assert work.run(f"{AS_USER} cat f 2>/dev/null || echo refused") == output


def test_a_default_acl_that_the_guest_sets_beats_its_umask(vm):
    work = vm.work("acl")
    assert work.run("""umask 077; : >plain; setfacl -dm u:4001:rw,g::r,o::- .; : >f
        stat -c %a plain f""") == "600\n660\n"
    assert "user:4001:rw-\n" in run(tool("getfacl"), "-n", work.host / "f").stdout


def test_twenty_kills_of_the_server_go_unnoticed_by_verify(vm, work):
    daemon, job = vm.daemons["auto"], "--rw randwrite --bs 16k --size 4m"
    # Four passes for each file, so that most kills come while one is open.
    work.run(f"""(
        for ((n = 0; ; n++)); do
            ninepin-verify {job} --loops 4 --output-format json --output /io/verify-$n.json $n || :
            [ ! -e /io/enough ] || break
        done; : >/io/done) &>/io/verify.log &""")

    def activity():
        return [path.stat().st_mtime_ns for path in work.host.iterdir()]
    try:
        for _ in range(20):
            before = activity()
            wait_for(lambda: activity() != before, "the guest to write", 120)
            victim = wait_for(lambda: daemon.server_pid, "a server")
            reconnections = daemon.log().count("reconnected")
            os.kill(victim, signal.SIGKILL)
            wait_for(lambda: daemon.log().count("reconnected") > reconnections, "the reconnection")
    finally:
        (vm.guest.io / "enough").touch()
        wait_for((vm.guest.io / "done").exists, "the last pass", 120)
    assert (vm.guest.io / "verify.log").read_text() == ""
    for path in work.host.iterdir():
        report = json.loads((vm.guest.io / f"verify-{path.name}.json").read_text())
        assert report["exit_status"] == 0 and checked(report) == 16 << 20
        run(program("ninepin-verify"), *job.split(), "--loops=4", "--verify_only", path)


@pytest.fixture(scope="module")
def uml_vm():
    """Its daemon runs beside it in a QEMU guest, and reaches a ninepind on the host."""
    if need := uml.lacking():
        pytest.skip(f"needs {need}")
    with Vm(qemu.SERIES[-1]) as vm:
        server = Server(vm.top, [vm.export("uml")], ["--handshake-timeout", "0"], "tcp",
                        squash_root=False)
        vm.boot([vm.enter_context(server).address])
        vm.guest.run(f"""mkdir /mnt/uml
            ninepin-virtiofsd --socket-path /tmp/socket --tag uml \\
                --server {qemu.HOST}:{qemu.FIRST_PORT} &>/dev/console &
            until [ -e /tmp/socket ]; do kill -0 $!; sleep 0.1; done""")
        uml.take_over(vm.guest, "/tmp/socket")
        vm.guest.run("grep 'User Mode Linux' /proc/cpuinfo; mount -t virtiofs uml /mnt/uml")
        yield vm


@pytest.mark.parametrize("workload", WORKLOADS)
def test_workload_in_user_mode_linux(uml_vm, workload):
    workload(uml_vm.work("uml"))


def printed(daemon, label):
    return re.search(f"^ninepin-virtiofsd: +{label}: +(.*)", daemon.log(), re.MULTILINE)[1]


def test_the_printed_lines_work_as_pasted(scratch, export, cleanup):
    skip_unless_possible(qemu.SERIES[-1])
    (export / "greeting").write_text("hello\n")
    daemon = cleanup.enter_context(Virtiofsd(scratch, export, ["--tag", "Jo's files, too"],
                                             socket=scratch / "a socket, oddly named"))
    words = run("sh", "-c", f"printf '%s\\n' {printed(daemon, 'QEMU')}").stdout.splitlines()
    with qemu.Guest(scratch, qemu.SERIES[-1], BUILD, arguments=words) as guest:
        assert guest.run(f"{printed(daemon, 'in a guest')}\ncat /mnt/greeting") == "hello\n"
    assert daemon.process.wait(60) == 0


def test_the_log_says_when_qemu_does_not_share_its_memory(scratch, export, cleanup):
    skip_unless_possible(qemu.SERIES[-1])
    daemon = cleanup.enter_context(Virtiofsd(scratch, export))
    with qemu.Guest(scratch, qemu.SERIES[-1], BUILD,
                    arguments=qemu.virtiofs_devices({"share": daemon.socket})):
        wait_for(lambda: "memory is not shared" in daemon.log(), "the log line")
    assert "share=on" in daemon.log().partition("memory is not shared")[2]


@pytest.mark.parametrize("tag", ["ids", "confined", "translated"])
def test_id_maps(vm, tag):
    workloads.as_another_user_of_the_host(vm.work(tag), acls=True)


def test_a_root_that_is_not_mapped_is_nobody(vm):
    work = vm.work("confined")
    work.host.chmod(0o777)
    (work.host / "secret").touch(0o600)
    assert "Permission denied" in work.run("touch mine; ! cat secret")
    assert owners(work.host / "mine") == (65534, 65534)


def test_without_id_maps_git_distrusts_another_users_repository(work):
    run("git", "init", "-q", "--template=", work.host)
    run("chown", "-R", "1001:1001", work.host)
    with pytest.raises(RuntimeError, match="dubious ownership"):
        work.run("setpriv --reuid=1000 --regid=1000 --clear-groups env HOME=/ git status")
