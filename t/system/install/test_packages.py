"""The programs work when installed from a git clone, the tarball or the .deb, the source gone."""
import json
import os
import re
import shutil
import types

import pytest

from machine import Machine
from processes import SOURCE, run, tool, with_every_package

pytestmark = pytest.mark.unsanitized
# Folders such as people have. automake takes the second for the source, but not for the build.
ODD = "my files (é, 100%); a:b [1]*!"
ODDER = "Bob's \"R&D\" #1 $x"


def install(source, build, prefix, environment):
    """Builds without optimising, since that is not what is tested and takes most of the time."""
    run(source / "quickstart", env={**environment, "NINEPIN_BUILD": str(build), "CFLAGS": "-O0"})
    run("make", "-C", build, "install", f"prefix={prefix}")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """What the last commit builds: two prefixes and a package."""
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("needs root and /dev/fuse")
    if not (SOURCE / ".git").exists():
        pytest.skip("needs a git checkout")
    tool("dh")
    top = tmp_path_factory.mktemp("packages")
    clone, unpacked = top / "source" / ODD, top / "source" / ODDER
    build, environment = clone / "build", with_every_package(top)
    unpacked.mkdir(parents=True)
    run("git", "clone", "--depth=1", SOURCE.as_uri(), clone)
    install(clone, build, top / "clone", environment)
    run("make", "-C", build, "deb", env={**os.environ, "DEB_BUILD_OPTIONS": "noopt"})
    run("tar", "--strip-components=1", "-xf", *build.glob("ninepin-*.tar.gz"), cwd=unpacked)
    install(unpacked, top / "source/built elsewhere", top / "tarball", environment)
    deb = shutil.move(*build.glob("ninepin_*.deb"), top)
    shutil.rmtree(top / "source")
    yield types.SimpleNamespace(top=top, deb=deb)
    shutil.rmtree(top)


@pytest.fixture
def machine(built, scratch):
    with Machine(scratch) as machine:
        machine.run("mkdir export mnt")
        yield machine


@pytest.fixture
def debian(built, machine):
    """A machine with the package installed, and serving."""
    machine.copy_on_write("/usr", "/etc", "/var")
    machine.run('dpkg --no-triggers -i "$1"', built.deb)
    machine.serve("/usr/bin/ninepind", "--no-root-squash", "share=export")
    return machine


def mount_and_verify(machine, bin_directory):
    machine.run("""
        "$1/ninepin-mount" 127.0.0.1:5640 mnt
        "$1/ninepin-verify" --size 4m mnt/data
        umount mnt
        "$1/ninepin-verify" --size 4m --verify_only --server 127.0.0.1:5640 data
        "$1/ninepin" cat 127.0.0.1:5640 data | cmp - export/data""", bin_directory)
    assert (machine.home / "export/data").stat().st_size == 4 << 20


def start_by_descriptor(machine, prefix):
    """Finds the virtio-fs back end as libvirt does. It must in turn find its ninepind."""
    text = machine.run('cat "$1/share/qemu/vhost-user/70-ninepin-virtiofsd.json"', prefix)
    descriptor = json.loads(text)
    assert descriptor["binary"] == f"{prefix}/bin/ninepin-virtiofsd"
    capabilities = json.loads(machine.run('"$1" --print-capabilities', descriptor["binary"]))
    assert capabilities == {"type": descriptor["type"], "features": descriptor["features"]}
    machine.run("""
        "$1" --socket-path socket --shared-dir export &
        until test -S socket; do kill -0 $!; sleep 0.02; done
        kill $!
        wait $!""", descriptor["binary"])


@pytest.mark.parametrize("origin", ["clone", "tarball"])
def test_installed_from_source(built, machine, origin):
    prefix = built.top / origin
    machine.serve(prefix / "bin/ninepind", "--no-root-squash", "export")
    mount_and_verify(machine, prefix / "bin")
    start_by_descriptor(machine, prefix)
    unit = (prefix / "lib/systemd/system/ninepind.service").read_text()
    assert f"ExecStart={prefix}/bin/ninepind " in unit
    assert os.access(re.search(r"^ExecStop=-(.*)", unit, re.MULTILINE)[1], os.X_OK)
    assert {page.name for page in prefix.glob("share/man/*/*")} == \
        set(run("git", "ls-tree", "--name-only", "HEAD:man", cwd=SOURCE).stdout.split()) - \
        {"local.mk"} - {path.name for path in SOURCE.glob("man/*.svg")}


def test_installed_from_the_package(debian):
    mount_and_verify(debian, "/usr/bin")
    start_by_descriptor(debian, "/usr")
    assert debian.run("systemd-analyze verify --man=no ninepind.service ninepind.socket "
                      "ninepin-notify@mnt.service") == ""
    assert debian.run("find /etc/systemd -name 'ninepind.*'") == ""
    assert "libfuse" not in debian.run("ldd /usr/bin/ninepin")


def test_the_configuration_file_is_the_administrators(built, debian):
    assert debian.run("""
        file=/etc/ninepin/ninepind.conf
        cmp $file /usr/share/ninepin/ninepind.conf
        echo mine >$file
        dpkg --no-triggers -i "$1" >log; cat $file
        dpkg --no-triggers --remove ninepin &>log; cat $file
        dpkg --no-triggers --purge ninepin &>log; find /etc -name '*ninepin*'
        """, built.deb) == "mine\nmine\n"


# It stands in for systemd, and notes what it is asked to do to a unit.
SYSTEMCTL = """#!/bin/sh
case $* in
*MainPID*) cat /run/main-pid ;;
*stop* | *start*) echo "$*" >>/run/asked ;;
esac
"""


@pytest.mark.parametrize("running, policy, hands_over, asked", [
    ("$(pgrep --oldest -x ninepind)", 0, True, ""),
    ("$(pgrep --oldest -x ninepind)", 101, False, ""),
    ("0", 0, False, ""),
    ("$$", 0, False, "try-restart ninepind.service\n"),
], ids=["running", "forbidden", "stopped", "too old"])
def test_an_upgrade(running, policy, hands_over, asked, built, debian):
    (debian.home / "export/f").write_text("still here\n")
    output = debian.run(f"""
        mkdir -p /run/systemd/system; touch /run/asked; echo {running} >/run/main-pid
        install <(echo "$2") /usr/bin/systemctl
        install <(printf '#!/bin/sh\\nexit {policy}\\n') /usr/sbin/policy-rc.d
        mount -t ninepin -o noreconnect,cache=none 127.0.0.1:5640 mnt
        dpkg --no-triggers -i "$1" &>log
        cat mnt/f /run/asked""", built.deb, SYSTEMCTL)
    assert output == f"still here\n{asked}"
    programs = debian.run("for pid in $(pgrep -x ninepind); do readlink /proc/$pid/exe; done")
    assert ("/usr/bin/ninepind" in programs.splitlines()) == hands_over


def test_lintian_finds_no_error(built):
    assert "E: " not in run(tool("lintian"), "--allow-root", "--fail-on=error", built.deb).stdout


@pytest.mark.parametrize("kind", ["ninepin", "fuse.ninepin-mount"])
def test_mount_and_fstab(debian, kind):
    (debian.home / "export/f").write_text("served\n")
    assert debian.run("""
        mount -t "$1" 127.0.0.1:5640 mnt -o aname=share
        echo more >>mnt/f
        umount mnt
        echo "127.0.0.1:5640 $PWD/mnt $1 aname=share,ro,noatime,_netdev,nofail,x-a.b 0 0" >fstab
        mount --all --fstab fstab
        mount --all --fstab fstab
        cat mnt/f
        touch mnt/g 2>/dev/null || echo read-only
        umount mnt
        ls mnt""", kind) == "served\nmore\nread-only\n"


def test_a_fake_or_failed_mount_mounts_nothing(debian):
    assert "no export" in debian.run("mount -t ninepin 127.0.0.1:5640 mnt -o aname=x", status=32)
    debian.run("mount --fake -t ninepin 127.0.0.1:5640 mnt; ! mountpoint mnt")
