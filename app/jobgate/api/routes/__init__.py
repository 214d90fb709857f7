"""Every route of the API, by subject. Internal."""

from jobgate.api.dependencies import Operation
from jobgate.api.routes import access, catalog, groups, jobs, limits, monitoring, operating, schedules, work, workflows

# The OpenAPI document lists the routes in this order.
ROUTERS = [
    jobs.router,
    work.router,
    workflows.router,
    catalog.queues_router,
    groups.router,
    limits.router,
    catalog.types_router,
    operating.router,
    monitoring.topology_router,
    schedules.router,
    catalog.config_router,
    access.router,
    monitoring.health_router,
]
BUSIEST = [
    route
    for route in (*jobs.router.routes, *work.router.routes, *workflows.router.routes)
    if isinstance(route, Operation)
    and route.endpoint
    in (jobs.enqueue, jobs.enqueue_batch, work.reserve, work.settle, work.ack_job, workflows.create_workflow)
]
