# The fields are listed in /usr/share/doc/podward/docs/agent.md. After an edit: systemctl restart podward
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/podward/manifests
# When the host shuts down, ordinary pods have 45 s to stop, and then critical ones 15 s.
shutdownGracePeriod: 60s
shutdownGracePeriodCriticalPods: 15s
