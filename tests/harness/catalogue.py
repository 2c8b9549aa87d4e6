"""The `CALLS` of every test module under tests/rules."""

import importlib
import pkgutil

import tests.rules


def module_names():
    found = pkgutil.walk_packages(tests.rules.__path__, "tests.rules.")
    return [module.name.removeprefix("tests.rules.") for module in found if ".test_" in module.name]


def calls_of(name):
    return getattr(importlib.import_module(f"tests.rules.{name}"), "CALLS", [])
