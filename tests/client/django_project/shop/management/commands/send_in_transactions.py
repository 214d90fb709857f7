from django.core.management import BaseCommand, call_command
from django.db import transaction
from shop.tasks import describe


class Command(BaseCommand):
    def handle(self, **options):
        call_command("migrate", "jobgate", verbosity=0)
        for rollback in (True, False):
            with transaction.atomic():
                result = describe.using(backend="outbox").enqueue()
                transaction.set_rollback(rollback)
        result.refresh()
        return f"{result.id} {result.status}"
