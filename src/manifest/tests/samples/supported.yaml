# Every supported field of a pod, each with a value other than its default.
apiVersion: v1
kind: Pod
metadata:
  name: everything
  namespace: shop
  labels: {app: web}
  annotations: {example.com/Note: "café 😀"}
spec:
  enableServiceLinks: false
  restartPolicy: OnFailure
  terminationGracePeriodSeconds: 20
  activeDeadlineSeconds: 600
  shareProcessNamespace: true
  hostUsers: false
  resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: "2", memory: 2Gi}}
  hostname: web
  subdomain: front
  setHostnameAsFQDN: true
  hostAliases: [{ip: "2001:db8::1", hostnames: [db.example.com]}]
  dnsPolicy: None
  dnsConfig:
    nameservers: [192.0.2.53]
    searches: [example.com.]
    options: [{name: ndots, value: "2"}, {name: edns0}]
  imagePullSecrets: [{name: registry}]
  runtimeClassName: runsc
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    runAsNonRoot: true
    supplementalGroups: [4]
    fsGroup: 2000
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
    appArmorProfile: {type: Unconfined}
    seLinuxOptions: {user: u, role: r, type: t, level: "s0:c1"}
    sysctls: [{name: net.core.somaxconn, value: "1024"}]
  initContainers:
  - name: proxy
    image: example.com/proxy:1
    imagePullPolicy: Never
    restartPolicy: Always
    startupProbe: {tcpSocket: {host: localhost, port: 15000}, periodSeconds: 1, timeoutSeconds: 1, successThreshold: 1, failureThreshold: 60}
  containers:
  - name: web
    image: example.com/web:1
    imagePullPolicy: Always
    command: [server]
    args: [--port, $(PORT)]
    workingDir: /srv
    stdin: true
    stdinOnce: true
    tty: true
    ports: [{name: http, containerPort: 8080, hostPort: 80, hostIP: 127.0.0.1, protocol: UDP}]
    envFrom:
    - {prefix: APP_, configMapRef: {name: settings, optional: true}}
    - secretRef: {name: keys}
    env:
    - {name: PORT, value: "8080"}
    - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: MEMORY, valueFrom: {resourceFieldRef: {containerName: web, resource: limits.memory, divisor: 1Mi}}}
    - {name: MODE, valueFrom: {configMapKeyRef: {name: settings, key: mode}}}
    - {name: TOKEN, valueFrom: {secretKeyRef: {name: keys, key: token, optional: true}}}
    resources:
      requests: {cpu: 250m, memory: 64Mi}
      limits: {cpu: "1", memory: 1536Mi}
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
    restartPolicy: Never
    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
    startupProbe: {exec: {command: [started]}, initialDelaySeconds: 2}
    livenessProbe: {grpc: {port: 9090, service: web}, terminationGracePeriodSeconds: 5}
    readinessProbe:
      httpGet: {host: 192.0.2.1, port: http, path: "/ready?full=1", scheme: HTTPS, httpHeaders: [{name: Host, value: shop}]}
      successThreshold: 2
    lifecycle:
      postStart: {httpGet: {port: 8080}}
      preStop: {sleep: {seconds: 5}}
      stopSignal: SIGQUIT
    terminationMessagePath: /tmp/last-words
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {name: config, mountPath: /etc/web, readOnly: true, subPath: web}
    - {name: host, mountPath: /host, subPathExpr: $(APP), mountPropagation: Bidirectional}
    securityContext:
      runAsUser: 1001
      runAsGroup: 1001
      runAsNonRoot: false
      privileged: true
      allowPrivilegeEscalation: true
      readOnlyRootFilesystem: true
      capabilities: {add: [NET_ADMIN], drop: [ALL]}
      procMount: Unmasked
      seccompProfile: {type: Localhost, localhostProfile: web.json}
      appArmorProfile: {type: Localhost, localhostProfile: web}
      seLinuxOptions: {type: web_t}
  volumes:
  - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
  - {name: host, hostPath: {path: /srv, type: DirectoryOrCreate}}
  - {name: config, configMap: {name: settings, defaultMode: 0440, optional: true, items: [{key: mode, path: web/mode, mode: 0400}]}}
  - {name: keys, secret: {secretName: keys, defaultMode: 0400}}
  - {name: data, persistentVolumeClaim: {claimName: data, readOnly: true}}
  - name: about
    downwardAPI:
      items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: cpu, mode: 0444, resourceFieldRef: {containerName: web, resource: requests.cpu, divisor: 1m}}
  - name: all
    projected:
      sources:
      - configMap: {name: settings}
      - secret: {name: keys, items: [{key: token, path: token}]}
      - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: on-the-host, namespace: shop}
spec:
  hostNetwork: true
  hostPID: true
  hostIPC: true
  containers: [{name: agent, image: agent}]
