{{- /*
The Secrets are random, and must be made only once. Where Helm sees the cluster, it looks up those that exist. Under
`helm template`, which Argo CD runs, it cannot, and each rendering would replace them. So there they are rendered empty,
and a Job fills them.
*/}}
{{- $release := .Release.Name }}
{{- $peers := list }}
{{- range $name, $_ := .Values.services }}
{{- $peers = append $peers (printf "%s-%s" $release $name) }}
{{- end }}
{{- $gateway := list "localhost" (printf "%s-gateway" $release) (printf "%s-gateway.%s.svc" $release .Release.Namespace) }}
{{- $secrets := list (print $release "-tls") (print $release "-gateway-tls") (print $release "-access") }}

{{- if not .Values.secrets.generate }}
{{- else if lookup "v1" "Namespace" "" "kube-system" }}
{{- $fresh := dict }}
{{- range $secret, $names := dict "tls" $peers "gateway-tls" $gateway }}
{{- $authority := genCA (printf "%s-%s-ca" $release $secret) 3650 }}
{{- $pair := genSignedCert $release (list "127.0.0.1" "::1") $names 3650 $authority }}
{{- $_ := set $fresh $secret (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $authority.Cert)) }}
{{- end }}
{{- $tokens := printf "read %s\nplan %s\nadmin %s\n" (randAlphaNum 40) (randAlphaNum 40) (randAlphaNum 40) }}
{{- $_ := set $fresh "access" (dict "tokens" (b64enc $tokens) "redis-password" (b64enc (randAlphaNum 40))) }}
{{- range $secret, $data := $fresh }}
{{- $name := printf "%s-%s" $release $secret }}
---
apiVersion: v1
kind: Secret
{{ include "berth.metadata" (list $ $name "") }}
data: {{ (lookup "v1" "Secret" $.Release.Namespace $name).data | default $data | toJson }}
{{- end }}

{{- else if .Values.shadow }}
---
# Shadow mode gives nothing the permission to write, so no Job makes its Secrets. Its pods wait until you run:
#   deploy/make-secrets.sh {{ $release }} {{ .Release.Namespace }} | kubectl create -f -

{{- else }}
{{- $account := print $release "-secrets" }}
{{- range $secrets }}
---
apiVersion: v1
kind: Secret
{{ include "berth.metadata" (list $ . "") }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "berth.metadata" (list $ $account "secrets") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (list $ $account "secrets") }}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "berth.metadata" (list $ $account "secrets") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}]
{{- $pod := include "berth.secretsPod" (list $ (join "," $peers) (join "," $gateway)) }}
---
apiVersion: batch/v1
kind: Job
{{- /* A Job's pod cannot be changed, so another pod needs another name. */}}
{{ include "berth.metadata" (list $ (printf "%s-%s" (trunc 56 $account) (sha256sum $pod | trunc 6)) "secrets") }}
spec:
  template: {{- $pod | nindent 4 }}
{{- end }}

{{- define "berth.secretsPod" -}}
{{- $root := first . -}}
metadata:
  labels: {{- include "berth.labels" (list $root "secrets" $root.Values.podLabels) | nindent 4 }}
  annotations: {{ toJson $root.Values.podAnnotations }}
spec:
  {{- include "berth.placement" $root.Values | nindent 2 }}
  serviceAccountName: {{ $root.Release.Name }}-secrets
  restartPolicy: OnFailure
  containers:
    - name: fill
      image: {{ $root.Values.image | quote }}
      {{- with $root.Values.imagePullPolicy }}
      imagePullPolicy: {{ . }}
      {{- end }}
      command: [python, -m, berth.cluster.chart_secrets, {{ $root.Release.Name | quote }}, {{ index . 1 | quote }}, {{ index . 2 | quote }}]
      {{- include "berth.confinement" (dict "cpu" "50m" "memory" "192Mi") | nindent 6 }}
      volumeMounts: [{name: tmp, mountPath: /tmp}]
  volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
{{- end }}
