"""Elementwise ops: tables of kernels over one model of TensorIterator."""
