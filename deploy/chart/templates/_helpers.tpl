{{- define "microtome.selector" -}}
app.kubernetes.io/name: microtome
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "microtome.labels" -}}
{{ include "microtome.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "microtome.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the daemon's pod and the driver's have in common, so that they run on the same nodes. */}}
{{- define "microtome.pod" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
hostNetwork: {{ .Values.hostNetwork }}
enableServiceLinks: false
{{- end }}

{{/* A container's security context, given its user and the capabilities that it keeps. */}}
{{- define "microtome.security" -}}
securityContext:
  runAsUser: {{ int .user }}
  runAsGroup: {{ int .user }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: {{ toJson (.keep | default list) }}
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{/* A TOML value. Helm's own toToml writes 2 as 2.0, which is no count. */}}
{{- define "microtome.toml" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "microtome.toml" $value)) }}
    {{- end }}
  {{- end }}
  {{- printf "{ %s }" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}
    {{- $parts = append $parts (include "microtome.toml" .) }}
  {{- end }}
  {{- printf "[%s]" (join ", " $parts) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{/* The daemon's file, in which every VF admits the tenants' group. */}}
{{- define "microtome.config" -}}
{{- $config := deepCopy .Values.daemon.config }}
{{- $_ := set $config "default" ($config.default | default dict) }}
{{- range $config.vf }}
  {{- if and . (or (hasKey . "groups") (hasKey . "users")) }}
    {{- $_ := set . "groups" (append (.groups | default list) $.Values.tenantGroup) }}
  {{- end }}
{{- end }}
{{- $_ := set $config.default "groups" (append ($config.default.groups | default list) .Values.tenantGroup) }}
{{- range $key, $value := $config }}
  {{- if not (kindIs "invalid" $value) }}
    {{- printf "%s = %s\n" (toJson $key) (include "microtome.toml" $value) }}
  {{- end }}
{{- end }}
{{- end }}
