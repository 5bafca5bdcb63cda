"""An ordinary user serves and mounts, with the default options."""
import os
import pathlib

import pytest

from ordinary import run_as_ordinary_user
from processes import run
from trouble import figure


@pytest.mark.parametrize("test", [
    "test_mount_reports.py::test_changes_show_in_stat_ls_and_open_files",
    "test_mount_files.py::test_cp_and_tar[ninepind-auto]",
    "test_mount_files.py::test_git_and_make[ninepind]",
    "test_mount_files.py::test_ranges_conflict_between_processes_mounts_and_the_host",
    "test_mount_locks.py::test_locks_are_taken_again",
    "test_mount_model.py::test_one_mount[1-cache=auto]",
    "test_mount_old_server.py::test_its_queued_write_never_lands_on_newer_data",
    "test_mount_recovery.py::test_an_open_file_comes_back_whatever_its_mode[0o444]",
    "test_mount_signals.py::test_a_handled_signal_interrupts_nothing",
    "test_mount_startup.py::test_sigterm_sends_pending_writes_and_dirty_pages",
    "test_mount_startup.py::test_unmounting_ends_it",
    "test_mount_unprivileged.py::test_the_mount_belongs_to_the_user_who_made_it",
], ids=lambda test: test.partition("::test_")[2])
def test_as_an_ordinary_user(test, scratch):
    run_as_ordinary_user(scratch, test)


def test_the_mount_belongs_to_the_user_who_made_it(serve, mount):
    server = serve()
    mounted = mount(server)
    options = run("findmnt", "-no", "OPTIONS", mounted.path).stdout.strip().split(",")
    assert {"nosuid", "nodev", f"user_id={os.geteuid()}"} <= set(options)
    assert figure(server, "Uid") == figure(mounted, "Uid") == os.geteuid()
    is_powerless = f"CapPrm:\t{0:016}" in pathlib.Path(f"/proc/{mounted.pid}/status").read_text()
    assert is_powerless == (os.geteuid() != 0)
