{{- /* What the schema cannot say clearly. Helm renders the files from z to a, so this one goes first. */}}
{{- if not (hasKey .Values "monitoring") }}
{{- fail "the values lack this chart's defaults: upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- if and .Values.shadow (or .Values.rebalancer.evict .Values.estimator.provider) }}
{{- fail "shadow only reads, so it cannot go with rebalancer.evict or estimator.provider" }}
{{- end }}
{{- range .Values.config.profiles }}
{{- if and (eq (.schedulerName | default "") "default-scheduler") (not (or $.Values.takeOver $.Values.shadow)) }}
{{- fail "a profile is named default-scheduler: stop kube-scheduler, then set takeOver" }}
{{- end }}
{{- end }}
{{- with .Values.estimator }}
{{- if and .scaleDown $.Values.shadow }}
{{- fail "estimator.scaleDown cannot go with shadow" }}
{{- end }}
{{- if and (has .scaleDown (list "empty" "replace")) (not .provider) }}
{{- fail (printf "estimator.scaleDown %s needs an estimator.provider" .scaleDown) }}
{{- end }}
{{- if and (eq .provider "externalgrpc") (not .providerAddress) }}
{{- fail "estimator.provider externalgrpc needs estimator.providerAddress" }}
{{- end }}
{{- if and (ne .provider "externalgrpc") (or .providerAddress .providerTlsSecret) }}
{{- fail "estimator.providerAddress and providerTlsSecret are for the provider externalgrpc" }}
{{- end }}
{{- end }}
