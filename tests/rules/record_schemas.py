"""Adds the installed torch's schemas to those that the rules accept. First make each rule that `doctor` lists fit.

Usage: python -m tests.rules.record_schemas
"""

import importlib

import meta_kernels.rules  # noqa: F401
from meta_kernels.core.known_schemas import TABLE, digest, recorded
from meta_kernels.core.registry import RULES, find_op
from meta_kernels.core.schema import Signature


def main():
    importlib.import_module("torch.distributed.fsdp")  # defines its ops, and the functional collectives
    lines = []
    for name in sorted(RULES):
        installed = [digest(Signature(op))] if (op := find_op(name)) is not None else []
        if digests := dict.fromkeys([*recorded().get(name, ()), *installed]):
            lines.append(f"{name} {' '.join(digests)}\n")
    TABLE.write_text("".join(lines))


if __name__ == "__main__":
    main()
