"""A backend for Django's Tasks. In TASKS, name "jobgate.contrib.django.tasks.JobgateBackend"."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobgate.contrib.django.tasks._backend import JobgateBackend
    from jobgate.contrib.django.tasks._worker import JobContext, task_worker

__all__ = ["JobContext", "JobgateBackend", "task_worker"]


def __getattr__(name: str) -> object:
    """Loads on use. Celery and Huey import the `tasks` of every app, also where Django has no Tasks."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'_backend' if name == 'JobgateBackend' else '_worker'}"), name)
