# Two teams of one department, and a third. Vision has borrowed all 16 GPUs, and speech wants its own back.
#   berth queues -f examples/queues.yaml
#   berth simulate -f examples/queues.yaml
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: research}
spec: {guaranteed: {example.com/gpu: 12}}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: vision}
spec: {parent: research, guaranteed: {example.com/gpu: 8}, namespaces: [vision]}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: speech}
spec: {parent: research, guaranteed: {example.com/gpu: 4}, namespaces: [speech]}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: ads}
spec: {guaranteed: {example.com/gpu: 4}, quota: {example.com/gpu: 8}, namespaces: [ads]}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-0}, status: &node {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-1}, status: *node}
  - apiVersion: v1
    kind: Pod
    metadata: {name: train-0, namespace: vision}
    spec:
      nodeName: gpu-0
      containers: &four_gpus [{name: main, image: train, resources: {requests: {cpu: 8}, limits: {example.com/gpu: 4}}}]
  - {apiVersion: v1, kind: Pod, metadata: {name: train-1, namespace: vision}, spec: {nodeName: gpu-0, containers: *four_gpus}}
  - {apiVersion: v1, kind: Pod, metadata: {name: train-2, namespace: vision}, spec: {nodeName: gpu-1, containers: *four_gpus}}
  - {apiVersion: v1, kind: Pod, metadata: {name: train-3, namespace: vision}, spec: {nodeName: gpu-1, containers: *four_gpus}}
  - {apiVersion: v1, kind: Pod, metadata: {name: tune-0, namespace: speech}, spec: {containers: *four_gpus}}
  - {apiVersion: v1, kind: Pod, metadata: {name: tune-1, namespace: speech}, spec: {containers: *four_gpus}}
