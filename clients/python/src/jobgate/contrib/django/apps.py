from django.apps import AppConfig


class JobgateConfig(AppConfig):
    name = "jobgate.contrib.django"
    label = "jobgate"
