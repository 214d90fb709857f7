from importlib import import_module

from django.conf import settings

tasks, signals, exceptions = (import_module(settings.FRAMEWORK + part) for part in ("", ".signals", ".exceptions"))
task = tasks.task
