# A cluster that has drifted: five large nodes, of types that no longer suit its pods. The prices are made up.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [a, b]}
  disruption:
    budgets: [{nodes: "2"}]
---
apiVersion: berth.dev/v1
kind: InstanceType
metadata: {name: compute-4}
spec:
  allocatable: {cpu: "4", memory: 8Gi, pods: "58"}
  offerings: [{capacityType: on-demand, pricePerHour: 0.15}]
---
apiVersion: berth.dev/v1
kind: InstanceType
metadata: {name: compute-8}
spec:
  allocatable: {cpu: "8", memory: 16Gi, pods: "58"}
  offerings: [{capacityType: on-demand, pricePerHour: 0.3}]
---
apiVersion: berth.dev/v1
kind: InstanceType
metadata: {name: general-4}
spec:
  allocatable: {cpu: "4", memory: 16Gi, pods: "58"}
  offerings: [{capacityType: on-demand, pricePerHour: 0.18}]
---
apiVersion: berth.dev/v1
kind: InstanceType
metadata: {name: general-8}
spec:
  allocatable: {cpu: "8", memory: 32Gi, pods: "58"}
  offerings: [{capacityType: on-demand, pricePerHour: 0.36}]
---
apiVersion: berth.dev/v1
kind: InstanceType
metadata: {name: memory-8}
spec:
  allocatable: {cpu: "8", memory: 64Gi, pods: "58"}
  offerings: [{capacityType: on-demand, pricePerHour: 0.52}]
---
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a, karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: memory-8}
status:
  allocatable: {cpu: "8", memory: 64Gi, pods: "58"}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a, karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: memory-8}
status:
  allocatable: {cpu: "8", memory: 64Gi, pods: "58"}
---
apiVersion: v1
kind: Node
metadata:
  name: a3
  labels: {kubernetes.io/hostname: a3, topology.kubernetes.io/zone: a, karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: general-4}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "58"}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b, karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: memory-8}
status:
  allocatable: {cpu: "8", memory: 64Gi, pods: "58"}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: b, karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: general-8}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "58"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-0
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: a1
  containers: [{name: web, image: web, resources: {requests: {cpu: "2", memory: 3Gi}}}]
  topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: a2
  containers: [{name: web, image: web, resources: {requests: {cpu: "2", memory: 3Gi}}}]
  topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-2
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: b1
  containers: [{name: web, image: web, resources: {requests: {cpu: "2", memory: 3Gi}}}]
  topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-3
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  nodeName: b2
  containers: [{name: web, image: web, resources: {requests: {cpu: "2", memory: 3Gi}}}]
  topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-0
  namespace: shop
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
spec:
  nodeName: a1
  containers: [{name: api, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-1
  namespace: shop
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
spec:
  nodeName: a2
  containers: [{name: api, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-2
  namespace: shop
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
spec:
  nodeName: b1
  containers: [{name: api, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-3
  namespace: shop
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
spec:
  nodeName: b2
  containers: [{name: api, image: api, resources: {requests: {cpu: "1", memory: 2Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: shop
  labels: {app: db}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]
spec:
  nodeName: a3
  containers: [{name: db, image: db, resources: {requests: {cpu: "3", memory: 12Gi}}}]
status: {phase: Running}
