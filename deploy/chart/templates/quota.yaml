{{- if and .Values.priorityClassQuota (hasPrefix "system-" .Values.priorityClassName) }}
apiVersion: v1
kind: ResourceQuota
{{ include "berth.metadata" (list $ (print $.Release.Name "-critical-pods") "") }}
spec:
  hard: {pods: "1000"}  # it only has to exist
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}]
{{- end }}
