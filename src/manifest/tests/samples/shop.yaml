apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - name: web
        image: nginx:1.27
        resources:
          limits:
            cpu: 1000m
        volumeMounts:
        - name: site
          mountPath: /srv
          readOnly: true
      volumes:
      - name: site
        configMap:
          name: site
          defaultMode: 288
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  index.html: |
    <h1>Café 😀</h1>
    <p>Open</p>
---
apiVersion: v1
kind: Secret
metadata:
  name: db
data:
  user: YWRtaW4=
stringData:
  password: hunter2
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  selector:
    matchExpressions:
    - {key: app, operator: In, values: [db]}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
      - name: db
        image: postgres:17
        envFrom: [{secretRef: {name: db}}]
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: migrate
        image: migrate:3
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: uploads
