{{- define "berth.rules.watcher" }}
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
{{- /* Only for questions, which list them when they need them. */}}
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
{{- if not .shadow }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [berth.dev], resources: [queues/status], verbs: [patch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
{{- /* Volcano's PodGroup has no status subresource. */}}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
{{- end }}
{{- end }}

{{- define "berth.rules.worker" }}
{{- if and .config.extenders (not .shadow) }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}
{{- end }}

{{- define "berth.rules.binder" }}
{{- if not .shadow }}
- {apiGroups: [""], resources: [pods], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, patch, update]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- end }}

{{- define "berth.rules.estimator" }}
{{- if and (or .estimator.nodeGroups .estimator.provider .estimator.scaleDown) (not .shadow) }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if .config.extenders }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}
{{- if eq .estimator.provider "cluster-api" }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale], verbs: [get, patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch]}
{{- end }}
{{- if has .estimator.scaleDown (list "empty" "consolidate" "replace") }}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- if .estimator.provider }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}
{{- end }}
{{- if has .estimator.scaleDown (list "consolidate" "replace") }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.rules.rebalancer" }}
{{- if .rebalancer.policy }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
{{- end }}
{{- if and .rebalancer.evict (not .shadow) }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- if and .rebalancer.metricsSource (not .shadow) }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- if eq .rebalancer.metricsSource "kubernetes" }}
- {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}
- {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
{{- end }}
{{- end }}

{{- range $name, $_ := .Values.services }}
{{- $account := printf "%s-%s" $.Release.Name $name }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "berth.metadata" (list $ $account $name) }}
{{- if not (has $name (list "queue" "gateway")) }}
{{- with include (print "berth.rules." $name) $.Values }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.clusterMetadata" (list $ $account $name) }}
rules: {{- . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "berth.clusterMetadata" (list $ $account $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $account }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- end }}
{{- end }}
{{- if not .Values.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (list $ (print $.Release.Name "-epoch") "watcher") }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-{{ .Release.Name }}], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "berth.metadata" (list $ (print $.Release.Name "-epoch") "watcher") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-epoch}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-watcher, namespace: {{ .Release.Namespace }}}]
{{- end }}
