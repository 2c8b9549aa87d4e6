"""Ops that collapse dimensions. Whatever the input's layout, their results are contiguous."""
