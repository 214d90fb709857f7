"""The tasks that this process's own code declares. A job's type is only ever looked up here, and never imported."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from jobgate.contrib.django.tasks._framework import base

if TYPE_CHECKING:
    Task = base.Task[..., Any]
else:
    Task = base.Task  # Django's own takes no parameters

declared: dict[str, Task] = {}  # by job type


def type_of(task: Task) -> str:
    """A type is ASCII, and a Python name need not be."""
    return task.module_path.encode("ascii", "backslashreplace").decode()


def declare(task: Task) -> None:
    """The copies that `using` makes don't replace their original."""
    known = declared.get(name := type_of(task))
    if known is None or known.func is not task.func:
        declared[name] = task


def discover(modules: Iterable[str]) -> None:
    """Loads the code that the settings name."""
    autodiscover_modules("tasks")
    for name in filter(None, (getattr(settings, "ROOT_URLCONF", None), *modules)):
        if isinstance(name, str):
            import_module(name)
    # A task of another backend has not been seen yet, and may be sent here with `using(backend=...)`.
    for module in list(sys.modules.values()):
        for value in list(getattr(module, "__dict__", {}).values()):
            if issubclass(type(value), base.Task):  # `isinstance` would evaluate Django's lazy objects
                declared.setdefault(type_of(value), value)
