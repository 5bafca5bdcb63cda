"""Runs tests as a user without privileges, on a machine where every user may use FUSE."""
import os
import re
import sys

import pytest

from machine import Machine
from processes import BUILD, SOURCE, tool

UID = 4200
# All of this is private to the Machine. The trees are bound where the user can reach them.
SCRIPT = """
uid=$1 source=$2 build=$3; shift 3
mknod -m 666 /run/fuse c $(stat -c '0x%t 0x%T' /dev/fuse)
mount --bind /run/fuse /dev/fuse
{ cat /etc/passwd; echo "ordinary:x:$uid:$uid::$PWD:/bin/sh"; } >/run/passwd
mount --bind /run/passwd /etc/passwd
mkdir /run/source /run/build
mount --bind "$source" /run/source
mount --bind "$build" /run/build
chown "$uid:$uid" .
export HOME=$PWD TMPDIR=$PWD NINEPIN_BUILD=/run/build PYTHONDONTWRITEBYTECODE=1
cd /run/source/t/system/mount
setpriv --reuid="$uid" --regid="$uid" --clear-groups --inh-caps=-all "$@"
"""


def run_as_ordinary_user(scratch, *tests):
    """Each is a pytest name such as "test_x.py::test_y". All must pass, and none may skip.

    That user runs the server, the mount, which then goes through fusermount3, and the test."""
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("needs root and /dev/fuse")
    tool("fusermount3")
    with Machine(scratch) as machine:
        report = machine.run(SCRIPT, UID, SOURCE, BUILD, sys.executable, "-m", "pytest", "-q",
                             *tests)
    assert re.search(r"^\d+ passed in ", report, re.MULTILINE), report
