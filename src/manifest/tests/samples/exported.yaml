# The Deployment and Secret of shop.yaml, and a bare pod, with what an API server adds to them.
apiVersion: v1
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      deployment.kubernetes.io/revision: "1"
    creationTimestamp: "2026-01-05T10:00:00Z"
    generation: 1
    name: web
    namespace: default
    resourceVersion: "812"
    uid: 0b0c5f0e-6f43-4c5b-9a39-1f0f6d1c2a11
  spec:
    progressDeadlineSeconds: 600
    replicas: 2
    revisionHistoryLimit: 10
    selector:
      matchLabels:
        app: web
    strategy:
      rollingUpdate:
        maxSurge: 25%
        maxUnavailable: 25%
      type: RollingUpdate
    template:
      metadata:
        creationTimestamp: null
        labels:
          app: web
      spec:
        containers:
        - image: nginx:1.27
          imagePullPolicy: IfNotPresent
          name: web
          resources:
            limits:
              cpu: "1"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          volumeMounts:
          - mountPath: /srv
            name: site
            readOnly: true
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
        volumes:
        - configMap:
            defaultMode: 288
            name: site
          name: site
  status:
    availableReplicas: 2
- apiVersion: v1
  data:
    password: aHVudGVyMg==
    user: YWRtaW4=
  kind: Secret
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"kind":"Secret","stringData":{"password":"hunter2"}}
    managedFields:
    - {manager: kubectl, fieldsV1: {"f:data": {}}}
    name: db
    namespace: default
  type: Opaque
- apiVersion: v1
  kind: Pod
  metadata:
    name: p
    namespace: default
  spec:
    containers:
    - image: i
      name: c
      resources: {}
      volumeMounts:
      - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        name: kube-api-access-x7k2p
        readOnly: true
    enableServiceLinks: true
    nodeName: node1
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    serviceAccount: default
    serviceAccountName: default
    tolerations:
    - {effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300}
    volumes:
    - name: kube-api-access-x7k2p
      projected:
        defaultMode: 420
        sources:
        - serviceAccountToken: {expirationSeconds: 3607, path: token}
        - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
  status:
    phase: Running
kind: List
metadata:
  resourceVersion: ""
