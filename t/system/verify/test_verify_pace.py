"""When blocks go, and how jobs start and end beside each other. A busy machine only makes things
later, so these assert that nothing comes too early."""
import statistics
import subprocess
import time

import pytest
from processes import hand_over, wait_for
from trouble import stopped
from verifier import checked, command, moved, refusal, total, trace, verify

NULL = ["--fio", "--ioengine=null", "--size=1g"]


def times(scratch, *words):
    verify(*NULL, "--name=j", "--write_iolog=log", *words, cwd=scratch)
    return [entry[0] / 1e6 for entry in trace(scratch / "log")]


def test_rate_iops_spaces_the_blocks(scratch):
    found = times(scratch, "--rw=write", "--bs=64k", "--rate_iops=,200", "--number_ios=40")
    assert len(found) == 40 and all(at >= index / 200 - 1e-4 for index, at in enumerate(found))


def test_a_poisson_process_has_uneven_gaps(scratch):
    found = times(scratch, "--rate_iops=400", "--rate_process=poisson", "--number_ios=200")
    gaps = [later - earlier for earlier, later in zip(found, found[1:])]
    assert found[-1] > 0.4 and statistics.stdev(gaps) > 0.7 / 400


@pytest.mark.parametrize("mode, keeps_on", [("inline", False), ("offload", True)])
def test_offload_keeps_to_the_rate_while_the_server_hangs(serve, export, scratch, cleanup, mode,
                                                          keeps_on):
    hand_over(export)
    server = serve()
    writer = subprocess.Popen(command(
        "--fio", "--server", server.address, "--name=f", "--rw=write", "--size=1g", "--iodepth=64",
        "--rate_iops=50", f"--io_submit_mode={mode}", "--write_lat_log=f"), cwd=scratch)
    cleanup.callback(lambda: (writer.kill(), writer.wait()))
    wait_for(lambda: any(path.stat().st_size for path in export.iterdir()), "the first write")
    with stopped(server):
        time.sleep(0.7)
    writer.terminate()
    assert writer.wait(30) == 143
    latencies = [int(line.split(",")[1]) for line in (scratch / "f_clat.1.log").open()]
    assert (sum(latency > 200e6 for latency in latencies) > 10) == keeps_on


def test_a_mix_with_one_rate_does_the_other_direction_meanwhile():
    [(_, read, written)] = moved(verify(*NULL, "--name=j", "--rw=randrw", "--rate_iops=1,",
                                        "--number_ios=1000"))
    assert 0 < read < 30 * 4096 and read + written == 1000 * 4096


def test_thinktime_follows_each_group_of_blocks(scratch):
    found = times(scratch, "--thinktime=30000", "--thinktime_blocks=3", "--number_ios=10")
    assert all(found[at] - found[at - 1] >= 0.03 for at in (3, 6, 9))


def test_the_ramp_is_run_but_not_counted(scratch):
    started = time.monotonic()
    report = verify("--size=1m", "--rate_iops=500", "--ramp_time=300ms", "--runtime=200ms",
                    "--time_based", "--write_iolog=log", "--write_lat_log=j", "--do_verify=0",
                    "--state=state", "f", cwd=scratch)
    assert time.monotonic() - started >= 0.5
    found, counted = trace(scratch / "log"), total(report, "write", "total_ios")
    assert counted == pytest.approx(sum(entry[0] >= 300000 for entry in found), abs=1)
    assert counted < len(found)
    assert len((scratch / "j_clat.1.log").read_text().splitlines()) == counted
    assert checked(verify("--verify_only", "--state=state", "f", cwd=scratch)) == \
        len({entry[3] for entry in found}) * 4096


def test_a_job_that_ends_within_its_ramp_says_so():
    report = verify(*NULL, "--name=j", "--io_size=8k", "--ramp_time=1h")
    assert "within its ramp_time" in report["log"]


def test_a_rate_that_is_too_low_fails_the_job():
    report = verify(*NULL, "--thinktime=20ms", "--rate_cycle=100", "--runtime=2600ms",
                    "--name=a", "--rate_iops_min=100", "--name=b", "--rate_min=1m",
                    "--name=c", "--rate_min=1,1g", status=3)
    assert [job["error"] for job in report["jobs"]] == [5, 5, 0]
    assert "job a: rate_iops_min=100 was not met" in report["log"]
    assert "job b: rate_min=1048576 was not met" in report["log"]


def test_a_job_waits_for_another_and_for_its_delay(scratch):
    """The pattern that stays is that of the job that wrote last."""
    started = time.monotonic()
    verify("--fio", "--filename=f", "--rw=write", "--size=8k",
           "--name=first", "--numjobs=2", "--startdelay=200ms", "--verify_pattern=a", "--verify=0",
           "--name=second", "--wait_for=first", "--startdelay=100ms", "--verify_pattern=b",
           "--verify=0", cwd=scratch)
    assert time.monotonic() - started >= 0.3 and (scratch / "f").read_bytes()[-8:] == b"b" * 8


@pytest.mark.parametrize("options, names", [
    ("--exitall --name=slow --rate=1", ["quick", "slow", "later"]),
    ("--exitall --name=slow --startdelay=1h", ["quick", "slow", "later"]),
    ("--exitall --exit_what=stonewall --name=slow --new_group --rate=1",
     ["quick", "slow", "later"]),
    ("--exitall --exit_what=all --name=slow --thinktime=1h", ["quick", "slow"])])
def test_exitall_ends_jobs_that_would_take_hours(options, names):
    report = verify(*NULL, "--name=quick", "--io_size=8k", *options.split(),
                    "--name=later", "--stonewall", "--io_size=8k", timeout=60)
    assert [name for name, _, _ in moved(report)] == names and moved(report)[1][1] <= 4096


def test_exitall_spares_other_groups_and_exitall_on_error_waits_for_one(scratch):
    other = ["--name=other", "--ioengine=null", "--size=16k", "--thinktime=50ms"]
    for words in ["--exitall", *other, "--new_group"], ["--exitall_on_error", *other]:
        assert moved(verify(*NULL, "--name=quick", "--io_size=8k", *words))[1][1] == 16384
    (scratch / "full").symlink_to("/dev/full")
    report = verify("--fio", "--name=j", "--rw=write", "--size=4k", "--filename=full",
                    "--exitall_on_error", *other, "--thinktime=1h", cwd=scratch, status=3)
    assert moved(report)[1][1] <= 4096


@pytest.mark.parametrize("sleep", [0, 50])
def test_jobs_of_a_flow_keep_to_their_weights(sleep):
    report = verify(*NULL, f"--flow_sleep={sleep}", "--name=a", "--flow=1", "--number_ios=50",
                    "--exitall", "--name=b", "--flow=4")
    assert [read // 4096 for _, read, _ in moved(report)] == [50, pytest.approx(200, abs=6)]


@pytest.mark.parametrize("words, cause", [
    ("--rate=1m --rate_iops=5", "not both"), ("--rate=1k --rate_min=2k", "above the rate"),
    ("--wait_for=none", "no job above"), ("--thinktime=long", "not a time"),
    ("--io_submit_mode=offload --iodepth=4", "choose libaio")])
def test_wrong_usage_is_one_line(scratch, words, cause):
    assert cause in refusal(*words.split(), "f", cwd=scratch)
