# Two workers. The secret `shop-worker` has JOBGATE_KEY. docs/recipes.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop-worker}
spec:
  replicas: 2
  # An old worker stops only once a new one has reached a gateway.
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: shop-worker}}
  template:
    metadata: {labels: {app: shop-worker}}
    spec:
      # Keep --grace about 10 seconds below this. Jobs that still run then are handed back, and use no attempt.
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          image: registry.example.com/shop-worker
          args: [work, "shop:worker", --concurrency, "8", --grace, "50", --health-port, "7471"]
          env: [{name: JOBGATE_URL, value: "http://jobgate:7470"}]
          envFrom: [{secretRef: {name: shop-worker}}]
          # Two minutes to import the application.
          startupProbe: {httpGet: {path: /healthz, port: 7471}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: 7471}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: 7471}, timeoutSeconds: 5}
