"""A Django app that holds the outbox and `jobgate_work`. Add "jobgate.contrib.django" to INSTALLED_APPS."""
