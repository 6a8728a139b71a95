# Three nodes, a web shop with one pod on each, and its database. In CI, `berth snapshot` gives this file.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, status: &size {allocatable: {cpu: 4, memory: 16Gi, pods: 110}},
     metadata: {name: a, labels: {kubernetes.io/hostname: a, pool: general}}}
  - {apiVersion: v1, kind: Node, status: *size, metadata: {name: b, labels: {kubernetes.io/hostname: b, pool: general}}}
  - {apiVersion: v1, kind: Node, status: *size, metadata: {name: c, labels: {kubernetes.io/hostname: c, pool: general}}}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: shop}
    spec:
      replicas: 3
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: {containers: &web [{name: web, image: "web:1", resources: {requests: {cpu: 2, memory: 2Gi}}}]}
  - {apiVersion: v1, kind: Pod, spec: {nodeName: a, containers: *web},
     metadata: {name: web-x7k2p, namespace: shop, labels: {app: web},
                ownerReferences: &of-web [{kind: ReplicaSet, name: web-5d8f, controller: true}]}}
  - {apiVersion: v1, kind: Pod, spec: {nodeName: b, containers: *web},
     metadata: {name: web-m4q9z, namespace: shop, labels: {app: web}, ownerReferences: *of-web}}
  - {apiVersion: v1, kind: Pod, spec: {nodeName: c, containers: *web},
     metadata: {name: web-t2c6n, namespace: shop, labels: {app: web}, ownerReferences: *of-web}}

  - {apiVersion: v1, kind: Pod,
     spec: {nodeName: a, containers: &db [{name: db, image: "db:1", resources: {requests: {cpu: 1500m, memory: 8Gi}}}]},
     metadata: {name: db-0, namespace: shop, labels: {app: db},
                ownerReferences: &of-db [{kind: StatefulSet, name: db, controller: true}]}}
  - {apiVersion: v1, kind: Pod, spec: {nodeName: b, containers: *db},
     metadata: {name: db-1, namespace: shop, labels: {app: db}, ownerReferences: *of-db}}
  - {apiVersion: v1, kind: Pod, spec: {nodeName: c, containers: *db},
     metadata: {name: db-2, namespace: shop, labels: {app: db}, ownerReferences: *of-db}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: db, namespace: shop}
    spec: {minAvailable: 3, selector: {matchLabels: {app: db}}}
