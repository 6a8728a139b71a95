# kube-scheduler's defaults: a pod prefers the emptiest node.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
