"""`trace`: runs Python code on spec-backed tensors."""
