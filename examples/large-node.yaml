# The node that `berth estimate -f examples/cluster.yaml` asks for.
apiVersion: v1
kind: Node
metadata:
  name: a3
  labels: {kubernetes.io/hostname: a3, topology.kubernetes.io/zone: a, pool: large-a}
status: {allocatable: {cpu: 8, memory: 32Gi, pods: 110}}
