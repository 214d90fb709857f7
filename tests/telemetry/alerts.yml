# For `promtool test rules`. Two gateways report the same queues.
rule_files: [../../deploy/prometheus-alerts.yml]
tests:
  - name: each symptom alerts once and ends by itself, and a long wait that the queue allows does not
    interval: 1m
    input_series:
      - {series: 'jobgate_queue_oldest_ready_seconds{instance="a",tenant="t",queue="nightly"}', values: 900x20}
      - {series: 'jobgate_queue_symptom{instance="a",tenant="t",queue="nightly",code="queue_behind"}', values: 0x20}
      - {series: 'jobgate_queue_symptom{instance="a",tenant="t",queue="stuck",code="queue_behind"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="b",tenant="t",queue="stuck",code="queue_behind"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="a",tenant="t",queue="mail",code="jobs_failing"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="b",tenant="t",queue="mail",code="jobs_failing"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="a",tenant="t",queue="dead",code="dead_letters"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="b",tenant="t",queue="dead",code="dead_letters"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="a",tenant="t",queue="full",code="enqueues_refused"}', values: 1x10 0x10}
      - {series: 'jobgate_queue_symptom{instance="b",tenant="t",queue="full",code="enqueues_refused"}', values: 1x10 0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: JobgateQueueStalled
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, queue: stuck}
            exp_annotations: {summary: A job in t/stuck has been due for longer than its max_wait_seconds.}
      - {eval_time: 12m, alertname: JobgateQueueStalled}
      - eval_time: 8m
        alertname: JobgateAttemptsFailing
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, queue: mail}
            exp_annotations: {summary: Attempts in t/mail keep failing.}
      - {eval_time: 12m, alertname: JobgateAttemptsFailing}
      - eval_time: 8m
        alertname: JobgateDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, queue: dead}
            exp_annotations: {summary: t/dead holds dead letters and has no worker.}
      - {eval_time: 12m, alertname: JobgateDeadLetters}
      - eval_time: 8m
        alertname: JobgateEnqueuesRefused
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, queue: full}
            exp_annotations: {summary: t/full has refused jobs in the last 5 minutes.}
      - {eval_time: 12m, alertname: JobgateEnqueuesRefused}
  - name: one failure alerts, and the alert ends by itself
    interval: 1m
    input_series:
      - {series: 'jobgate_job_outcomes_total{instance="a",tenant="t",queue="q",outcome="failed"}', values: 0x2 1x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: JobgateJobsFailing
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t, queue: q}
            exp_annotations: {summary: Jobs in t/q have failed for good.}
      - {eval_time: 25m, alertname: JobgateJobsFailing}
  - name: only a gateway that is meant to have Redis misses it
    interval: 1m
    input_series:
      - {series: 'jobgate_redis_configured{instance="a"}', values: 1x10}
      - {series: 'jobgate_redis_up{instance="a"}', values: 0x10}
      - {series: 'jobgate_redis_configured{instance="b"}', values: 0x10}
      - {series: 'jobgate_redis_up{instance="b"}', values: 0x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: JobgateRedisDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a works without Redis. No job is at risk, but polls wake later."}
  - name: failed workflows alert until they are dealt with, and running ones do not
    interval: 1m
    input_series:
      - {series: 'jobgate_workflows{instance="a",tenant="t",state="failed"}', values: 2x10}
      - {series: 'jobgate_workflows{instance="b",tenant="t",state="failed"}', values: 2x10}
      - {series: 'jobgate_workflows{instance="a",tenant="t",state="running"}', values: 9x30}
    alert_rule_test:
      - eval_time: 8m
        alertname: JobgateWorkflowsFailed
        exp_alerts:
          - exp_labels: {severity: warning, tenant: t}
            exp_annotations: {summary: "Failed workflows in t wait to be retried or deleted: 2."}
      - {eval_time: 25m, alertname: JobgateWorkflowsFailed}
