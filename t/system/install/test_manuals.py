"""Each program's --help, its manual page and its completion say the same."""
import re

import pytest

from processes import SOURCE, program, run

PAGES = {"ninepind": "ninepind.8", "ninepin": "ninepin.1", "ninepin-mount": "ninepin-mount.1",
         "ninepin-verify": "ninepin-verify.1", "ninepin-virtiofsd": "ninepin-virtiofsd.1"}
FLAG = r"(?<![\w-])--?[a-z][\w-]*"


def usage(name):
    return run(program(name), "--help").stdout


def flags_in_help(name):
    """Those in the first column."""
    columns = re.findall(r"^ +(-.*?)(?:  |$)", usage(name).partition("\nExamples")[0], re.MULTILINE)
    return set(re.findall(FLAG, " ".join(columns)))


def flags_in_page(name):
    """Those that head an item of a list."""
    items = re.findall(r"^\.It (Fl .*)", (SOURCE / "man" / PAGES[name]).read_text(), re.MULTILINE)
    return {"-" + flag for flag in re.findall(r"(?:Fl| [,|]) (-[\w-]+|[a-z]\b)", " ".join(items))}


def complete(*words):
    return run("bash", "-c", """
        . "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        read -r _ _ _ _ function _ < <(complete -p "${1##*/}")
        "$function" "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"
        """, SOURCE / "common/packaging/completion.bash", program(words[0]), *words[1:]
               ).stdout.split()


@pytest.mark.parametrize("name", PAGES)
def test_page_and_help_list_the_same_flags(name):
    common = {"-h", "--help", "-V", "--version"}
    assert flags_in_page(name) - common == flags_in_help(name) - common != set()


@pytest.mark.parametrize("name", PAGES)
def test_completion_offers_each_long_flag_and_the_program_takes_it(name):
    flags = {flag for flag in flags_in_help(name) if flag.startswith("--")}
    assert set(complete(name, "--")) == flags
    for flag in flags:
        # The last word ends the parsing before anything is done.
        result = run(program(name), flag, "--no-such", "--no-such", status=None)
        assert f"unknown option {flag}" not in result.stderr


@pytest.mark.parametrize("name", PAGES)
def test_version_and_examples(name):
    version = re.search(r"AC_INIT\(\[\w+\], \[(.*?)\]", (SOURCE / "configure.ac").read_text())[1]
    assert run(program(name), "--version").stdout.split()[-1] == version
    assert f"  {name} " in usage(name).partition("\nExamples")[2]


def test_completion_of_commands_and_values():
    commands = re.findall(r"^(?:Usage:| {6}) ninepin (\w+)", usage("ninepin"), re.MULTILINE)
    assert complete("ninepin", "") == commands and "kmount" in commands
    assert complete("ninepin", "--trace", "g") == ["get"]
    assert complete("ninepin", "get", "") == []
    assert complete("ninepind", "--payload", "=", "in") == ["inline"]
    assert complete("ninepin-virtiofsd", "--cache", "a") == ["auto", "always"]
    for flag in ("--payload", "--rw", "--ioengine", "--output-format"):
        line = re.search(f"^  {flag} .*", usage("ninepin-verify"), re.MULTILINE)[0]
        choices = re.sub(r"\(.*?\)| or ", " ", line.partition(f"{flag} ")[2])
        words = re.findall(r"[a-z_][a-z_0-9]*", choices)
        assert complete("ninepin-verify", flag, "") == words


def test_completion_of_ssh_hosts_and_mount_options(scratch, monkeypatch):
    monkeypatch.setenv("HOME", str(scratch))
    assert complete("ninepin-mount", "b") == []
    (scratch / ".ssh").mkdir()
    (scratch / ".ssh/config").write_text("Host box b* other\r\n  HostName big\n\nhost base\n")
    assert complete("ninepin-mount", "b") == complete("ninepin", "ls", "b") == ["box:", "base:"]
    assert complete("ninepin-verify", "--server", "me@o") == ["me@other:"]
    assert complete("ninepin-mount", "box:", "b") == []
    assert complete("ninepin-mount", "-o", "ro,ssh") == ["ro,ssh_command="]


def test_every_page_that_is_referred_to_exists():
    pages = {path.name: path.read_text() for path in SOURCE.glob("man/*.[1-8]")}
    wanted = {".".join(found) for text in pages.values()
              for found in re.findall(r"Xr (\S*ninepin\S*) (\d)", text)}
    assert wanted - set(pages) == set()
