{{- if .Values.secrets.generate }}
{{- $release := .Release.Name }}
{{- $peers := list }}
{{- range $name, $_ := .Values.services }}
{{- $peers = append $peers (printf "%s-%s" $release $name) }}
{{- end }}
{{- $gateway := list "localhost" (printf "%s-gateway" $release) (printf "%s-gateway.%s.svc" $release .Release.Namespace) }}
{{- $fresh := dict }}
{{- range $secret, $names := dict "tls" $peers "gateway-tls" $gateway }}
{{- $authority := genCA (printf "%s-%s-ca" $release $secret) 3650 }}
{{- $pair := genSignedCert $release (list "127.0.0.1") $names 3650 $authority }}
{{- $_ := set $fresh $secret (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $authority.Cert)) }}
{{- end }}
{{- $tokens := printf "read %s\nplan %s\nadmin %s\n" (randAlphaNum 40) (randAlphaNum 40) (randAlphaNum 40) }}
{{- $_ := set $fresh "access" (dict "tokens" (b64enc $tokens) "redis-password" (b64enc (randAlphaNum 40))) }}
{{- range $secret, $data := $fresh }}
{{- $name := printf "%s-%s" $release $secret }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
data: {{ (lookup "v1" "Secret" $.Release.Namespace $name).data | default $data | toJson }}
{{- end }}
{{- end }}
