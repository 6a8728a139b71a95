{{- /*
Service accounts share the API server's priority level workload-low, and its queues tell requests apart only by user.
Binds that wait for one namespace's slow webhook would fill its seats, and delay every other namespace's by seconds.
So berth gets a level of its own, in which each namespace queues by itself.

The epoch's Lease is here too. It is no leader election: it is seldom written and nothing expires if a write is late.
*/}}
{{- if and .Values.flowControl.enabled (not .Values.shadow) }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "berth.clusterMetadata" (list $ $.Release.Name "") }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 60
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 2, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "berth.clusterMetadata" (list $ $.Release.Name "") }}
spec:
  priorityLevelConfiguration: {name: {{ .Release.Name }}}
  matchingPrecedence: 800  # as kube-scheduler's own
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        {{- range $name := without (keys .Values.services | sortAlpha) "queue" "gateway" }}
        - {kind: ServiceAccount, serviceAccount: {name: {{ $.Release.Name }}-{{ $name }}, namespace: {{ $.Release.Namespace }}}}
        {{- end }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
