"""`python -m meta_kernels`."""

from meta_kernels.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
