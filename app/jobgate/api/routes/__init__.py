"""Every route of the API, by subject. Internal."""

from jobgate.api.dependencies import Operation
from jobgate.api.routes import (
    access,
    catalog,
    config,
    health,
    jobs,
    monitoring,
    operating,
    queues,
    schedules,
    tenants,
    work,
    workflows,
)

ROUTERS = [
    module.router
    for module in (
        jobs,
        work,
        workflows,
        queues,
        catalog,
        operating,
        monitoring,
        schedules,
        config,
        access,
        tenants,
        health,
    )
]
BUSIEST = [
    route
    for route in (*jobs.router.routes, *work.router.routes)
    if isinstance(route, Operation)
    and route.endpoint in (jobs.enqueue, jobs.enqueue_batch, work.reserve, work.settle, work.ack_job)
]
