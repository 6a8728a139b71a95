# One node with two GPUs that pods can share, and five pods that each want 16Gi of one.
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {pool: gpu}}
status: {allocatable: {cpu: 32, memory: 128Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1}
spec:
  nodeName: gpu-1
  driver: gpu.example.com
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 40Gi}}}
    - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 40Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: share}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com, capacity: {requests: {memory: 16Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: model}
spec:
  replicas: 5
  selector: {matchLabels: {app: model}}
  template:
    metadata: {labels: {app: model}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: share}]
      containers:
        - name: server
          image: registry.example/model:1
          resources: {requests: {cpu: 2, memory: 8Gi}, claims: [{name: gpu}]}
---
apiVersion: berth.dev/v1
kind: NodeGroup
metadata: {name: gpu}
spec: {maxSize: 10, pricePerHour: 4.0, nodeSelector: {pool: gpu}}
