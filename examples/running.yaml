# Six nodes in three zones, and the pods that run on them.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, status: &size {allocatable: {cpu: 4, memory: 16Gi, pods: 110}},
     metadata: {name: a1, labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a}}}
  - {apiVersion: v1, kind: Node, status: *size,
     metadata: {name: a2, labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a}}}
  - {apiVersion: v1, kind: Node, status: *size,
     metadata: {name: b1, labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b}}}
  - {apiVersion: v1, kind: Node, status: *size,
     metadata: {name: b2, labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: b}}}
  - {apiVersion: v1, kind: Node, status: *size,
     metadata: {name: c1, labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: c}}}
  - {apiVersion: v1, kind: Node, status: *size,
     metadata: {name: c2, labels: {kubernetes.io/hostname: c2, topology.kubernetes.io/zone: c}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-0, labels: {app: api}},
     spec: {nodeName: a1, containers: &api [{name: api, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-1, labels: {app: api}},
     spec: {nodeName: a1, containers: *api}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-2, labels: {app: api}},
     spec: {nodeName: b1, containers: *api}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-3, labels: {app: api}},
     spec: {nodeName: c1, containers: *api}}
  - {apiVersion: v1, kind: Pod, metadata: {name: cache-0, labels: {app: cache}},
     spec: {nodeName: a2, containers: &cache [{name: cache, resources: {requests: {cpu: 500m, memory: 6Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: cache-1, labels: {app: cache}},
     spec: {nodeName: a2, containers: *cache}}
  - {apiVersion: v1, kind: Pod, metadata: {name: cache-2, labels: {app: cache}},
     spec: {nodeName: b2, containers: *cache}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-0, labels: {app: web}},
     spec: {nodeName: a1, containers: &web [{name: web, resources: {requests: {cpu: 500m, memory: 1Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-1, labels: {app: web}},
     spec: {nodeName: b1, containers: *web}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-2, labels: {app: web}},
     spec: {nodeName: b2, containers: *web}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-3, labels: {app: web}},
     spec: {nodeName: c1, containers: *web}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-4, labels: {app: web}},
     spec: {nodeName: c2, containers: *web}}
  - {apiVersion: v1, kind: Pod, metadata: {name: web-5, labels: {app: web}},
     spec: {nodeName: c2, containers: *web}}
