"""The steps of `torch.save`, as sites to patch."""

from torch import serialization

OPEN_ZIP = serialization, "_open_zipfile_writer"
OPEN_FILE = serialization, "_open_file_like"
WRITERS = (serialization, "_save"), (serialization, "_legacy_save")
