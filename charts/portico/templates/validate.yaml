{{- /* Renders nothing. Refuses values that would give a broken or unsafe gateway. */ -}}
{{- $config := include "portico.file" . | fromYaml }}
{{- if not .Values.config }}
  {{- fail "config is required: pass Portico's file with --set-file config=portico.yaml" }}
{{- end }}
{{- if $config.Error }}
  {{- fail (printf "config is not valid YAML: %s" $config.Error) }}
{{- end }}
{{- if not (hasKey $config "servers") }}
  {{- fail "config has no `servers`; to pass a file, use --set-file rather than --set" }}
{{- end }}
{{- if and (kindIs "map" .Values.config) (gt (len ($config.tenants | default dict)) 1) }}
  {{- fail "Helm would sort the tenants, and the first that matches wins: give config as text (`config: |`)" }}
{{- end }}
{{- if hasKey (.Values.files | default dict) "portico.yaml" }}
  {{- fail "files cannot hold portico.yaml, which comes from config" }}
{{- end }}

{{- $url := $config.public_url | default "" }}
{{- $literalUrl := and $url (not (contains "${" $url)) }}
{{- if eq (toString $config.auth) "none" }}
  {{- fail "`auth: none` is for loopback only" }}
{{- end }}
{{- if not $url }}
  {{- fail "config needs `public_url`, the address at which hosts reach the gateway" }}
{{- end }}
{{- if and $literalUrl (not (or (hasPrefix "https://" $url) $config.tls $config.trusted_network)) }}
  {{- fail "tokens would cross the network in plain text: config needs an https `public_url`, `tls` or `trusted_network: true`" }}
{{- end }}
{{- if and (or .Values.ingress.enabled .Values.httpRoute.enabled) (not $literalUrl) }}
  {{- fail "routes take their host from `public_url`, so write it out" }}
{{- end }}
{{- if and .Values.httpRoute.enabled (not .Values.httpRoute.parentRefs) }}
  {{- fail "httpRoute.parentRefs must name a Gateway" }}
{{- end }}

{{- if and (gt (include "portico.maxReplicas" . | int) 1) (not ($config.cluster | default dict).redis) }}
  {{- fail "several replicas need Redis: add `cluster` to config" }}
{{- end }}
{{- with $config.cluster }}
  {{- if not $config.auth }}
    {{- fail "replicas need `auth` in config: without it each would make a key of its own" }}
  {{- end }}
  {{- range ternary .secret (list .secret) (kindIs "slice" .secret) }}
    {{- if not (contains "${" (toString .)) }}
      {{- fail "cluster.secret must be a reference, such as ${file:/etc/secrets/portico/secret}: config goes into a ConfigMap" }}
    {{- end }}
  {{- end }}
  {{- $password := (.sentinel | default dict).password | default "${" | toString }}
  {{- if or (regexMatch "://[^/@$]*:[^/@$]+@" (toString .redis)) (not (contains "${" $password)) }}
    {{- fail "the password of Redis must be a reference, such as ${REDIS_PASSWORD}: config goes into a ConfigMap" }}
  {{- end }}
  {{- if not (contains "${POD_IP}" (toString .advertise)) }}
    {{- fail "replicas dial each other's Pods: set cluster.advertise to ${POD_IP}" }}
  {{- end }}
{{- end }}

{{- with .Values.autoscaling }}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
    {{- fail "autoscaling.minReplicas is above maxReplicas" }}
  {{- end }}
  {{- if and .enabled (not (dig "requests" "cpu" "" ($.Values.resources | default dict))) }}
    {{- fail "autoscaling needs resources.requests.cpu" }}
  {{- end }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled .Values.networkPolicy.enabled (not .Values.networkPolicy.adminFrom) }}
  {{- fail "the NetworkPolicy would keep Prometheus out: name it in networkPolicy.adminFrom" }}
{{- end }}
