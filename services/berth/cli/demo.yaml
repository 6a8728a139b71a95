# Three zones with two nodes each, one of which is kept for GPU work.
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a, pool: general-a}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a, pool: general-a}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b, pool: general-b}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: b, pool: general-b}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: c1
  labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: c, pool: general-c}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: c2
  labels: {kubernetes.io/hostname: c2, topology.kubernetes.io/zone: c, pool: gpu}
spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
status: {allocatable: {cpu: 8, memory: 16Gi, pods: 110, nvidia.com/gpu: 2}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 9
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers: [{name: web, image: web, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector: {matchLabels: {app: db}}
      containers: [{name: db, image: db, resources: {requests: {cpu: 2, memory: 8Gi}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: lab}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
      annotations: {berth.dev/min-members: "2"}
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: train, image: train, resources: {limits: {cpu: 3, memory: 6Gi, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: report, namespace: shop}
spec:
  containers: [{name: report, image: report, resources: {requests: {cpu: 4200m, memory: 2Gi}}}]
---
apiVersion: berth.dev/v1
kind: NodeGroup
metadata: {name: general-a}
spec:
  maxSize: 10
  pricePerHour: 0.2
  nodeSelector: {pool: general-a}
---
apiVersion: berth.dev/v1
kind: NodeGroup
metadata: {name: general-b}
spec:
  maxSize: 10
  pricePerHour: 0.2
  nodeSelector: {pool: general-b}
---
apiVersion: berth.dev/v1
kind: NodeGroup
metadata: {name: general-c}
spec:
  maxSize: 10
  pricePerHour: 0.2
  nodeSelector: {pool: general-c}
---
apiVersion: berth.dev/v1
kind: NodeGroup
metadata: {name: large-a}
spec:
  maxSize: 10
  pricePerHour: 0.38
  nodeSelector: {pool: large-a}
  template:
    labels: {topology.kubernetes.io/zone: a}
    allocatable: {cpu: 8, memory: 32Gi, pods: 110}
