"""The shape of the code: no include cycles, layers that point one way, and a pure cache.

A module is X.c with X.h. Each check returns its complaints, and is also tried on a made-up tree."""
import collections
import graphlib
import pathlib
import posixpath
import re

import pytest

from processes import BUILD, SOURCE, run, tool

pytestmark = pytest.mark.unsanitized

# Each stack names folders, top first. A file may include its own folder, and those that follow it
# in a stack. A subfolder is a layer of its own.
SHARED = ["proto", "common"]
FS = ["client/fs", "client/fs/ops/names", "client/fs/ops", "client/fs/events", "client/fs/services",
      "client/fs/core", "client/fs/cache", "client/notify", "client/rpc", *SHARED]
STACKS = [
    ["server", "server/handover", "server/net", "server/ops", "server/session", "server/fs",
     "server/sched", "server/quota", "server/config", "server/auth", "server/state", *SHARED],
    ["client/mount", *FS],
    ["client/virtiofs", "client/virtiofs/fuse", *FS],
    ["client/virtiofs", "client/virtiofs/fuse", "client/virtiofs/vhost", *SHARED],
    ["client/verify", "client/verify/coherence", "client/verify/files",
     "client/verify/report", "client/verify/stage", "client/verify/run",
     "client/verify/check", "client/verify/measure", "client/verify/access", "client/verify/config",
     "client/verify/engine", "client/verify/format", "client/verify/base", "client/rpc", *SHARED],
    ["client/cli", "client/cli/copy", "client/cli/top", "client/cli/base", "client/rpc", *SHARED],
]
MOST_MODULES = 20
LIBFUSE_USER = "client/mount"
CACHE = "client/fs/cache"
# All that the cache may call outside the project: no I/O and no clock.
PURE = {"malloc", "calloc", "realloc", "reallocarray", "free", "strdup", "strndup",
        "memchr", "memcmp", "memcpy", "memmove", "memset", "strchr", "strcmp", "strcpy", "strlen",
        "strncmp", "strnlen", "qsort", "bsearch", "abort", "__assert_fail", "__stack_chk_fail",
        "__stack_chk_guard", "_GLOBAL_OFFSET_TABLE_"}


def read_includes(top, folders):
    """What each C file includes: a file of the tree by its path there, any other as <name>."""
    def resolve(path, name):
        for found in path.parent / name, top / name:
            if found.is_file():
                return posixpath.relpath(found, top)
        return f"<{name}>"

    return {str(path.relative_to(top)):
            [resolve(path, name) for name in
             re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)]
            for folder in folders for path in sorted((top / folder).rglob("*.[ch]"))}


def own_includes(tree):
    return [(file, included) for file in tree for included in tree[file] if included[0] != "<"]


def module_of(file):
    return posixpath.splitext(file)[0]


def folder_of(file):
    return posixpath.dirname(file)


def is_below(file, folder):
    return file.startswith(folder + "/")


def cycles(tree):
    """The first that is found."""
    includers = collections.defaultdict(list)
    for file, included in own_includes(tree):
        if module_of(file) != module_of(included):
            includers[module_of(included)].append(module_of(file))
    try:
        graphlib.TopologicalSorter(includers).prepare()
    except graphlib.CycleError as error:
        return ["include cycle: " + " -> ".join(error.args[1])]
    return []


def unknown_folders(tree):
    unknown = set(map(folder_of, tree)).difference(*STACKS)
    return [f"{folder} is in no layer: add it to STACKS" for folder in sorted(unknown)]


def upward_includes(tree):
    allowed = {(upper, lower) for stack in STACKS for index, upper in enumerate(stack)
               for lower in stack[index:]}
    return [f"{file} includes {included}, which is not in a layer below it"
            for file, included in own_includes(tree)
            if (folder_of(file), folder_of(included)) not in allowed]


def includes_between_server_and_clients(tree):
    return [f"{file} includes {included}: what both need belongs in proto or common"
            for file, included in own_includes(tree)
            if {file.split("/")[0], included.split("/")[0]} == {"server", "client"}]


def crowded_folders(tree):
    counts = collections.Counter(map(folder_of, set(map(module_of, tree))))
    return [f"{folder} has {count} modules, more than {MOST_MODULES}"
            for folder, count in sorted(counts.items()) if count > MOST_MODULES]


def stray_libfuse(tree):
    """<linux/fuse.h> is the kernel's, and free to all."""
    return [f"{file} includes {included}, which only {LIBFUSE_USER} may"
            for file in tree for included in tree[file]
            if re.match("<(fuse|cuse)", included) and not is_below(file, LIBFUSE_USER)]


def symbols(build, file, which):
    """Those of a C file's object. automake gives some objects their target's name as a prefix."""
    path = build / file
    objects = [*path.parent.glob(f"{path.stem}.o"), *path.parent.glob(f"*-{path.stem}.o")]
    assert objects, f"{file} has not been compiled in {build}"
    newest = max(objects, key=lambda found: found.stat().st_mtime)
    listing = run(tool("nm"), "--extern-only", "--format=posix", which, newest).stdout
    return [line.split()[0] for line in listing.splitlines()]


def impure_calls(tree, build):
    """Follows calls into the shared folders, taking each object that they reach as a whole."""
    sources = [file for file in tree if file.endswith(".c")]
    reached = [file for file in sources if is_below(file, CACHE)]
    if not reached:
        return [f"{CACHE} has no C file"]
    homes = {name: file for file in sources if file in reached or folder_of(file) in SHARED
             for name in symbols(build, file, "--defined-only")}
    complaints = []
    for file in reached:  # which grows meanwhile
        for name in symbols(build, file, "--undefined-only"):
            if name in homes:
                if homes[name] not in reached:
                    reached.append(homes[name])
            # _FORTIFY_SOURCE turns memcpy into __memcpy_chk.
            elif re.sub(r"^__(\w+)_chk$", r"\1", name) not in PURE:
                complaints.append(f"{file} uses {name}, which the cache may not reach")
    return complaints


def uses_of_the_caches_state(top, tree):
    """Inodes and dentries embed it as `cached`, so the compiler cannot keep it private."""
    return [f"{file} uses the cache's own state: ask through {CACHE}/cache.h"
            for file in tree if not is_below(file, CACHE)
            and (f"{CACHE}/rules.h" in tree[file]
                 or re.search(r"(->|\.)cached\b", (top / file).read_text()))]


def expect_none(complaints):
    if complaints:
        pytest.fail("\n".join(complaints), pytrace=False)


@pytest.fixture(scope="module")
def product():
    """Every top folder that the build names, but for the tests."""
    named = re.findall(r"^include (\w+)/", (SOURCE / "Makefile.am").read_text(), re.MULTILINE)
    tree = read_includes(SOURCE, sorted(set(named) - {"t"}))
    assert "proto/codec.h" in tree["proto/codec.c"]
    return tree


@pytest.mark.parametrize("check", [cycles, unknown_folders, upward_includes, crowded_folders,
                                   includes_between_server_and_clients, stray_libfuse])
def test_there_are_no(check, product):
    expect_none(check(product))


def test_the_cache_does_no_io_and_reads_no_clock(product):
    expect_none(impure_calls(product, BUILD))


def test_only_the_cache_decides_what_is_valid(product, tmp_path):
    expect_none(uses_of_the_caches_state(SOURCE, product))
    line = "bool valid = inode->cached.expires > now;"
    tree = made_up(tmp_path, {f"{CACHE}/a.c": line, "client/fs/ops/b.c": line})
    assert [complaint.split()[0] for complaint in uses_of_the_caches_state(tmp_path, tree)] == \
        ["client/fs/ops/b.c"]


def made_up(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    return read_includes(top, {pathlib.Path(name).parts[0] for name in files})


SOUND = {
    "common/a.h": "", "common/a.c": '#include "common/a.h"\n#include "common/b.h"',
    "common/b.h": "", "common/c.h": '#include "common/a.h"',
    "server/main.h": '#include "server/net/tcp.h"', "server/net/tcp.h": '#include "common/a.h"',
    "client/cli/main.h": "#include <linux/fuse.h>", "client/mount/fuse.c": "#include <fuse.h>",
    **{f"proto/{number}.{kind}": "" for number in range(MOST_MODULES) for kind in "ch"},
}


@pytest.mark.parametrize("check, file, text, complaint", [
    (cycles, "common/b.c", '#include "common/c.h"', "common/b -> common/c"),
    (cycles, "common/b.h", '# include "a.h"', "common/a -> common/b"),
    (unknown_folders, "server/net/new/x.c", "", "server/net/new is in no layer"),
    (upward_includes, "server/net/x.c", '#include "server/main.h"', "x.c includes server/main.h"),
    (upward_includes, "server/net/y.c", '#include "../main.h"', "y.c includes server/main.h"),
    (upward_includes, "client/verify/x.c", "#include <client/cli/main.h>", "includes client/cli"),
    (includes_between_server_and_clients, "client/cli/x.c", '#include "server/main.h"', "x.c"),
    (includes_between_server_and_clients, "server/x.c", '#include "client/cli/main.h"', "x.c"),
    (crowded_folders, "proto/x.h", "", "proto has 21 modules"),
    (stray_libfuse, "client/fs/x.c", "#include <fuse_lowlevel.h>", "client/fs/x.c"),
    (stray_libfuse, "server/x.h", "#include <fuse3/fuse.h>", "server/x.h"),
], ids=["cycle through a .c", "cycle of two", "new folder", "upward", "upward by ..", "sideways",
        "client to server", "server to client", "crowd", "libfuse", "libfuse by folder"])
def test_one_more_file_is_caught(scratch, check, file, text, complaint):
    assert check(made_up(scratch, SOUND)) == []
    [found] = check(made_up(scratch, {**SOUND, file: text}))
    assert complaint in found


@pytest.mark.parametrize("call, complaints", [
    ("malloc(n) != 0", []),
    ("time(0)", [f"{CACHE}/cache.c uses time"]),
    ("say(n)", ["common/say.c uses putchar"]),
], ids=["memory", "clock", "output through another module"])
def test_a_call_of_the_cache_is_judged(scratch, call, complaints):
    head = "#include <stdlib.h>\n#include <time.h>\nint putchar(int), say(int);\n"
    files = {f"{CACHE}/cache.c": f"{head}long query(int n) {{ return {call}; }}",
             "common/say.c": f"{head}int say(int n) {{ return putchar(n); }}"}
    tree = made_up(scratch, files)
    for file in files:
        run(tool("cc"), "-c", file, "-o", f"{module_of(file)}.o", cwd=scratch)
    assert [found.partition(",")[0] for found in impure_calls(tree, scratch)] == complaints
