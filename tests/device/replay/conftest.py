import pytest

from meta_kernels.device.replay import families


@pytest.fixture
def eager_recording(monkeypatch):
    """Small layers are recorded too."""
    monkeypatch.setattr(families, "_SPARED", 0)
