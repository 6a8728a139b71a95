# Three nodes with 8 GPUs each. 18 are free, but no node has the 8 that `train` needs. Both pods of `web` share a node.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-1, labels: {pool: gpu}},
     status: &size {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: {pool: gpu}}, status: *size}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-3, labels: {pool: gpu}}, status: *size}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook-0
      ownerReferences: &notebook [{apiVersion: apps/v1, kind: StatefulSet, name: notebook, uid: notebook, controller: true}]
    spec: {nodeName: gpu-1, containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: notebook-1, ownerReferences: *notebook}
    spec: {nodeName: gpu-2, containers: [{name: main, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: experiment}
    spec: {nodeName: gpu-3, containers: [{name: main, resources: {limits: {cpu: 8, nvidia.com/gpu: 3}}}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-a
      ownerReferences: &web [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
    spec: &of-web {nodeName: gpu-2, containers: [{name: main, image: web, resources: {requests: {cpu: 1}}}]}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-b, ownerReferences: *web}, spec: *of-web}
  - apiVersion: v1
    kind: Pod
    metadata: {name: train}
    spec: {containers: [{name: main, resources: {limits: {cpu: 48, nvidia.com/gpu: 8}}}]}
  - {apiVersion: berth.dev/v1, kind: NodeGroup, metadata: {name: gpu},
     spec: {maxSize: 10, pricePerHour: 32, nodeSelector: {pool: gpu}}}
