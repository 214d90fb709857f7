from django.contrib.auth.models import Group

from shop.framework import task


class OutOfStock(Exception):
    pass


def plain(a, b):
    return a + b


@task
def add(a, b):
    return a + b


@task(backend="immediate")
def of_another_backend(a, b):
    return a + b


@task(queue_name="mail", priority=5)
def größe(name):
    return Group.objects.create(name=name).name, Group.objects.count()


@task
async def count_groups():
    return await Group.objects.acount()


@task(takes_context=True)
def describe(context):
    return {"id": context.task_result.id, "attempt": context.attempt, "status": context.task_result.status}


@task(backend="twice", takes_context=True)
def sell(context):
    raise OutOfStock(f"attempt {context.attempt} of {context.job.max_attempts}")


@task(takes_context=True)
def remind(context):
    group = context.job.once("group", lambda: Group.objects.create(name="reminded").name)
    context.job.sleep("a day", 86400)
    return group


@task
async def unfit():
    return object()


@task
def average():
    return {"mean": float("nan")}
