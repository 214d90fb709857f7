import os

import django

FRAMEWORK = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
BACKEND = "jobgate.contrib.django.tasks.JobgateBackend"

SECRET_KEY = "test"
ROOT_URLCONF = "shop.views"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "jobgate.contrib.django", "shop"]
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"], "OPTIONS": {"MODULES": ["shop.later"]}},
    "twice": {"BACKEND": BACKEND, "OPTIONS": {"MAX_ATTEMPTS": 2}},
    "outbox": {"BACKEND": BACKEND, "OPTIONS": {"OUTBOX": True}},
    "immediate": {"BACKEND": f"{FRAMEWORK}.backends.immediate.ImmediateBackend"},
}
