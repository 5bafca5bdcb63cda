"""The package under a real systemd, in an emulated Debian: `make check-systemd`."""
import re

import pytest

import systemd_guest
from processes import BUILD, SOURCE, run

# The last release whose server cannot hand over, and whose package has no configuration file.
RELEASED = "63292ee"
SHARE = "[export share]\npath = /srv/share\nno-root-squash = yes\n"
SOCKET, LISTEN = "127.0.0.1:5640", "127.0.0.1:564"
KERNEL_OPTIONS = "trans=tcp,port=5640,aname=share"


@pytest.fixture(scope="module")
def package():
    return max(BUILD.glob("ninepin_*.deb"), key=lambda path: path.stat().st_mtime)


@pytest.fixture(scope="module")
def next_package(package, tmp_path_factory):
    """The same, with a later version."""
    tree = tmp_path_factory.mktemp("next") / "tree"
    run("dpkg-deb", "--raw-extract", package, tree)
    run("sed", "-i", "/^Version:/s/$/+1/", tree / "DEBIAN/control")
    run("dpkg-deb", "--build", tree)
    return tree.with_suffix(".deb")


@pytest.fixture(scope="module")
def released():
    return systemd_guest.package_of_commit(RELEASED)


@pytest.fixture(scope="module")
def system(package, released):
    return systemd_guest.system_for(package, released)


@pytest.fixture
def debian(root, scratch, system):
    with systemd_guest.Debian(scratch, system) as guest:
        guest.run("mkdir -p /srv/{share,other} /mnt/{fuse,kernel,manual}; echo hi >/srv/share/f")
        yield guest
        print(guest.run("journalctl --no-pager --unit={'ninepind*','mnt-*','*-writer*'}"))


def write(debian, path, text, mode=">"):
    debian.run(f"cat {mode}{path} <<'END'\n{text}\nEND")


def configure(debian, text):
    write(debian, "/etc/ninepin/ninepind.conf", text)


def enable_as_the_readme_says(debian):
    [command] = re.findall(r"^ +# (systemctl enable .*)", (SOURCE / "README").read_text(), re.M)
    debian.run(command)


def show(debian, name, unit="ninepind.service"):
    return debian.run(f"systemctl show --value --property={name} {unit}").strip()


def await_service(debian, state):
    debian.run(f"until [[ $(systemctl show -P SubState ninepind) == {state} ]]; do sleep 0.1; done",
               seconds=60)


def read(debian, address, aname="share", status=0):
    return debian.run(f"ninepin cat --aname {aname} {address} f", status, seconds=60)


def serving_program(debian):
    """The program file of the one process that is in the sandbox."""
    [program] = debian.run("""
        for pid in $(</sys/fs/cgroup/system.slice/ninepind.service/cgroup.procs); do
            if grep -qs '^Seccomp:.2' /proc/$pid/status; then readlink /proc/$pid/exe; fi
        done""").splitlines()
    return program


def test_install_enable_reload_and_purge(debian, package):
    debian.install(package)
    assert debian.run("systemctl is-enabled ninepind{,.socket}", 1).split() == ["disabled"] * 2
    assert show(debian, "ActiveState") == "inactive"

    write(debian, "/etc/ninepin/ninepind.conf", f"listen = {LISTEN}\n{SHARE}", ">>")
    enable_as_the_readme_says(debian)
    assert serving_program(debian) == "/usr/bin/ninepind"
    assert [read(debian, address) for address in (LISTEN, SOCKET)] == ["hi\n"] * 2

    pid = show(debian, "MainPID")
    debian.run(f"mount -t 9p -o {KERNEL_OPTIONS} 127.0.0.1 /mnt/kernel; echo new >/srv/other/f")
    configure(debian, f"listen = {LISTEN}\n{SHARE}[export other]\npath = /srv/other")
    debian.run("systemctl reload ninepind")
    assert read(debian, LISTEN, "other") == "new\n"
    configure(debian, f"{SHARE}raed-only = yes")
    debian.run("systemctl reload ninepind", 1)
    assert 'unknown key "raed-only"' in debian.run("journalctl --sync; journalctl -u ninepind")
    assert read(debian, LISTEN, "other") == "new\n"
    assert debian.run("cat /mnt/kernel/f; umount /mnt/kernel") == "hi\n"
    assert (show(debian, "MainPID"), show(debian, "ActiveState")) == (pid, "active")

    debian.run("dpkg --purge ninepin")
    assert debian.run("pgrep ninepind || find /etc -name '*ninepin*'") == ""
    assert show(debian, "ActiveState", "ninepind.socket") == "inactive"


def test_the_socket_alone_starts_the_server_and_outlasts_a_bad_start(debian, package):
    debian.install(package)
    configure(debian, f"listen = {LISTEN}\n{SHARE}")
    debian.run("systemctl enable --now ninepind.socket")
    await_service(debian, "running")
    assert read(debian, LISTEN) == "hi\n"

    # The second is wrong usage to the server, which has an exit status of its own.
    for spoil in "rm ninepind.conf", "echo listen = 0.0.0.0:564 | cat - good >ninepind.conf":
        debian.run(f"cd /etc/ninepin; cp ninepind.conf good; {spoil}")
        debian.run("systemctl restart ninepind", 1)
        # More failed starts than systemd's default limit allows.
        for _ in range(6):
            read(debian, SOCKET, status=1)
        assert show(debian, "ActiveState", "ninepind.socket") == "active"
        debian.run("cd /etc/ninepin; mv good ninepind.conf")
        await_service(debian, "running")
        assert read(debian, SOCKET) == "hi\n"


def test_an_upgrade_hands_over(debian, package, next_package):
    debian.install(package)
    configure(debian, SHARE)
    enable_as_the_readme_says(debian)
    pid = show(debian, "MainPID")
    # Neither client reconnects, and nothing could open the removed files again.
    output = debian.run(f"""
        mount -t 9p -o {KERNEL_OPTIONS} 127.0.0.1 /mnt/kernel
        mount -t ninepin -o noreconnect {SOCKET} /mnt/fuse
        exec 5>/mnt/kernel/a 6>/mnt/fuse/b 7</srv/share/a 8</srv/share/b
        echo before >&5; echo before >&6; rm /srv/share/[ab]
        dpkg --install {debian.copy_in(next_package)} >/tmp/dpkg.log
        echo after >&5; echo after >&6; exec 5>&- 6>&-
        cat <&7; cat <&8; cat /mnt/kernel/f /mnt/fuse/f""")
    assert output.split() == ["before", "after"] * 2 + ["hi"] * 2
    assert serving_program(debian) == "/usr/bin/ninepind"
    assert (show(debian, "MainPID"), show(debian, "ActiveState")) == (pid, "active")

    configure(debian, "nonsense")
    assert "the old ninepind goes on serving" in debian.install(next_package)
    assert serving_program(debian) == "/usr/bin/ninepind (deleted)"
    assert debian.run("cat /mnt/kernel/f; umount /mnt/kernel /mnt/fuse") == "hi\n"

    configure(debian, SHARE)
    debian.run("systemctl stop ninepind{.socket,}")
    debian.install(next_package)
    assert [show(debian, "ActiveState", f"ninepind.{kind}") for kind in ("service", "socket")] == \
        ["inactive"] * 2


@pytest.mark.parametrize("unit", ["ninepind.socket", "ninepind.service"])
def test_an_upgrade_from_the_released_package_restarts(unit, debian, released, next_package):
    debian.install(released)
    configure(debian, SHARE)
    debian.run(f"systemctl enable --now {unit}; mount -t ninepin {SOCKET} /mnt/fuse")
    pid = show(debian, "MainPID")
    debian.install(next_package)
    assert show(debian, "ActiveState") == "active" and show(debian, "MainPID") != pid
    assert serving_program(debian) == "/usr/bin/ninepind"
    assert debian.run("cat /etc/ninepin/ninepind.conf /mnt/fuse/f") == f"{SHARE}\nhi\n"
    assert debian.run("cd /etc/systemd/system; ls *.wants | grep ninepin") == f"{unit}\n"


FSTAB = f"""
{LISTEN} /mnt/fuse ninepin aname=share,_netdev,x-systemd.after=ninepind.service 0 0
127.0.0.1 /mnt/kernel 9p {KERNEL_OPTIONS},cache=loose,_netdev,x-systemd.after=ninepind.socket 0 0
"""
# It takes its time to stop, and holds no file open that would keep a mount busy.
WRITER = """
[Unit]
RequiresMountsFor=/mnt/{name}
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=sh -c 'sleep {seconds}; echo last >/mnt/{name}/{name}'
"""


def test_mounts_from_fstab_come_after_the_server_and_go_before_it(debian, package):
    debian.install(package)
    configure(debian, f"listen = {LISTEN}\n{SHARE}")
    enable_as_the_readme_says(debian)
    write(debian, "/etc/fstab", FSTAB, ">>")
    # Only the first is ordered against the server, so the others must outlast it.
    for name, seconds in {"fuse": 1, "kernel": 8, "manual": 8}.items():
        write(debian, f"/etc/systemd/system/{name}-writer.service",
              WRITER.format(name=name, seconds=seconds))
    debian.power_cycle()
    assert debian.run("systemctl is-system-running; cat /mnt/{fuse,kernel}/f").split() == [
        "running", "hi", "hi"]

    debian.run(f"""mount -t 9p -o {KERNEL_OPTIONS},cache=loose 127.0.0.1 /mnt/manual
        systemctl start {{fuse,kernel,manual}}-writer""")
    debian.power_cycle()
    assert debian.run("cd /srv/share; grep -s . fuse kernel manual || true").split() == [
        "fuse:last", "kernel:last", "manual:last"]
    assert not re.search("Failed unmounting /mnt|timed out", debian.run("journalctl --boot=-1"))
