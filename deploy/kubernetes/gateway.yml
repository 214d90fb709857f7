# Two gateways and their Service. The secret `jobgate` has JOBGATE_DATABASE_URL and JOBGATE_ROOT_KEY.
# docs/recipes.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata: {name: jobgate}
spec:
  replicas: 2
  selector: {matchLabels: {app: jobgate}}
  template:
    metadata: {labels: {app: jobgate}}
    spec:
      containers:
        - name: gateway
          image: registry.example.com/jobgate
          envFrom: [{secretRef: {name: jobgate}}]
          # Ten minutes, because a new version migrates the database before it listens.
          startupProbe: {httpGet: {path: /healthz, port: 7470}, periodSeconds: 2, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: 7470}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 7470}, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: jobgate}
spec:
  selector: {app: jobgate}
  ports: [{port: 7470}]
