# Two replicas behind a Service. Change the text and apply it again: no request fails.
#
#   sudo podward apply -f examples/web.yaml
#   curl localhost:8080
apiVersion: v1
kind: Service
metadata:
  name: web
  labels: {app: web}
spec:
  # It also listens on port 8080 of this machine.
  type: LoadBalancer
  selector: {app: web}
  ports:
    - {port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {app: web}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: podward.local/busybox:demo
          command: [sh, -c]
          args:
            - |
              mkdir -p /www && echo "version 1" > /www/index.html
              httpd -p 8000 -h /www
              # A moment for the requests that it has.
              trap 'sleep 0.2; exit 0' TERM
              while true; do sleep 3600 & wait; done
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 1
