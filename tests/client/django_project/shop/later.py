from shop.framework import task


@task
def listed(a, b):
    return a + b
