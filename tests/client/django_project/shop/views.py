from shop.framework import task

urlpatterns = []


@task
def from_a_view(a, b):
    return a + b
