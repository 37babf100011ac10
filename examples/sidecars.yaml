# Three sidecars and two apps. The sidecars start first, in the order written. On a stop the apps go first, together;
# then the sidecars, from last to first, each after the one before has exited.
#
#   scripts/demo                             # imports the image and runs this file
#   sudo podward run examples/sidecars.yaml  # Ctrl-C stops it
apiVersion: v1
kind: Pod
metadata:
  name: shop
spec:
  terminationGracePeriodSeconds: 30
  initContainers:
    # `restartPolicy: Always` makes an init container a sidecar.
    - name: mesh-proxy
      restartPolicy: Always
      image: podward.local/busybox:demo
      # Every container here runs this stand-in, which takes half a second to shut down.
      command: &service
        - sh
        - -c
        - |
          trap 'echo stopping; sleep 0.5; echo stopped; exit 0' TERM
          echo started
          while true; do sleep 3600 & wait; done
    - name: log-agent
      restartPolicy: Always
      image: podward.local/busybox:demo
      command: *service
    - name: otel-agent
      restartPolicy: Always
      image: podward.local/busybox:demo
      command: *service
  containers:
    - name: web
      image: podward.local/busybox:demo
      command: *service
    - name: redis
      image: podward.local/busybox:demo
      command: *service
