"""What only a real process shows: imports, pipes and terminals."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "meta_kernels"]


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("--version", 0), ("absent.pt2", 2)])
def test_quick_answers_import_no_torch(argument, status):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, argument], cwd=ROOT, env=environment, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "argparse" in imported and "torch" not in imported


def test_a_closed_pipe_is_quiet(tagger):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, tagger], cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("columns", [60, 200])
def test_a_terminal_gets_progress_and_tables_with_names_as_they_are(columns):
    screen, terminal = os.openpty()
    argv = [*COMMAND, "tests.cli.models:marked_up", "--steps", "--input", "float32[b,8]"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": str(columns), "PYTHONUTF8": "1"}
    with subprocess.Popen(argv, cwd=ROOT, env=environment, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal signals its end
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    for expected in ("Loading tests.cli.models", "\x1b[1mSteps", "───", "[/red]:smile:", "float32[b, 2]"):
        assert expected in shown.decode()
