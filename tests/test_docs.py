"""Runs the Python blocks of each page, in order and in a process of their own.

tests/released holds those of earlier releases. They are never edited, since such programs must keep working.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python_in(markdown):
    """The blocks, with blank lines for the rest, so that a traceback's line numbers are the page's."""
    lines, indent = [], None
    for line in markdown.splitlines():
        if line.strip() == "```":
            indent = None
        lines.append("" if indent is None else line.removeprefix(indent))
        if opening := re.fullmatch(r"(\s*)```python\s*", line):
            indent = opening[1]
    return "\n".join(lines) + "\n"


PAGES = {
    str(page.relative_to(ROOT)): source
    for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md")))
    if (source := python_in(page.read_text(encoding="utf-8"))).strip()
}
PAGES |= {
    str(page.relative_to(ROOT)): page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("tests/released/*/*"))
}


def test_only_python_blocks_are_taken():
    page = "words\n```python\na = 1\n```\n```text\nb\n```\n- item\n  ```python\n  if a:\n      c\n  ```\n"
    assert python_in(page).splitlines() == ["", "", "a = 1", "", "", "", "", "", "", "if a:", "    c", ""]


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path):
    script = tmp_path / f"{Path(page).name.partition('.')[0]}_page.py"  # a real file, since reports quote source lines
    script.write_text(PAGES[page], encoding="utf-8")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, f"{page} fails; the line numbers are the page's\n{done.stderr}"
