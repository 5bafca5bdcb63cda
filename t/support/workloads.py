"""What real programs do on a share in a guest, checked there and on the host."""
import os
import pathlib
import stat
import tempfile

from processes import program, run

AS_USER = "setpriv --reuid=4001 --regid=4001 --groups=4500"


class Work:
    """A new directory in `export`, which the guest has on /mnt/TAG. `host` is its path on the
    server's side. Each script ends with the command `afterwards`."""

    def __init__(self, guest, tag, export, afterwards=""):
        self.guest, self.tag, self.afterwards = guest, tag, afterwards
        self.host = pathlib.Path(tempfile.mkdtemp(dir=export))
        self.host.chmod(0o755)
        os.chown(self.host, export.stat().st_uid, export.stat().st_gid)

    def run(self, script):
        return self.guest.run(f"cd /mnt/{self.tag}/{self.host.name}\n{script}\n{self.afterwards}")


def tar_with_links_owners_and_xattrs(work):
    io = work.guest.io
    scratch = pathlib.Path(tempfile.mkdtemp(dir=work.guest.home))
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
    run(*tar.split(), "-cf", io / "in.tar", "tree", cwd=scratch)

    work.run(f"{tar} -xpf /io/in.tar; {tar} -cf /io/out.tar tree")
    run(*tar.split(), "-cf", scratch / "host.tar", "tree", cwd=work.host)
    assert (scratch / "host.tar").read_bytes() == (io / "in.tar").read_bytes()
    assert (io / "out.tar").read_bytes() == (io / "in.tar").read_bytes()


def as_another_user_of_the_host(work, acls=False):
    """The guest's user 1000 works in a repository of the host's user 1001, to whom it is mapped."""
    run("git", "init", "-q", "--template=", work.host)
    (work.host / "notes").write_text("host\n")
    run("chown", "-R", "1001:1001", work.host)
    assert work.run(f"""setpriv --reuid=1000 --regid=1000 --clear-groups env HOME=/ sh -ec '
        echo guest >>notes
        git add notes
        git -c user.name=test -c user.email=test@example.org -c maintenance.auto=false commit -qm a
        chown 1000:1000 notes
        stat -c %u:%g . notes .git/index
        {"setfacl -m u:1000:r,g:1000:r notes; getfacl -cn notes | grep 1000" if acls else ""}'
        """).split() == ["1000:1000"] * 3 + ["user:1000:r--", "group:1000:r--"] * acls
    assert (work.host / "notes").read_text() == "host\nguest\n"
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in work.host.rglob("*")} == \
        {(1001, 1001)}
    if acls:
        assert {"user:1001:r--", "group:1001:r--"} < \
            set(run("getfacl", "-cn", work.host / "notes").stdout.split())


def git(work):
    assert work.run("""
        git="git -c user.name=test -c user.email=test@example.org -c maintenance.auto=false"
        $git init -q --template= -b main
        echo one >a; echo two >b
        $git add .; $git commit -qm first
        echo three >>b; $git commit -qam second
        $git repack -qad; $git checkout -q HEAD^; cat a b""") == "one\ntwo\n"
    on_host = ["env", f"GIT_DIR={work.host}/.git", "git"]  # named, since another user may own it
    run(*on_host, "fsck", "--strict")
    assert run(*on_host, "show", "main:b").stdout == "two\nthree\n"


def sqlite(work, journal):
    assert work.run(f"""sqlite3 db 'pragma journal_mode={journal}; create table t(x);
        insert into t select value from generate_series(1, 5000);
        delete from t where x > 4000; select sum(x) from t'""") == f"{journal}\n8002000\n"
    assert run("sqlite3", work.host / "db", "pragma integrity_check; select sum(x) from t").stdout \
        == "ok\n8002000\n"


def user_with_a_supplementary_group(work):
    assert work.run(f"""
        install -d -g 4500 -m 2770 team; install -d -m 700 private
        {AS_USER} sh -c 'echo mine >team/f; echo more >>team/f; chmod 400 team/f; cat team/f
            touch private/f 2>/dev/null || echo refused'""") == "mine\nmore\nrefused\n"
    status = (work.host / "team/f").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777, status.st_size) == \
        (4001, 4500, 0o400, 10)


def verify(work):
    job = "--rw randwrite --bs 64k --size 4m"
    work.run(f"ninepin-verify {job} --end_fsync=1 data")
    run(program("ninepin-verify"), *job.split(), "--verify_only", work.host / "data")


def open_files_survive_renames_and_unlinks(work):
    assert work.run("""
        mkdir a; echo old >a/f; exec 4<a/f 5>>a/g; mv a b; rm b/f
        echo new >&5; exec 5>&-; cat - b/g <&4""") == "old\nnew\n"


def overlayfs_with_its_upper_layer_on_the_share(work):
    (work.host / "lower/d").mkdir(parents=True)
    for name in ("kept", "changed", "removed", "moved", "d/hidden"):
        (work.host / "lower" / name).write_text(f"{name}\n")
    assert work.run("""
        mkdir upper work both
        mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work both
        trap 'umount both' EXIT
        (cd both; echo again >>changed; mv moved new; rm -r removed d; mkdir d
         sleep 1.1  # so that the guest revalidates the dentries
         ls -A d .; cat changed new)""") == \
        ".:\nchanged\nd\nkept\nnew\n\nd:\nchanged\nagain\nmoved\n"
    assert (work.host / "lower/changed").read_text() == "changed\n"
    assert (work.host / "upper/changed").read_text() == "changed\nagain\n"
    for name in ("removed", "moved"):
        whiteout = (work.host / "upper" / name).lstat()
        assert stat.S_ISCHR(whiteout.st_mode) and whiteout.st_rdev == 0


# Those that work over both 9P and virtio-fs, where the guest's root may set owners.
COMMON = [tar_with_links_owners_and_xattrs, git, user_with_a_supplementary_group, verify,
          open_files_survive_renames_and_unlinks]
