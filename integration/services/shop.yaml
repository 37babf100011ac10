# An application as people write it for a cluster. Its images are made from Debian's packages.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  nginx.conf: |
    user root;
    pid /tmp/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      # nginx exits unless it can resolve this at its start.
      upstream api { server api:8000; }
      server {
        listen 80;
        location = /healthz { return 200; }
        location / { proxy_pass http://api; proxy_set_header X-Real-IP $remote_addr; }
      }
    }
  api.py: |
    import socket
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    import redis

    store = redis.Redis(host="redis")

    class Api(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            count = store.ping() if self.path == "/healthz" else store.incr("visits")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{count} {self.headers['X-Real-IP']} {socket.gethostname()}".encode())

    ThreadingHTTPServer(("", 8000), Api).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
spec:
  selector:
    matchLabels: {app: nginx}
  template:
    metadata:
      labels: {app: nginx}
    spec:
      containers:
        - name: nginx
          image: podward.test/nginx:1
          command: [nginx, -c, /etc/shop/nginx.conf, -g, daemon off;]
          ports: [{name: http, containerPort: 80}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: shop, mountPath: /etc/shop}
            - {name: temporary, mountPath: /var/lib/nginx}
      volumes:
        - {name: shop, configMap: {name: shop}}
        - {name: temporary, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: nginx
spec:
  type: NodePort
  selector: {app: nginx}
  ports: [{port: 80, targetPort: http, nodePort: 30080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: podward.test/python:1
          command: [python3, /etc/shop/api.py]
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts: [{name: shop, mountPath: /etc/shop}]
      volumes: [{name: shop, configMap: {name: shop}}]
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports: [{port: 8000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      securityContext: {runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: podward.test/redis:1
          command: [redis-server, --dir, /data, --appendonly, "yes", --protected-mode, "no"]
          readinessProbe:
            exec: {command: [redis-cli, ping]}
            timeoutSeconds: 10
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  clusterIP: None
  selector: {app: redis}
  ports: [{port: 6379}]
