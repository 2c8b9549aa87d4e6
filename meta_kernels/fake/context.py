"""`enabled`: the context in which torch's tracing gets our answers."""

from __future__ import annotations

import contextlib
from collections import Counter

from meta_kernels.fake import answers, hooks, versions


class enabled:
    """Inside it, every FakeTensorMode and every plain meta tensor answers ATen ops from the rules.

    It nests, and holds for all threads. `answered` and `passed_on` count the calls by the op's name.
    """

    def __init__(self) -> None:
        versions.check_torch()
        self.answered: Counter[str] = Counter()
        self.passed_on: Counter[str] = Counter()
        self._entries: list[contextlib.ExitStack] = []

    def __enter__(self) -> enabled:
        with contextlib.ExitStack() as entry:
            entry.enter_context(hooks.fake_tensors)
            entry.enter_context(hooks.plain_meta_tensors)
            entry.enter_context(hooks.separate_compile_caches())
            if not self._entries:
                answers.tallies.append((self.answered, self.passed_on))
                entry.callback(self._stop_counting)
            self._entries.append(entry.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entries.pop().close()

    def _stop_counting(self) -> None:
        answers.tallies[:] = [tally for tally in answers.tallies if tally[0] is not self.answered]

    def __repr__(self) -> str:
        return f"<meta_kernels.fake.enabled: {self.answered.total()} answered, {self.passed_on.total()} passed on>"
