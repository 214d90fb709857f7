"""A small shop that confirms its orders in the background.

With a gateway running, run these in this folder, each of the last three in a terminal of its own:

    python manage.py migrate
    gunicorn --preload shop.wsgi
    JOBGATE_OUTBOX_URL=sqlite:///shop.db jobgate relay
    jobgate work shop.worker:worker

`curl -d email=ada@example.com localhost:8000/orders` then places an order.
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
