"""Undoes what traced code does to objects that outlive the trace: modules, optimizers and real gradients."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.tensors import private

_MEMBERS = ("_parameters", "_buffers", "_modules")


class Journal:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._grads: list[tuple[torch.Tensor, torch.Tensor | None]] = []

    def skip(self, owner: object) -> None:
        """For an object that the traced code made."""
        self._seen[id(owner)] = owner

    def keep_module(self, module: torch.nn.Module) -> None:
        if id(module) not in self._seen:
            self._seen[id(module)] = module
            attributes = module.__dict__
            self._keep(attributes, *[attributes[name] for name in _MEMBERS if name in attributes])

    def keep_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if id(optimizer) not in self._seen:
            self._seen[id(optimizer)] = optimizer
            self._keep(optimizer.__dict__, optimizer.state, *optimizer.state.values(), *optimizer.param_groups)

    def keep_grad(self, tensor: torch.Tensor) -> None:
        self._grads.append((tensor, tensor.grad))

    def restore(self) -> None:
        for live, saved in self._dicts:
            # Entry by entry, since another thread may be running the same module.
            for key in [key for key in list(live) if key not in saved]:
                live.pop(key, None)
            live.update(saved)
        with private.without_torch_function():
            for tensor, grad in self._grads:
                if tensor.grad is not grad:
                    tensor.grad = grad
        self._seen, self._dicts, self._grads = {}, [], []

    def _keep(self, *dicts: dict[Any, Any]) -> None:
        self._dicts += [(live, dict(live)) for live in dicts]
