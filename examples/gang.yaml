# Five workers that must share a block, and would like to share a rack. No rack holds more than four of them.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 5
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
      annotations:
        berth.dev/min-members: "5"
        kueue.x-k8s.io/podset-required-topology: example.com/block
        kueue.x-k8s.io/podset-preferred-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: a-1-1, labels: {example.com/block: a, example.com/rack: "1"}}
  status: &eight-gpus {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
- apiVersion: v1
  kind: Node
  metadata: {name: a-2-1, labels: {example.com/block: a, example.com/rack: "2"}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-1-1, labels: {example.com/block: b, example.com/rack: "1"}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-2-1, labels: {example.com/block: b, example.com/rack: "2"}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-2-2, labels: {example.com/block: b, example.com/rack: "2"}}
  status: *eight-gpus
