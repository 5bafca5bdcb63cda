"""The kernel's own 9P client, in emulated guests, against ninepind. Each kernel boots once."""
import contextlib
import fcntl
import os
import pathlib
import tempfile
import types

import pytest

from processes import BUILD, Server, program, run
from qemu import FIRST_PORT, HOST, SERIES, Guest, lacking

pytestmark = pytest.mark.unsanitized
MODES = {"default": "", "mmap": ",cache=mmap", "loose": ",cache=loose"}
# QEMU connects as it starts, long before the guest speaks.
PATIENT = ["--handshake-timeout", "0"]
AS_USER = "setpriv --reuid=4001 --regid=4001 --groups=4500"


@pytest.fixture(scope="module", params=SERIES)
def guest(request):
    if need := "root" if os.geteuid() != 0 else lacking(request.param):
        pytest.skip(f"needs {need}")
    with contextlib.ExitStack() as stack:
        scratch = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-"))
        stack.callback(run, "rm", "-rf", scratch)
        scratch.chmod(0o755)
        for name in ("export", "mapped", "squashed"):
            (scratch / name).mkdir()
        (scratch / "squashed").chmod(0o1777)

        def serve(name, *flags, **options):
            return stack.enter_context(Server(scratch, [f"share={scratch / name}"],
                                              [*PATIENT, *flags], "tcp", **options)).address
        # The guest works as root, and sets owners and makes devices.
        servers = {**dict.fromkeys([*MODES, "kmount"], serve("export", squash_root=False)),
                   "mapped": serve("mapped", "--map-owners", squash_root=False),
                   "squashed": serve("squashed")}
        guest = stack.enter_context(Guest(scratch, request.param, BUILD, list(servers.values()), {
            "qemu": f"path={scratch}/mapped,security_model=mapped-xattr"}))
        guest.top, guest.ports = scratch, {name: at for at, name in enumerate(servers, FIRST_PORT)}
        for name, options in {**MODES, "mapped": "", "squashed": ""}.items():
            guest.run(f"mkdir /mnt/{name}; mount -t 9p {HOST} /mnt/{name} "
                      f"-o trans=tcp,port={guest.ports[name]},aname=share{options}")
        yield guest


@pytest.fixture(params=MODES)
def work(request, guest):
    """A new directory: `run` runs a script in it, and `host` is its path on the server's side."""
    host = pathlib.Path(tempfile.mkdtemp(dir=guest.top / "export"))
    host.chmod(0o755)
    # Under cache=loose, closing a file does not write it back.
    return types.SimpleNamespace(
        host=host, mode=request.param,
        run=lambda script: guest.run(f"cd /mnt/{request.param}/{host.name}\n{script}\nsync"))


def test_tar_with_links_owners_and_xattrs(guest, work, scratch):
    tree = scratch / "tree"
    (tree / "sub").mkdir(parents=True)
    (tree / "sub/file").write_bytes(bytes(range(256)) * 1200)
    os.setxattr(tree / "sub/file", "user.colour", b"blue")
    os.chown(tree / "sub/file", 123, 456)
    (tree / "sub/file").chmod(0o4750)
    os.link(tree / "sub/file", tree / "hard")
    (tree / "soft").symlink_to("sub/file")
    (tree / "up").symlink_to("/etc/../nowhere")
    os.mkfifo(tree / "pipe")
    run("find", tree, "-exec", "touch", "-h", "-d", "@1000000000", "{}", "+")
    tar = "tar --xattrs --numeric-owner --sort=name --pax-option=delete=atime,delete=ctime"
    run(*tar.split(), "-cf", guest.io / "in.tar", "tree", cwd=scratch)

    work.run(f"{tar} -xpf /io/in.tar; {tar} -cf /io/out.tar tree")
    run(*tar.split(), "-cf", scratch / "host.tar", "tree", cwd=work.host)
    assert (scratch / "host.tar").read_bytes() == (guest.io / "in.tar").read_bytes()
    assert (guest.io / "out.tar").read_bytes() == (guest.io / "in.tar").read_bytes()


def test_git(work):
    assert work.run("""
        git="git -c user.name=test -c user.email=test@example.org -c maintenance.auto=false"
        $git init -q --template= -b main
        echo one >a; echo two >b
        $git add .; $git commit -qm first
        echo three >>b; $git commit -qam second
        $git repack -qad; $git checkout -q HEAD^; cat a b""") == "one\ntwo\n"
    run("git", "fsck", "--strict", cwd=work.host)
    assert run("git", "show", "main:b", cwd=work.host).stdout == "two\nthree\n"


def test_sqlite(work):
    # WAL needs a shared writable mapping, which the client refuses without a cache.
    journal = "delete" if work.mode == "default" else "wal"
    assert work.run(f"""sqlite3 db 'pragma journal_mode={journal}; create table t(x);
        insert into t select value from generate_series(1, 5000);
        delete from t where x > 4000; select sum(x) from t'""") == f"{journal}\n8002000\n"
    assert run("sqlite3", work.host / "db", "pragma integrity_check; select sum(x) from t").stdout \
        == "ok\n8002000\n"


def test_an_ordinary_user(work):
    assert work.run(f"""
        install -d -g 4500 -m 2770 team; install -d -m 700 private
        {AS_USER} sh -c 'echo mine >team/f; echo more >>team/f; chmod 400 team/f; cat team/f
            touch private/f 2>/dev/null || echo refused'""") == "mine\nmore\nrefused\n"
    status = (work.host / "team/f").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777, status.st_size) == \
        (4001, 4500, 0o400, 10)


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


def test_verify(work):
    job = "--rw randwrite --bs 64k --size 4m"
    work.run(f"ninepin-verify {job} --end_fsync=1 data")
    run(program("ninepin-verify"), *job.split(), "--verify_only", work.host / "data")


def test_locks_conflict_with_the_host(work):
    attempt = "flock -n file echo granted || echo busy"
    with open(work.host / "file", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert work.run(attempt) == "busy\n"
    assert work.run(attempt) == "granted\n"


def test_open_files_survive_renames_and_unlinks(work):
    assert work.run("""
        mkdir a; echo old >a/f; exec 4<a/f 5>>a/g; mv a b; rm b/f
        echo new >&5; exec 5>&-; cat - b/g <&4""") == "old\nnew\n"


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
