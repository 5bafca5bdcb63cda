"""ninepin-verify under a launcher, and the joining of reports."""
import json
import os
import shutil

import pytest
from processes import run
from verifier import checked, command, errors, flip, mpirun, refusal, total, verify


def test_ranks_write_their_own_files_and_check_each_others(root, scratch):
    reports = [scratch / f"report.rank{rank}" for rank in range(3)]
    mpirun(scratch, "--size=256k", "--state=state", "f")
    merged = verify("--merge", *reports)
    assert merged["ranks"] == [0, 1, 2] and len(merged["jobs"]) == 1
    assert checked(merged) == total(merged, "write", "io_bytes") == 3 * 262144

    flip(scratch / "f.rank0", 5000)
    mpirun(scratch, "--verify_only", "--rank_shift=1", "--state=state", "f", status=1)
    assert [len(errors(json.loads(path.read_text()))) for path in reports] == [0, 0, 1]
    [error] = errors(verify("--merge", *reports, status=1))
    assert (error["file"], error["offset"]) == ("f.rank0", 4096)
    assert "only 2 of 3 ranks" in verify("--merge", *reports[:2], status=3)["log"]
    shown = run(*command("--merge", "--output-format=normal", *reports), status=1).stdout
    assert "3 ranks" in shown and "f.rank0: offset 4096, length 4096: corrupt" in shown


@pytest.mark.parametrize("rank, count", [("SLURM_PROCID", "SLURM_NTASKS"),
                                         ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")])
def test_other_launchers(scratch, rank, count):
    def launch(number, *words, **options):
        return verify("--size=8k", *words, "f", cwd=scratch,
                      env={**os.environ, rank: str(number), count: "2", "SLURM_STEP_ID": "0"},
                      **options)
    launch(0), launch(1)
    assert checked(verify("--verify_only", "--rank=1", "f", cwd=scratch)) == 8192
    (scratch / "f.rank0").write_bytes((scratch / "f.rank1").read_bytes())
    [error] = errors(launch(1, "--verify_only", "--rank_shift=1", status=1))
    assert (error["file"], error["kind"], error["meant_file"]) == \
        ("f.rank0", "misplaced", "f.rank1")


SRUN = ["SLURM_PROCID=1", "SLURM_NTASKS=2", "SLURM_STEP_ID=0"]
HYDRA = ["PMI_RANK=2", "PMI_SIZE=4"]
OPEN_MPI = ["OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=8", "PMIX_RANK=3"]
SBATCH = ["SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_JOB_ID=7"]


@pytest.mark.parametrize("launches, name", [
    ([SBATCH], "f"), ([[*SBATCH, "SLURM_STEP_ID=4294967290"]], "f"), ([SBATCH, SRUN], "f.rank1"),
    ([SBATCH, HYDRA], "f.rank2"), ([SRUN + HYDRA, OPEN_MPI], "f.rank3"),
    ([OPEN_MPI, HYDRA], "f.rank2"), ([HYDRA, OPEN_MPI, []], "f.rank3"), ([HYDRA, SRUN], "f.rank1"),
    ([HYDRA, SBATCH], "f"), ([SRUN[:2]], "f.rank1")],
    ids=["sbatch", "salloc", "srun", "mpirun in sbatch", "Open MPI in srun", "Hydra in Open MPI",
         "script in Open MPI in Hydra", "srun in Hydra", "sbatch from Hydra",
         "srun without its step"])
def test_the_rank_is_that_of_the_innermost_real_launch(scratch, launches, name):
    """Each launcher is a shell that adds its variables and stays as the parent. For Slurm it has
    the name of Slurm's own."""
    shutil.copy("/bin/sh", scratch / "slurmstepd")
    (scratch / "data").mkdir()
    words = []
    for variables in launches:
        shell = scratch / "slurmstepd" if "SLURM" in "".join(variables) else "sh"
        words += [shell, "-c", 'env "$@"; exit $?', "launcher", *variables]
    run(*words, *command("--size=4k", "f"), cwd=scratch / "data")
    assert os.listdir(scratch / "data") == [name]


def test_a_device_keeps_its_name_under_a_launcher(scratch):
    (scratch / "device").symlink_to("/dev/null")
    report = verify("--size=8k", "--verify=none", "--rank=3", "device", cwd=scratch)
    assert total(report, "write", "io_bytes") == 8192 and os.listdir(scratch) == ["device"]


def test_percentiles_come_from_the_merged_histograms(scratch):
    def report(count, latency, seconds):
        made = verify("--ioengine=null", "--size=4k")
        made["jobs"][0]["write"].update(
            io_bytes=count * 4096, runtime_ns=seconds * 10**9,
            clat_ns={"min": latency, "max": latency, "mean": latency, "stddev": 0,
                     "bins": {str(latency): count}})
        return json.dumps(made)
    merged = verify("--merge", "-", input=report(900, 1000, 1) + "\n" + report(100, 500000, 2))
    write = merged["jobs"][0]["write"]
    assert (write["iops"], write["bw_bytes"], write["clat_ns"]["mean"]) == (500, 2048000, 50900)
    shares = write["clat_ns"]["percentile"]
    assert shares["90.000000"] == pytest.approx(1000, rel=0.01)
    assert shares["95.000000"] == pytest.approx(500000, rel=0.01)
    assert write["clat_ns"]["stddev"] == pytest.approx(149700)


@pytest.mark.parametrize("text", ["", "verify: ok", '{"jobs": []}', "[]", '{"format": 1'])
def test_only_reports_are_merged(text):
    assert "is not a report" in refusal("--merge", "-", input=text)
