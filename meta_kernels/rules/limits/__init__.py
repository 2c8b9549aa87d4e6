"""The limits of CUDA's kernels, one module an op family. Each function gets a call's result, then its arguments."""
