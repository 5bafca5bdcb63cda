"""Boots this machine's release of Debian, with its own kernel and systemd. Needs root.

The disk image and the released package are made once, and kept in ~/.cache/ninepin/systemd; remove
that to start afresh. DEBIAN_MIRROR names the mirror, by default the one that apt uses."""
import hashlib
import os
import pathlib
import platform
import re
import shutil
import tempfile

import qemu
from processes import SOURCE, run, tool

CACHE = qemu.KERNELS.with_name("systemd")
AGENT = pathlib.Path(__file__).with_name("systemd-agent")
AGENT_UNIT = """
[Service]
ExecStart=/usr/local/bin/systemd-agent
[Install]
WantedBy=multi-user.target
"""
SYSTEM = ["dbus", "fuse3", "kmod", "linux-image-amd64", "procps", "systemd-sysv", "udev"]
SLOW = 3600


def workplace():
    CACHE.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=CACHE)


def package_of_commit(commit):
    package = CACHE / f"ninepin-{commit}.deb"
    if not package.exists():
        with workplace() as work:
            run("git", "archive", f"--output={work}/source.tar", commit, cwd=SOURCE)
            run("sh", "-ec", "tar -xf source.tar; autoreconf --install; ./configure; make deb",
                cwd=work, env={**os.environ, "DEB_BUILD_OPTIONS": "noopt"}, timeout=SLOW)
            shutil.move(*pathlib.Path(work).glob("ninepin_*.deb"), package)
    return package


def dependencies(package):
    return re.findall(r"(?:^|, )([^ ,\n]+)", run("dpkg-deb", "--field", package, "Depends").stdout)


def bootstrap(root, packages):
    mirror = os.environ.get("DEBIAN_MIRROR") or run(
        "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout.split()[0]
    # Its mounts end with the namespace, so that removing the tree cannot reach them.
    run("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
        tool("debootstrap"), "--variant=minbase", f"--include={','.join(packages)}",
        platform.freedesktop_os_release()["VERSION_CODENAME"], root, mirror, timeout=SLOW)
    shutil.rmtree(root / "var/cache/apt")
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/fstab").write_text("/dev/vda / ext4 defaults 0 0\n")
    shutil.copy(AGENT, root / "usr/local/bin")
    (root / "etc/systemd/system/agent.service").write_text(AGENT_UNIT)
    run("systemctl", f"--root={root}", "enable", "agent.service")


def system_for(*debs):
    """A folder with a kernel, its initrd, and a disk that has all that the packages depend on."""
    packages = sorted({*SYSTEM, *(name for deb in debs for name in dependencies(deb))})
    recipe = repr([packages, AGENT.read_text(), AGENT_UNIT])
    system = CACHE / f"system-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not system.exists():
        with workplace() as work:
            root, made = pathlib.Path(work, "root"), pathlib.Path(work, "made")
            bootstrap(root, packages)
            made.mkdir()
            for name in "vmlinuz", "initrd.img":
                shutil.copy(*root.glob(f"boot/{name}-*"), made / name)
            run(tool("mkfs.ext4"), "-q", "-d", root, made / "disk", "2g")
            made.rename(system)
    return system


class Debian(qemu.Emulator):
    """It has its own copy of the disk, and no network."""

    def __init__(self, scratch, system):
        super().__init__(scratch)
        run("cp", "--sparse=always", system / "disk", self.home)
        self.command += [
            "-kernel", f"{system}/vmlinuz", "-initrd", f"{system}/initrd.img",
            "-append", f"{qemu.KERNEL_ARGUMENTS} root=/dev/vda",
            "-drive", f"file={self.home}/disk,format=raw,if=virtio,cache=unsafe"]

    def copy_in(self, path):
        """Returns the copy's path in the guest."""
        shutil.copy(path, self.io)
        return f"/io/{path.name}"

    def install(self, package):
        """dpkg has no terminal, so it fails if it has a question."""
        return self.run(f"dpkg --install {self.copy_in(package)}")

    def power_cycle(self):
        self.send("systemctl poweroff")
        self.process.communicate(timeout=300)
        self.__enter__()
