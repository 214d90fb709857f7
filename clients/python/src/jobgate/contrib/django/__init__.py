"""A Django app that holds the outbox. Add "jobgate.contrib.django" to INSTALLED_APPS."""
