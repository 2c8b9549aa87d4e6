import json
import sys
from typing import NamedTuple

import pytest
import torch

from meta_kernels.cli.main import main
from tests.cli.models import Tagger


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def complaint(self):
        """The one line of a usage error."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture
def run(capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(*argv):
        capfd.readouterr()
        return Result(main(list(map(str, argv))), *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    sizes = {0: torch.export.Dim("batch", min=1), 1: torch.export.Dim("length", min=1, max=60)}
    inputs = torch.zeros(2, 7, dtype=torch.int64), torch.ones(2, 7)
    path = tmp_path_factory.mktemp("exported") / "tagger.pt2"
    torch.export.save(torch.export.export(Tagger(), inputs, dynamic_shapes=(sizes, sizes)), path)
    return path
