"""The kernel's own 9P client, in emulated guests, against ninepind. Each kernel boots once."""
import contextlib
import fcntl
import os
import pathlib
import tempfile

import pytest

import workloads
from processes import BUILD, Server, run, wait_for
from qemu import FIRST_PORT, HOST, SERIES, Guest, lacking
from succession import Fragile, work_through_hand_overs
from workloads import AS_USER

pytestmark = pytest.mark.unsanitized
MODES = {"default": "", "mmap": ",cache=mmap", "loose": ",cache=loose"}
# QEMU connects as it starts, long before the guest speaks.
PATIENT = ["--handshake-timeout", "0"]


@pytest.fixture(scope="module", params=SERIES)
def guest(request):
    if need := "root" if os.geteuid() != 0 else lacking(request.param):
        pytest.skip(f"needs {need}")
    with contextlib.ExitStack() as stack:
        scratch = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-"))
        stack.callback(run, "rm", "-rf", scratch)
        scratch.chmod(0o755)
        for name in ("export", "mapped", "squashed", "ids", "moving"):
            (scratch / name).mkdir()
        (scratch / "squashed").chmod(0o1777)

        def serve(name, *flags, **options):
            return stack.enter_context(Server(scratch, [f"share={scratch / name}"],
                                              [*PATIENT, *flags], "tcp", **options)).address
        moving = stack.enter_context(
            Fragile(scratch, scratch / "moving", PATIENT, listen="tcp", squash_root=False))
        # The guest works as root, and sets owners and makes devices.
        servers = {**dict.fromkeys([*MODES, "kmount"], serve("export", squash_root=False)),
                   "mapped": serve("mapped", "--map-owners", squash_root=False),
                   "squashed": serve("squashed"), "moving": moving.address,
                   "ids": serve("ids", "--map-uid=1000:1001", "--map-gid=1000:1001")}
        guest = stack.enter_context(Guest(scratch, request.param, BUILD, list(servers.values()), {
            "qemu": f"path={scratch}/mapped,security_model=mapped-xattr"}))
        guest.top, guest.ports = scratch, {name: at for at, name in enumerate(servers, FIRST_PORT)}
        for name, options in {**MODES, "mapped": "", "squashed": "", "ids": "",
                              "moving": ""}.items():
            guest.run(f"mkdir /mnt/{name}; mount -t 9p {HOST} /mnt/{name} "
                      f"-o trans=tcp,port={guest.ports[name]},aname=share{options}")
        guest.moving = moving
        yield guest


@pytest.fixture(params=MODES)
def work(request, guest):
    # Under cache=loose, closing a file does not write it back.
    return workloads.Work(guest, request.param, guest.top / "export", afterwards="sync")


@pytest.mark.parametrize("workload", workloads.COMMON)
def test_workload(work, workload):
    workload(work)


def test_sqlite(work):
    # WAL needs a shared writable mapping, which the client refuses without a cache.
    workloads.sqlite(work, "delete" if work.tag == "default" else "wal")


def test_overlayfs_on_top(work):
    (work.host / "d").mkdir()
    for name in ("kept", "changed", "removed"):
        (work.host / "d" / name).write_text(f"{name}\n")
    assert work.run("""
        top=$(mktemp -d); mkdir $top/{upper,work,both}
        mount -t overlay overlay -o lowerdir=$PWD,upperdir=$top/upper,workdir=$top/work $top/both
        cd $top/both/d; echo again >>changed; rm removed; cat *
        cd /; umount $top/both""") == "changed\nagain\nkept\n"
    assert (work.host / "d/changed").read_text() == "changed\n"


def test_locks_conflict_with_the_host(work):
    attempt = "flock -n file echo granted || echo busy"
    with open(work.host / "file", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert work.run(attempt) == "busy\n"
    assert work.run(attempt) == "granted\n"


def test_a_default_server_squashes_root_only(guest):
    assert guest.run(f"cd /mnt/squashed; touch root; {AS_USER} touch user; stat -c %u root user") \
        == "65534\n4001\n"


def test_a_tree_of_qemus_mapped_model_reads_the_same(guest):
    listing = guest.run("""
        mkdir /mnt/qemu; mount -t 9p -o trans=virtio qemu /mnt/qemu; cd /mnt/qemu
        mkdir d; echo text >d/f; ln -s d/f link; mkfifo pipe; mknod device c 4 300
        chown -h 12:34 d d/f link device; chmod 2750 d; chmod 4400 d/f
        setfattr -n user.colour -v blue d/f
        for mount in qemu mapped; do
            cd /mnt/$mount; stat -c '%N %A %u:%g %t,%T' * d/f; cat link; getfattr -dm- d/f
        done""")
    ours, theirs = listing[len(listing) // 2:], listing[:len(listing) // 2]
    assert ours == theirs and "'link' -> 'd/f' lrwxrwxrwx 12:34" in ours
    assert not (guest.top / "mapped/link").is_symlink()


def test_id_maps(guest):
    workloads.as_another_user_of_the_host(workloads.Work(guest, "ids", guest.top / "ids"))


def test_programs_work_through_hand_overs(guest):
    work = workloads.Work(guest, "moving", guest.top / "moving")
    work_through_hand_overs(work, guest.moving, guest.top)


def test_a_mount_follows_an_export_that_is_made_again(guest):
    before = guest.moving.log().count("handed over to")
    run("rm", "-rf", guest.top / "moving")
    (guest.top / "moving").mkdir()
    (guest.top / "moving/f").write_text("new\n")
    wait_for(lambda: guest.moving.log().count("handed over to") > before, "the hand-over")
    assert guest.run("cd /mnt/moving; echo more >g; ls; cat f") == "f\ng\nnew\n"


def test_kmount(guest):
    (guest.top / "export/greeting").write_text("hello\n")
    output = guest.run(f"""
        mkdir /mnt/k
        ninepin kmount {HOST}:{guest.ports["kmount"]} /mnt/k -o ro,nosuid -o msize=65536
        cat /mnt/k/greeting; findmnt -no OPTIONS /mnt/k; umount /mnt/k""")
    assert output.startswith("hello\n")
    assert {"ro", "nosuid", "msize=65536", "trans=fd", "access=client"} <= \
        set(output.split()[1].split(","))


def test_vsock_and_exec_within_the_guest(guest):
    output = guest.run("""
        mkdir /tmp/served /mnt/vsock /mnt/exec; : >/tmp/log
        ninepind --listen vsock:5640 --allow vsock:1 --no-root-squash /tmp/served 2>>/tmp/log &
        until grep -q ': ready' /tmp/log; do
            kill -0 $! || { cat /tmp/log; exit 1; }
            sleep 0.1
        done
        ninepin kmount vsock:1:5640 /mnt/vsock --aname absent || true
        ninepin kmount vsock:1:5640 /mnt/vsock
        ninepin kmount 'exec:ninepind --listen stdio /tmp/served 2>/dev/null' /mnt/exec
        head -c 3000000 /dev/urandom >/tmp/data; cp /tmp/data /mnt/vsock
        cmp /tmp/data /mnt/exec/data; findmnt -no OPTIONS /mnt/vsock
        umount /mnt/vsock /mnt/exec; kill $!; wait $!""")
    assert "no such export: name one with --aname" in output and "msize=1048576" in output
