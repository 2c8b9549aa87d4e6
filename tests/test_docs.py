"""Runs the Python blocks of each page, in order and in a process of their own.

tests/released holds those of earlier releases. They must keep working, so only an upgrade step edits one.
"""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from meta_kernels.cli.main import main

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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def test_links_lead_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
            file, _, anchor = link.partition("#")
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {link}"
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {link}"


def test_the_reference_lists_exactly_the_exported_names():
    def names(text):
        return set(re.findall(r"`(?:with |@)?(\w+)(?:\([^`]*)?`", text))

    _, algebra, package, others = prose(ROOT / "docs/reference.md").split("\n## ")
    listed = {module: names(cell) for module, cell in re.findall(r"^\| \[`([\w.]+)`.*? \| (.*)", others, re.MULTILINE)}
    for module, section in (("symbolic", algebra), ("meta_kernels", package)):
        first_table = section.split("\n\n")[1]
        listed[module] = names(" ".join(row.split(" | ")[0] for row in first_table.splitlines()))
    assert len(listed) == 9
    for module, found in listed.items():
        assert found == set(importlib.import_module(module).__all__), module


def test_the_commands_page_has_exactly_its_flags(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    texts = capsys.readouterr().out, prose(ROOT / "docs/cli.md")
    offered, described = (set(re.findall(r"--[a-z][a-z-]*", text)) for text in texts)
    assert offered - {"--help"} == described
