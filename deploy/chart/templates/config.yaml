apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data:
  config.json: {{ merge (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") .Values.config | toJson | quote }}
  node-groups.json: {{ .Values.estimator.nodeGroups | toJson | quote }}
  policy.json: {{ merge (dict "apiVersion" "descheduler/v1alpha2" "kind" "DeschedulerPolicy") .Values.rebalancer.policy | toJson | quote }}
