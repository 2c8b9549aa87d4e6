import pytest

from meta_kernels.device.replay import blocks, families


@pytest.fixture
def eager_recording(monkeypatch):
    """Small layers are recorded too, and those of a class that an earlier test had refused."""
    monkeypatch.setattr(families, "_SPARED", 0)
    monkeypatch.setattr(blocks, "_RETRY_AFTER", 1)
