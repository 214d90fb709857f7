"""Django's own Tasks, or the backport: before Django 6, and for as long as a project keeps it installed."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

if (
    TYPE_CHECKING
    or django.VERSION < (6,)
    or any(app.split(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS)
):
    if not find_spec("django_tasks"):
        raise ImproperlyConfigured("Before Django 6, Tasks need the backport: pip install 'django-tasks>=0.12'.")
    from django_tasks import base, exceptions, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.utils import normalize_json
else:
    from django.tasks import base, exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.utils.json import normalize_json

__all__ = ["BaseTaskBackend", "base", "exceptions", "normalize_json", "signals", "task_backends"]
