apiVersion: v1
kind: ConfigMap
{{ include "berth.metadata" (list $ $.Release.Name "") }}
data:
  config.json: {{ merge (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") .Values.config | toJson | quote }}
  node-groups.json: {{ .Values.estimator.nodeGroups | toJson | quote }}
  policy.json: {{ merge (dict "apiVersion" "descheduler/v1alpha2" "kind" "DeschedulerPolicy") .Values.rebalancer.policy | toJson | quote }}
