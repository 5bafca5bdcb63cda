"""./quickstart, on the programs that are already built. test_packages.py has it build them."""
import os
import re
import signal
import subprocess

import pytest

from processes import BUILD, SOURCE, is_mounted, run, tool, wait_for, with_every_package

# It runs the server with its sandbox.
pytestmark = pytest.mark.unsanitized
QUICKSTART = SOURCE / "quickstart"


@pytest.fixture
def environment(scratch):
    """One in which no package is missing. Afterwards, nothing may be left of the run."""
    (scratch / "tmp").mkdir()
    yield {**with_every_package(scratch), "TMPDIR": f"{scratch}/tmp", "NINEPIN_BUILD": str(BUILD)}
    assert not os.listdir(scratch / "tmp")
    assert run(tool("pgrep"), "-af", f"{scratch}/tmp", status=None).stdout == ""


@pytest.fixture
def fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")


def programs_run(output):
    return re.findall(r"^\$ (\S+)", output, re.MULTILINE)


def test_verifies_through_a_mount_and_directly(environment, fuse):
    output = run(QUICKSTART, env=environment).stdout
    assert programs_run(output) == ["ninepind", "ninepin-mount", "ninepin-verify", "ninepin-verify"]
    assert len(re.findall(r"256(\.0+)? ?MiB checked", output)) == 2


def test_without_fuse_says_so_and_verifies_directly(environment, root):
    hide_fuse = 'mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3 && exec "$0"'
    result = run("unshare", "--mount", "sh", "-c", hide_fuse, QUICKSTART, env=environment)
    assert "there is no /dev/fuse" in result.stderr
    assert programs_run(result.stdout) == ["ninepind", "ninepin-verify"]


def test_ctrl_c_cleans_up(environment, fuse, scratch):
    # Holds the script at a point where it has a server and a mount.
    (scratch / "bin/mountpoint").write_text("#!/bin/sh\nexit 1\n")
    (scratch / "bin/mountpoint").chmod(0o755)
    with subprocess.Popen(["env", "--default-signal=INT", QUICKSTART], env=environment,
                          start_new_session=True) as script:
        try:
            wait_for(lambda: any(is_mounted(scratch / "tmp" / name / "mnt")
                                 for name in os.listdir(scratch / "tmp")), "the mount")
        finally:
            os.killpg(script.pid, signal.SIGINT)
    assert script.returncode == 130


def test_it_installs_what_make_deb_needs(environment, scratch):
    tool("apt-get")
    control = (SOURCE / "common/packaging/debian/control").read_text()
    listed = re.search(r"^Build-Depends:(.*?)^\S", control, re.MULTILINE | re.DOTALL)[1]
    needed = {entry.split()[0].removesuffix("-compat") for entry in listed.split(",")}
    run(QUICKSTART, "install", "build", env=environment)
    assert needed | {"build-essential"} <= set((scratch / "asked").read_text().split())


def test_it_installs_the_tools_that_the_tests_name(environment, scratch):
    """A machine that has a tool for some other reason would not show that it is left out."""
    # Every Debian system has what is essential or required.
    installed = run(tool("dpkg-query"), "-Wf", "${Package} ${Essential} ${Priority}\n").stdout
    base = re.findall(r"^(\S+) (?:yes \S*|\S* required)$", installed, re.MULTILINE)
    run(QUICKSTART, "install", "build", "check", env=environment)
    brought = run(tool("apt-cache"), "depends", "--recurse", "--installed", "--important",
                  *base, *(scratch / "asked").read_text().split()).stdout
    packages = {*re.findall(r"^\w\S*", brought, re.MULTILINE)}
    left_out = {}
    for name in {name for file in (SOURCE / "t/system").rglob("*.py")
                 for name in re.findall(r'\btool\("([^"]+)"\)', file.read_text())}:
        # dpkg may know the file by its name outside /usr.
        pattern = "*" + os.path.realpath(tool(name)).removeprefix("/usr")
        owners = {*re.findall(r"^([^\s:]+):", run("dpkg-query", "-S", pattern, status=None).stdout,
                              re.MULTILINE)}
        if owners and not owners & packages:
            left_out[name] = owners
    assert not left_out


@pytest.mark.parametrize("character", "\\\"#$&'`\n")
def test_a_build_folder_that_automake_refuses_is_explained(environment, scratch, character):
    build = scratch / f"a{character}b"
    result = run(QUICKSTART, env={**environment, "NINEPIN_BUILD": str(build)}, status=1)
    assert "NINEPIN_BUILD=" in result.stderr and not build.exists()


def test_an_unknown_command_gives_the_usage():
    assert "Usage:" in run(QUICKSTART, "chekc", status=2).stderr
