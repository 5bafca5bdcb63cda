"""How ninepin-verify reads job files and command lines, in its own way and in fio's."""
import os

import pytest
from processes import run
from verifier import checked, command, moved, refusal, verify

KIB = 1 << 10
READ_JOB = "[global]\nsize=8k\n\n[reader]\nrw=read\n"


@pytest.mark.parametrize("text", [
    READ_JOB.encode(), READ_JOB.replace("\n", "\r\n").encode("utf-8-sig"),
    READ_JOB.encode("utf-16"), b"\xfe\xff" + READ_JOB.encode("utf-16-be"), b"[only a section]",
    b"# \xe9t\xe9\n" * 20000 + b" [ a ] ; note\nzonemode=zbd", b"Disk test\n[a]\nBS = 4k\n",
    b"ioengine=libaio\ndirect=1\n"],
    ids=["clean", "windows", "utf-16", "utf-16-be", "bare", "comments", "title", "included"])
def test_an_operand_that_reads_as_a_job_file_survives(scratch, text):
    (scratch / "read.ini").write_bytes(text)
    for words in ["read.ini"], ["--rw=write", "read.ini"], ["--server=./none", "read.ini"]:
        assert "looks like a job file" in refusal(*words, cwd=scratch)
    assert "looks like a job file" in refusal("--directory", scratch, "read.ini")
    assert (scratch / "read.ini").read_bytes() == text


def test_data_is_not_taken_for_a_job_file(scratch):
    (scratch / "f").write_text("plain words\n" * 1000)
    for _ in range(2):
        report = verify("--size=8k", "--verify_pattern=\n[a]\nrw=read\n", scratch / "f")
        assert checked(report) == 8192


def test_includes_nest_and_start_at_the_including_file(scratch):
    (scratch / "jobs/common").mkdir(parents=True)
    (scratch / "jobs/main").write_text("[global]\ninclude common/io\n[a]\n[b]\nINCLUDE\t${MORE}\n")
    (scratch / "jobs/common/io").write_bytes(b"\xef\xbb\xbfrw=write\r\ninclude size ; note\r\n")
    (scratch / "jobs/common/size").write_text("size=8k\ndo_verify=0")
    (scratch / "more").write_text("size=12k")
    assert moved(verify("--job=jobs/main", cwd=scratch,
                        env={**os.environ, "MORE": str(scratch / "more")})) == \
        [("a", 0, 8 * KIB), ("b", 0, 12 * KIB)]


@pytest.mark.parametrize("text, cause", [
    ("\nfrob=1", 'jobs:2: part:2: option "frob"'), ("[b]", "part:1: an included file holds"),
    ("include none", "part:1: include none: No such file"), ("include part", "include itself"),
    ("include big\n" * 3, "1 MiB"), ("size=${UNSET_HERE}", "UNSET_HERE is not set"),
    ("size=${HOME", "closing }"), ("size=(1/0)", "out of range"), ("size=(2^64)", "out of range"),
    ("size=(1-2)", "out of range"), ("size=(4k", "not one whole number"),
    ("size=" + "(" * 100000, "not one whole number")], ids=lambda value: value[:16])
def test_a_bad_include_or_variable_is_named_with_its_lines(scratch, text, cause):
    (scratch / "jobs").write_text("[a]\ninclude part\n")
    (scratch / "part").write_text(text)
    (scratch / "big").write_text("\n" * 400000)
    assert cause in refusal("--job=jobs", cwd=scratch)


@pytest.mark.parametrize("text, size", [
    ("${COUNT}k", 24 * KIB), ("3*$pagesize", 3 * os.sysconf("SC_PAGESIZE")),
    ("$ncpus * 4096", os.sysconf("SC_NPROCESSORS_ONLN") * 4096),
    ("$mb_memory*512", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20 << 9),
    ("(${COUNT} * 1k - 2^3^2 * (7 % 4 + 1))", 22 * KIB), ("(64k / 4 / 2 - 1k - 1k)", 6 * KIB)])
def test_variables_and_sums(text, size):
    report = verify("--job=-", input=f"[a]\nioengine=null\nrw=write\nbs=512\nsize={text}\n",
                    env={**os.environ, "COUNT": "24"})
    assert moved(report) == [("a", 0, size)]


def test_only_the_named_sections_run(scratch):
    (scratch / "jobs").write_text("[global]\nrw=write\nioengine=null\nsize=4k\n[a]\n[b]\nfrob=1\n"
                                  "[global]\nsize=8k\n[c]\n")
    assert moved(verify("--job=jobs", "--section=c", "--section", "a", cwd=scratch)) == \
        [("a", 0, 4096), ("c", 0, 8192)]
    assert "no job file has a job [d]" in refusal("--job=jobs", "--section=a", "--section=d",
                                                  cwd=scratch)


def test_parse_only_touches_nothing(scratch):
    (scratch / "jobs").write_text("[a]\nrw=write\nsize=4k\n")
    assert run(*command("--fio", "--parse-only", "jobs"), cwd=scratch).stdout == ""
    assert "out of range" in refusal("--fio", "--parse-only", "--iodepth=0", "jobs", cwd=scratch)
    assert os.listdir(scratch) == ["jobs"]


def test_abbreviations_outlast_new_options(scratch):
    report = verify("--file=f", "--off", "4k", "--si=8k", "--num=2", "--ref", "--verify-i=512",
                    cwd=scratch)
    assert checked(report) == 16 * KIB and (scratch / "f").stat().st_size == 20 * KIB
