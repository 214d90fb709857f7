"""Nothing in the project imports this."""

from pathlib import Path

from shop.framework import task

Path("imported").touch()


@task
def never(a, b):
    return a + b
