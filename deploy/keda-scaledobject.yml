# Scales a Deployment of workers by one queue's backlog, down to none. KEDA asks the gateway directly, so it needs
# no Prometheus. Set the queue's expected_workers to 0, or each start from none is reported as a missing worker.
#
#   kubectl create secret generic jobgate-observer --from-literal=key=<a key with the scope observe>
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: jobgate-observer
spec:
  secretTargetRef:
    - parameter: token
      name: jobgate-observer
      key: key
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: emails-worker
spec:
  scaleTargetRef:
    name: emails-worker
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  triggers:
    - type: metrics-api
      metadata:
        url: http://jobgate.default.svc:7470/v1/queues/emails
        # Reserved jobs count too, so the last worker is not stopped in the middle of one.
        valueLocation: backlog
        targetValue: "50"  # jobs for each worker
        authMode: bearer
      authenticationRef:
        name: jobgate-observer
