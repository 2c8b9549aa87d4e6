"""`enabled`: the context in which torch's tracing gets our answers."""

from __future__ import annotations

from collections import Counter

from meta_kernels.compat import fake as compat
from meta_kernels.compat.patching import Rollback
from meta_kernels.compat.shortcuts import shortcuts
from meta_kernels.fake import answers, hooks


class enabled:
    """Inside it, every FakeTensorMode and every plain meta tensor answers ATen ops from the rules.

    It nests, and holds for all threads. `answered` and `passed_on` count the calls by the op's name.

    specialize_floats: Dynamo takes Python floats as constants, and guards on their values.
    """

    def __init__(self, *, specialize_floats: bool = False) -> None:
        hooks.FAKE_TENSORS.require()
        self._specialize_floats = specialize_floats
        self.answered: Counter[str] = Counter()
        self.passed_on: Counter[str] = Counter()
        self._entries: list[Rollback] = []

    def __enter__(self) -> enabled:
        rollback = Rollback()
        try:
            hooks.fake_tensors.use(rollback)
            hooks.plain_meta_tensors.use(rollback)
            shortcuts.use(rollback)
            hooks.separate_compile_caches(rollback)
            if self._specialize_floats:
                compat.specialize_floats(rollback)
            if not self._entries:
                rollback.add(self._stop_counting)
                answers.tallies.append((self.answered, self.passed_on))
            self._entries.append(rollback)
        except BaseException:
            rollback.run()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._entries.pop().run()

    def _stop_counting(self) -> None:
        answers.tallies[:] = [tally for tally in answers.tallies if tally[0] is not self.answered]

    def __repr__(self) -> str:
        return f"<meta_kernels.fake.enabled: {self.answered.total()} answered, {self.passed_on.total()} passed on>"
