"""A job type and its worker. Run it with `jobgate work greetings:worker`."""

from pydantic import BaseModel

from jobgate.client import PermanentFailure, Worker, job


@job("greeting.send", version=1, queue="greetings")
class SendGreeting(BaseModel):
    name: str


worker = Worker()


@worker.handler
def send_greeting(greeting: SendGreeting) -> dict[str, str]:
    if not greeting.name:
        raise PermanentFailure("There is nobody to greet.", code="no_name")
    return {"greeting": f"Hello, {greeting.name}!", "from": "python"}
