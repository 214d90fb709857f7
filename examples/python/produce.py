"""Enqueues a greeting and prints the job's id: `python produce.py Ada`."""

import sys

from greetings import SendGreeting

from jobgate.client import Client

with Client() as client:
    print(client.enqueue(SendGreeting(name=sys.argv[1]), metadata={"tags": ["example"]}).id)
