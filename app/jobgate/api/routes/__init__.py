"""Every operation, by subject."""

from jobgate.api.routes import access, health, jobs, operating, queues, schedules, topology, types, work

ROUTERS = [module.router for module in (jobs, work, queues, types, operating, topology, schedules, access, health)]
OPERATIONS = [operation for router in ROUTERS for operation in router.operations]
