"""Mounts and file flags on the host's side of an export. All need root; `cleanup` undoes them."""
import time

from processes import SERVED, hand_over, run, tool


def mount_on(cleanup, path, *arguments):
    if not path.is_file():
        path.mkdir(exist_ok=True)
    run("mount", *arguments, path)
    # The test may have unmounted it already.
    cleanup.callback(run, "umount", "--lazy", "--no-canonicalize", path, status=None)
    return path


def add_disk(cleanup, path):
    """A new file system, which belongs to the user that a default server acts as."""
    return mount_on(cleanup, path, "-t", "tmpfs", "-o", "uid=%d,gid=%d,mode=755" % SERVED, "none")


def add_disk_image(cleanup, image, path, *mkfs_options):
    """An ext4 in the file `image`, which gets data only when the kernel writes it out."""
    run(tool("mkfs.ext4"), "-q", *mkfs_options, "-E", "root_owner=%d:%d" % SERVED, image, "8m")
    return mount_on(cleanup, path, "-o", "loop", image)


def add_disk_without_birth_times(cleanup, scratch, path):
    """An ext4, which gives a removed file's inode number to the next new file."""
    return add_disk_image(cleanup, scratch / "image", path, "-I", "128")


def bind_read_only(cleanup, source, path):
    return mount_on(cleanup, path, "--bind", "-o", "ro", source)


def add_overlay(cleanup, scratch, path, files):
    """An overlayfs whose lower layer has these files, each containing "old"."""
    layers = add_disk(cleanup, scratch / "layers")
    for name in "lower", "upper", "work":
        (layers / name).mkdir()
    for name in files:
        (layers / "lower" / name).parent.mkdir(exist_ok=True)
        (layers / "lower" / name).write_text("old")
    hand_over(layers)
    time.sleep(0.02)  # birth times move by clock ticks, and a copy-up is to get a later one
    return mount_on(cleanup, path, "-t", "overlay", "none", "-o",
                    f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work")


def make_append_only(cleanup, path):
    run(tool("chattr"), "+a", path)
    cleanup.callback(run, tool("chattr"), "-a", path)


def with_accounts(directory):
    """A command prefix: the command has that directory's passwd and group in place of /etc's."""
    return ["unshare", "--mount", "sh", "-ec",
            'for f in passwd group; do mount --bind "$0/$f" "/etc/$f"; done; exec "$@"', directory]


def unmounts(path):
    """Whether umount succeeds, as it does only when nothing there is in use."""
    return run("umount", "--no-canonicalize", path, status=None).returncode == 0
