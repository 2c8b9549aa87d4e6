"""`Report`: a program's results, with their three forms."""

from __future__ import annotations

from meta_kernels.report.as_html import report_html
from meta_kernels.report.as_json import report_json
from meta_kernels.report.as_text import report_text
from meta_kernels.report.results import Results
from meta_kernels.report.view import View


class Report(Results):
    """Wherever `holds(sizes)`, eager succeeds and returns `at(sizes)`, given the `assumptions`."""

    def to_json(self) -> str:
        """The whole report as a JSON document, whose `format_version` is 1."""
        return report_json(View(self))

    def to_html(self) -> str:
        """The whole report as one self-contained page."""
        return report_html(View(self))

    def to_text(self, *, steps: bool = False, details: bool = False) -> str:
        """One screen, which is what `str` gives. `details` cuts nothing, and `steps` adds a row for every step too."""
        return report_text(View(self, has_steps=steps, has_details=details))

    def __repr__(self) -> str:
        return self.to_text()
