import json

from django.core.management import BaseCommand, call_command
from shop.tasks import describe


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("id")

    def handle(self, **options):
        call_command("jobgate_work", stop_when_empty=True)
        result = describe.using(backend="outbox").get_result(options["id"])
        return json.dumps([result.status, result.return_value])
