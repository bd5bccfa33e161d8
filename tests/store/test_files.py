"""What a crash leaves behind."""

import subprocess
import sys

from oncoflow.files import temporary_folder_in

CRASH = (
    "import os, sys, pathlib, oncoflow.files as f\nwith f.temporary_folder_in(pathlib.Path(sys.argv[1])): os._exit(1)"
)


def test_the_next_writer_removes_what_a_crash_left_and_nothing_else(tmp_path):
    (mine := tmp_path / ".partial-notes").touch()
    with temporary_folder_in(tmp_path) as busy:
        subprocess.run([sys.executable, "-c", CRASH, tmp_path])
        with temporary_folder_in(tmp_path):
            assert busy.is_dir()
    assert len(list(tmp_path.iterdir())) == 2
    with temporary_folder_in(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == [mine]
