# A proxy, an API and a store that find each other by their Services' names. The store counts visits in a claim.
#
#   sudo podward run examples/three-tiers.yaml    # after `scripts/demo` has imported the image
#   curl localhost:8080
apiVersion: v1
kind: Service
metadata:
  name: proxy
spec:
  # It also listens on port 8080 of this machine.
  type: LoadBalancer
  selector: {app: proxy}
  ports:
    - {port: 8080, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  # Headless: the name stands for the pods themselves, and `store-0.store` for one of them.
  clusterIP: None
  selector: {app: store}
  ports:
    - {port: 8000}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: serve
data:
  # Each tier is a web server that answers with what its ANSWER prints.
  serve.sh: |
    mkdir -p /www/cgi-bin
    echo ok > /www/healthz
    cat > /www/cgi-bin/index.cgi <<SCRIPT
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    $ANSWER
    SCRIPT
    chmod +x /www/cgi-bin/index.cgi
    httpd -p 8000 -h /www
    trap exit TERM
    while true; do sleep 3600 & wait; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  selector:
    matchLabels: {app: proxy}
  template:
    metadata:
      labels: {app: proxy}
    spec:
      containers:
        - name: proxy
          image: podward.local/busybox:demo
          command: [sh, /etc/serve/serve.sh]
          env:
            - {name: ANSWER, value: 'wget -qO- http://api/'}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 2
          volumeMounts:
            - {name: serve, mountPath: /etc/serve}
      volumes:
        - {name: serve, configMap: {name: serve}}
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
          image: podward.local/busybox:demo
          command: [sh, /etc/serve/serve.sh]
          env:
            - {name: ANSWER, value: 'count=`wget -qO- http://store-0.store:8000/` && echo "visit $count, through `hostname`"'}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 2
          volumeMounts:
            - {name: serve, mountPath: /etc/serve}
      volumes:
        - {name: serve, configMap: {name: serve}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      containers:
        - name: store
          image: podward.local/busybox:demo
          command: [sh, /etc/serve/serve.sh]
          env:
            - {name: ANSWER, value: 'date >> /data/visits; wc -l < /data/visits'}
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
            timeoutSeconds: 2
          volumeMounts:
            - {name: serve, mountPath: /etc/serve}
            - {name: data, mountPath: /data}
      volumes:
        - {name: serve, configMap: {name: serve}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Mi}
