"""Ops whose results share their input's storage, and the inverses of those ops."""
