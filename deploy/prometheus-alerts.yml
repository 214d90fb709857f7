# Alert rules for Jobgate. They expect the scrape job to be called "jobgate"; docs/observability.md has its settings.
# Every gateway reports the same queue gauges, so those are read with max. Counters are each gateway's own, and are summed.
groups:
  - name: jobgate
    rules:
      - alert: JobgateDown
        expr: up{job="jobgate"} == 0 or absent(up{job="jobgate"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A gateway does not answer scrapes.
      - alert: JobgateDatabaseUnavailable
        expr: jobgate_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its database, so it takes and hands out no jobs."
      - alert: JobgateRefusingCalls
        expr: >
          sum(rate(jobgate_http_requests_total{status=~"5.."}[5m])) / sum(rate(jobgate_http_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are answered with a 5xx."
      - alert: JobgateWorkersMissing
        expr: max by (tenant, queue) (jobgate_queue_missing_workers) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.queue }} is short of workers."
      - alert: JobgateQueueStalled
        expr: max by (tenant, queue) (jobgate_queue_symptom{code="queue_behind"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A job in {{ $labels.tenant }}/{{ $labels.queue }} has been due for longer than its max_wait_seconds."
      - alert: JobgateAttemptsFailing
        expr: max by (tenant, queue) (jobgate_queue_symptom{code="jobs_failing"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Attempts in {{ $labels.tenant }}/{{ $labels.queue }} keep failing."
      - alert: JobgateDeadLetters
        expr: max by (tenant, queue) (jobgate_queue_symptom{code="dead_letters"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.queue }} holds dead letters and has no worker."
      - alert: JobgateEnqueuesRefused
        expr: max by (tenant, queue) (jobgate_queue_symptom{code="enqueues_refused"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.queue }} has refused jobs in the last 5 minutes."
      - alert: JobgateJobsFailing
        expr: sum by (tenant, queue) (increase(jobgate_job_outcomes_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.tenant }}/{{ $labels.queue }} have failed for good."
      - alert: JobgateWorkflowsFailed
        expr: max by (tenant) (jobgate_workflows{state="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Failed workflows in {{ $labels.tenant }} wait to be retried or deleted: {{ $value }}."
      - alert: JobgateManyRetries
        expr: >
          sum by (tenant, queue) (rate(jobgate_job_outcomes_total{outcome="retried"}[10m]))
          / sum by (tenant, queue) (rate(jobgate_job_outcomes_total[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts in {{ $labels.tenant }}/{{ $labels.queue }} fail."
      - alert: JobgateQueueLeftPaused
        expr: max by (tenant, queue) (jobgate_queue_paused) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.queue }} has been paused for two hours."
      - alert: JobgateMisconfigured
        expr: max by (code) (jobgate_diagnostics{severity="error", code!="missing_worker"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Topology reports {{ $labels.code }}. The dashboard's overview has the remedy."
      - alert: JobgateRedisDown
        expr: jobgate_redis_configured == 1 and jobgate_redis_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} works without Redis. No job is at risk, but polls wake later."
