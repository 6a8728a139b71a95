---
# Source: berth/crds/instancetypes.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancetypes.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: InstanceType, plural: instancetypes}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .spec.allocatable.cpu}
        - {name: Memory, type: string, jsonPath: .spec.allocatable.memory}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [allocatable]
              properties:
                labels: {type: object, additionalProperties: {type: string}}
                allocatable: {type: object, minProperties: 1, additionalProperties: {x-kubernetes-int-or-string: true}}
                capacity: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                offerings:
                  type: array
                  maxItems: 1000
                  items:
                    type: object
                    required: [pricePerHour]
                    properties:
                      zone: {type: string}
                      capacityType: {type: string, enum: [on-demand, spot, reserved]}
                      pricePerHour: {type: number, minimum: 0}
                      available: {type: boolean}

---
# Source: berth/crds/nodegroups.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: NodeGroup, plural: nodegroups}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [maxSize, nodeSelector]
              properties:
                minSize: {type: integer, minimum: 0}
                maxSize: {type: integer, minimum: 0}
                pricePerHour: {type: number, minimum: 0}
                priority: {type: integer}
                nodeSelector: {type: object, additionalProperties: {type: string}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                targetSize: {type: integer, minimum: 0}
                failure: {type: string}

---
# Source: berth/crds/queues.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Queue, plural: queues}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Guaranteed, type: string, jsonPath: .status.summary.guaranteed}
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Borrowed, type: string, jsonPath: .status.summary.borrowed}
        - {name: Running, type: integer, jsonPath: .status.runningPods}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: number, jsonPath: .spec.weight, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].message', priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A share of the cluster, for the pods that are in one of its namespaces or have the label berth.dev/queue.
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The Queue that this one is a part of.
                  type: string
                guaranteed:
                  description: What its pods can count on. It is lent while idle, and taken back by preemption.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                quota:
                  description: The most that its pods may ask for together.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                weight:
                  description: Its part of what is left after the guarantees. The default is 1.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                minRuntime:
                  description: How long its pods run before another queue may take their resources back, such as 5m.
                  type: string
                namespaces:
                  description: All pods of these namespaces are in this queue, whatever their label.
                  type: array
                  items: {type: string}
            status:
              type: object
              description: Written by berth. The amounts include those of the queues below this one.
              properties:
                observedGeneration: {type: integer, format: int64}
                guaranteed: {type: object, additionalProperties: {type: string}}
                used:
                  description: What its bound pods ask for.
                  type: object
                  additionalProperties: {type: string}
                borrowed:
                  description: What it uses beyond its guarantee.
                  type: object
                  additionalProperties: {type: string}
                waiting:
                  description: What its pending pods ask for.
                  type: object
                  additionalProperties: {type: string}
                runningPods: {type: integer}
                waitingPods: {type: integer}
                summary:
                  description: The main amounts as text, for kubectl's columns.
                  type: object
                  additionalProperties: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}

---
# Source: berth/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: "berth"}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: "berth"}
      ports: [{port: 7070}, {port: 6379}]
    - {from: [{"namespaceSelector":{}}], ports: [{port: 9090}]}
---
# Source: berth/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "berth-gateway"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: gateway
  ingress:
    - {from: [{"podSelector":{}}], ports: [{port: 7070}, {port: 7080}]}

---
# Source: berth/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: "berth-critical-pods"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  hard: {pods: "1000"}  # it only has to exist
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}]

---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: binder
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-estimator"
  labels:
    app.kubernetes.io/component: estimator
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: estimator
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-gateway"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: gateway
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-queue"
  labels:
    app.kubernetes.io/component: queue
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: queue
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-rebalancer"
  labels:
    app.kubernetes.io/component: rebalancer
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: rebalancer
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: watcher
---
# Source: berth/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth-worker"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: worker

---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-estimator"
  labels:
    app.kubernetes.io/component: estimator
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-gateway"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-queue"
  labels:
    app.kubernetes.io/component: queue
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-rebalancer"
  labels:
    app.kubernetes.io/component: rebalancer
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-worker"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
---
# Source: berth/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
data:
  config.json: "{\"apiVersion\":\"kubescheduler.config.k8s.io/v1\",\"kind\":\"KubeSchedulerConfiguration\"}"
  node-groups.json: "[]"
  policy.json: "{\"apiVersion\":\"descheduler/v1alpha2\",\"kind\":\"DeschedulerPolicy\"}"

---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, patch, update]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, pods, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
- {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queues, nodegroups, instancetypes], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [topologies], verbs: [list, watch]}
- {apiGroups: [telemetry.intel.com], resources: [taspolicies], verbs: [list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], verbs: [list]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [berth.dev], resources: [queues/status], verbs: [patch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-binder}
subjects: [{kind: ServiceAccount, name: berth-binder, namespace: berth}]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-watcher}
subjects: [{kind: ServiceAccount, name: berth-watcher, namespace: berth}]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "berth-epoch"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-berth], verbs: [get, patch]}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "berth-epoch"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-epoch}
subjects: [{kind: ServiceAccount, name: berth-watcher, namespace: berth}]

---
# Source: berth/templates/redis.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-redis"
  labels:
    app.kubernetes.io/component: redis
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: redis
  ports: [{name: redis, port: 6379}]

---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: binder
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-estimator"
  labels:
    app.kubernetes.io/component: estimator
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: estimator
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-gateway"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: gateway
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
    - {name: console, port: 7080}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-queue"
  labels:
    app.kubernetes.io/component: queue
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: queue
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-rebalancer"
  labels:
    app.kubernetes.io/component: rebalancer
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: rebalancer
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: watcher
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: "berth-worker"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  clusterIP: None  # so that a caller sees every replica
  publishNotReadyAddresses: true  # `berth pause` and the metrics matter most while it cannot schedule
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: worker
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9090}
---
# Source: berth/templates/redis.yaml
# It keeps nothing on disk: all of it can be rebuilt from Kubernetes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-redis"
  labels:
    app.kubernetes.io/component: redis
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  strategy: {type: Recreate}  # never two at once
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/component: redis
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: "redis:8"
          command: [sh, -c, 'echo "requirepass $PASSWORD" >/tmp/redis.conf && exec redis-server /tmp/redis.conf --save ""']
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: berth-access, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 1}
          livenessProbe: {tcpSocket: {port: redis}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "100m", memory: "1Gi"}
            limits: {memory: "1Gi"}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-binder"
  labels:
    app.kubernetes.io/component: binder
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: binder
  template:
    metadata:
      labels:
        app.kubernetes.io/component: binder
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-binder
      automountServiceAccountToken: true
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: binder
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - binder
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "250m", memory: "1Gi"}
            limits: {memory: "1Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-estimator"
  labels:
    app.kubernetes.io/component: estimator
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: estimator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: estimator
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-estimator
      automountServiceAccountToken: true
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: estimator
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - estimator
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
            - --provider=
            - --provision-seconds=900
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "100m", memory: "3Gi"}
            limits: {memory: "3Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-gateway"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-gateway
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: gateway
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - gateway
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
            - --console=[::]:7080
            - --tls=/etc/berth/gateway-tls
            - --tokens=/etc/berth/access/tokens
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
            - {name: console, containerPort: 7080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "50m", memory: "1Gi"}
            limits: {memory: "1Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
            - {name: gateway-tls, mountPath: /etc/berth/gateway-tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - name: access
          secret:
            secretName: berth-access
            items: [{key: redis-password, path: redis-password}, {key: tokens, path: tokens}]
        - {name: gateway-tls, secret: {secretName: berth-gateway-tls}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-queue"
  labels:
    app.kubernetes.io/component: queue
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: queue
  template:
    metadata:
      labels:
        app.kubernetes.io/component: queue
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-queue
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: queue
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - queue
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "100m", memory: "1Gi"}
            limits: {memory: "1Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-rebalancer"
  labels:
    app.kubernetes.io/component: rebalancer
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: rebalancer
  template:
    metadata:
      labels:
        app.kubernetes.io/component: rebalancer
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-rebalancer
      automountServiceAccountToken: true
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: rebalancer
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - rebalancer
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
            - "--metrics-source="
            - --balance-window-seconds=3600
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "100m", memory: "3Gi"}
            limits: {memory: "3Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-watcher"
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: watcher
  template:
    metadata:
      labels:
        app.kubernetes.io/component: watcher
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-watcher
      automountServiceAccountToken: true
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: watcher
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - watcher
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "250m", memory: "1Gi"}
            limits: {memory: "1Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-worker"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
  namespace: "berth"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: berth
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.1.0
        helm.sh/chart: berth-0.1.0
      annotations:
        berth.dev/config: 8dd94045b3220456
    spec:
      # Never berth itself: it could not start without being scheduled.
      schedulerName: default-scheduler
      priorityClassName: "system-cluster-critical"
      tolerations: []
      nodeSelector: {}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: berth-worker
      automountServiceAccountToken: true
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: worker
      containers:
        - name: berth
          image: "berth:0.1.0"
          args:
            - serve
            - worker
            - --in-cluster
            - --listen=[::]:7070
            - --metrics-listen=[::]:9090
            - --cluster-name=berth
            - --lease-namespace=berth
            - --config=/etc/berth/config/config.json
            - "--node-selector="
            - "--redis=redis://berth-redis:6379"
            - --redis-password-file=/etc/berth/access/redis-password
            - --peer-tls=/etc/berth/tls
            - --peer=binder=berth-binder:7070
            - --peer=estimator=berth-estimator:7070
            - --peer=queue=berth-queue:7070
            - --peer=rebalancer=berth-rebalancer:7070
            - --peer=watcher=berth-watcher:7070
            - --peer=worker=berth-worker:7070
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "500m", memory: "3Gi"}
            limits: {memory: "3Gi"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: berth}}
        - {name: tls, secret: {secretName: berth-tls}}
        - {name: access, secret: {secretName: berth-access, items: [{key: redis-password, path: redis-password}]}}
---
# Source: berth/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
spec:
  priorityLevelConfiguration: {name: berth}
  matchingPrecedence: 800  # as kube-scheduler's own
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-binder, namespace: berth}}
        - {kind: ServiceAccount, serviceAccount: {name: berth-estimator, namespace: berth}}
        - {kind: ServiceAccount, serviceAccount: {name: berth-rebalancer, namespace: berth}}
        - {kind: ServiceAccount, serviceAccount: {name: berth-watcher, namespace: berth}}
        - {kind: ServiceAccount, serviceAccount: {name: berth-worker, namespace: berth}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}

---
# Source: berth/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: berth-0.1.0
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 60
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 2, queueLengthLimit: 100}
