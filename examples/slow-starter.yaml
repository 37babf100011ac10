# A server that may take five minutes to start, yet is restarted within twenty seconds of hanging.
# This one warms up for 15 s, serves for 10 s, and then hangs, over and over.
#
#   scripts/demo                                 # imports the image
#   sudo podward run examples/slow-starter.yaml  # Ctrl-C stops it
apiVersion: v1
kind: Pod
metadata:
  name: slow-starter
spec:
  containers:
    - name: server
      image: podward.local/busybox:demo
      command:
        - sh
        - -c
        - |
          trap 'echo stopping; exit 0' TERM
          echo warming up
          sleep 15 & wait
          echo ok > /tmp/healthz
          httpd -f -p 8080 -h /tmp &
          server=$!
          echo serving
          sleep 10 & wait $!
          kill -STOP $server
          echo hanging
          while true; do sleep 3600 & wait $!; done
      ports:
        - name: http
          containerPort: 8080
      # 30 tries, 10 s apart: 300 s to start. The liveness probe waits until this one has passed.
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 10
        failureThreshold: 30
      # A hang is noticed within 3 x 5 s + 1 s = 16 s, and SIGKILL follows at most 2 s after SIGTERM: 18 s.
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 5
        failureThreshold: 3
        timeoutSeconds: 1
        terminationGracePeriodSeconds: 2
