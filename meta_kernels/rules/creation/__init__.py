"""Ops that make a new tensor from sizes, or like another one."""
