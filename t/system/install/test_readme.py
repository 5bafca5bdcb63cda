"""The README's examples, the indented lines that begin with "$ ", work for an ordinary user."""
import os
import re
import shutil

import pytest

from machine import Machine
from processes import BUILD, SOURCE

pytestmark = pytest.mark.unsanitized
# What a reader does by eye after starting a server.
AWAIT = """until grep -qx 'ninepind: ready' "$log"; do kill -0 $!; sleep 0.02; done"""


def examples():
    """Without quickstart's, which would run these very tests. CI runs those."""
    text = (SOURCE / "README").read_text().replace("\\\n", "")
    return [line for line in re.findall(r"^[ \t]+\$ (.*)", text, re.MULTILINE)
            if not line.startswith("./quickstart")]


def script():
    lines = ["set -x"]
    for line in examples():
        if server := re.fullmatch(r"(ninepind .*)& *(#.*)?", line):
            line = f'log=$(mktemp -p /run/user); {server[1]} 2>"$log" &\n{AWAIT}'
        lines.append(line)
    return "\n".join(lines)


def test_the_examples_run(root, scratch):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs /dev/fuse")
    assert any(line.startswith("ninepind ") for line in examples())
    with Machine(scratch) as machine:
        (machine.home / "bin").mkdir()
        for name in ("ninepind", "ninepin", "ninepin-mount", "ninepin-verify"):
            shutil.copy(BUILD / name, machine.home / "bin")
        machine.run("""
            # The device as distributions set it up, in this machine only.
            cp -a /dev/fuse /run/fuse; chmod 666 /run/fuse; mount --bind /run/fuse /dev/fuse
            install -d -o nobody home /run/user
            export PATH=$PWD/bin:$PATH HOME=$PWD/home
            cd
            setpriv --reuid=nobody --regid=nogroup --clear-groups bash -eo pipefail -c "$1"
            """, script())
