"""The schemas that torch's ops had on the releases for which their rules were checked."""

from __future__ import annotations

import zlib
from functools import cache
from pathlib import Path

from meta_kernels.core.schema import Signature

TABLE = Path(__file__).with_suffix(".txt")  # a line has an op's name, and a digest of each schema


def digest(signature: Signature) -> str:
    """Defaults are left out, since a rule gets those of the installed torch."""
    parts = signature.names, signature.types, signature.positional, signature.written, signature.returns
    return f"{zlib.crc32(repr(parts).encode()):08x}"


@cache
def recorded() -> dict[str, list[str]]:
    return {name: digests for name, *digests in map(str.split, TABLE.read_text().splitlines())}
