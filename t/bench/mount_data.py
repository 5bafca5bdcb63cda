"""The files that the programs on a mount work on. All are generated, from fixed seeds."""
import base64
import hashlib
import json
import os
import random
import string
from collections.abc import Callable
from pathlib import Path
from threading import RLock

import rig
from rig import KIB, MIB, processes

FILES_PER_DIRECTORY = 20
FILES_PER_PACKAGE = 8
NEEDLE = "needle"


def scaled(count: int, least: int = 1) -> int:
    return max(least, round(count * rig.SCALE))


def write_big(path: Path, mebibytes: int) -> None:
    block = random.Random(1).randbytes(MIB)
    with open(path, "wb") as file:
        file.writelines(block for _ in range(mebibytes))


class Data:
    """Originals, outside any export. Each is made when a row first needs it, on any thread."""

    def __init__(self, home: Path, size: int, files: int) -> None:
        self.home = home
        self.mebibytes = scaled(size // MIB)
        self.files = scaled(files, FILES_PER_DIRECTORY)
        self.packages = scaled(10)
        self.modules = scaled(20)
        self.lock = RLock()
        # The files belong to the user that root is squashed to, which git would refuse.
        (home / "gitconfig").write_text("[safe]\ndirectory = *\n"
                                        "[user]\nname = bench\nemail = bench@example.org\n")
        self.environment = {
            **os.environ, "LC_ALL": "C", "MAKEFLAGS": "", "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": str(home / "gitconfig"), "npm_config_cache": str(home / "npm"),
            "npm_config_offline": "true", "npm_config_audit": "false", "npm_config_fund": "false",
            "npm_config_update_notifier": "false"}

    def once(self, name: str, make: Callable[[Path], object]) -> Path:
        with self.lock:
            if not (self.home / name).exists():
                make(self.home / name)
        return self.home / name

    def shell(self, script: str, *arguments: object) -> None:
        processes.run("sh", "-ec", script, "-", *arguments, env=self.environment)

    def tree(self) -> Path:
        """Text files of up to 15 KiB. Every tenth has the NEEDLE."""
        def make(top: Path) -> None:
            seeded = random.Random(2)
            text = "".join(seeded.choices(string.ascii_uppercase + "    \n", k=MIB))
            for index in range(self.files):
                directory = top / f"directory-{index // FILES_PER_DIRECTORY}"
                directory.mkdir(parents=True, exist_ok=True)
                start, size = seeded.randrange(MIB // 2), seeded.randint(1, 15 * KIB)
                ending = "" if index % 10 else NEEDLE
                (directory / f"file-{index}").write_text(text[start:start + size] + ending)
        return self.once("tree", make)

    def archive(self) -> Path:
        return self.once("tree.tar",
                         lambda path: rig.run("tar", "-cf", path, "-C", self.tree(), "."))

    def repository(self) -> Path:
        """The tree as one packed commit, checked out."""
        script = 'cp -r "$1" "$2"; cd "$2"; git init -q; git add .; git commit -qm tree; git gc -q'
        return self.once("repository", lambda path: self.shell(script, self.tree(), path))

    def package(self, name: str) -> dict[str, str]:
        """Packs an npm package, and returns its entry for a lock file."""
        top, packed = self.home / "packages" / name / "package", self.home / f"packages/{name}.tgz"
        (top / "lib").mkdir(parents=True)
        (top / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        for index in range(FILES_PER_PACKAGE - 1):
            (top / f"lib/part-{index}.js").write_text(f"exports.part = {index};\n" * 200)
        rig.run("tar", "-czf", packed, "-C", top.parent, "package")
        digest = base64.b64encode(hashlib.sha512(packed.read_bytes()).digest()).decode()
        return {"version": "1.0.0", "resolved": f"file:{packed}", "integrity": f"sha512-{digest}"}

    def node_project(self) -> Path:
        def make(top: Path) -> None:
            entries = {name: self.package(name)
                       for name in (f"package-{index}" for index in range(self.packages))}
            project = {"name": "project",
                       "dependencies": {name: entry["resolved"] for name, entry in entries.items()}}
            installed = {f"node_modules/{name}": entry for name, entry in entries.items()}
            top.mkdir()
            (top / "package.json").write_text(json.dumps(project))
            (top / "package-lock.json").write_text(
                json.dumps({"lockfileVersion": 3, "packages": {"": project, **installed}}))
        return self.once("node-project", make)

    def c_project(self) -> Path:
        """A program whose modules each include up to five of its headers."""
        def make(top: Path) -> None:
            (top / "include").mkdir(parents=True)
            for index in range(self.modules):
                includes = "".join(f'#include "module-{other}.h"\n'
                                   for other in range(max(0, index - 4), index + 1))
                below = f"count_{index - 1}()" if index else "0"
                (top / f"include/module-{index}.h").write_text(f"int count_{index}(void);\n")
                (top / f"module-{index}.c").write_text(
                    f"#include <stdio.h>\n{includes}"
                    f"int count_{index}(void) {{ return {below} + 1; }}\n")
            last = self.modules - 1
            (top / "main.c").write_text(f'#include <stdio.h>\n#include "module-{last}.h"\n'
                                        f'int main(void) {{ printf("%d", count_{last}()); }}\n')
            (top / "Makefile").write_text("CFLAGS = -O2 -MMD -Iinclude\n"
                                          "main: $(patsubst %.c,%.o,$(wildcard *.c))\n")
        return self.once("c-project", make)
