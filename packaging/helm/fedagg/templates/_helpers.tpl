{{- define "fedagg.name" -}}
{{ .Release.Name | quote }}
{{- end }}

{{- define "fedagg.claim" -}}
{{ .Values.persistence.existingClaim | default .Release.Name | quote }}
{{- end }}

{{- define "fedagg.labels" -}}
app.kubernetes.io/name: fedagg
app.kubernetes.io/instance: {{ include "fedagg.name" . }}
{{- end }}

{{- define "fedagg.serverLabels" -}}
{{ include "fedagg.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{/*
`run` must be text. In a map, Helm changes the values before any template sees them: 1.0 becomes 1,
no becomes false, a large seed is rounded, --set makes 0.05 a string, and classes lose their order.
*/}}
{{- define "fedagg.run" -}}
{{- $run := .Values.run | default "" }}
{{- if not (kindIs "string" $run) }}
{{- fail "run must be text, since Helm changes the values in a map: write 'run: |' in the values file, or use --set-file run=run.yaml" }}
{{- end }}
{{- /* Helm would replace each byte that is not UTF-8. A regex sees such a byte as U+FFFD. */}}
{{- if regexMatch `[\x00\x{FFFD}]` $run }}
{{- fail "run is not UTF-8: save the file as UTF-8, not as UTF-16 or in a code page" }}
{{- end }}
{{- $run }}
{{- end }}

{{/* Converts a map's values to strings, as labels and annotations require. --set makes `false` a boolean. */}}
{{- define "fedagg.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
{{- if not (or (kindIs "string" $value) (kindIs "bool" $value)) }}
{{- fail (printf "the value of %s must be quoted, or given with --set-string" $key) }}
{{- end }}
{{- $_ := set $strings $key (toString $value) }}
{{- end }}
{{- toJson $strings }}
{{- end }}

{{/* The service account's name. It is empty for the namespace's default account. */}}
{{- define "fedagg.serviceAccount" -}}
{{- with .Values.serviceAccount }}
{{- .name | default (.create | default false | ternary $.Release.Name "") }}
{{- end }}
{{- end }}

{{/* Not empty if `gpus` or `resources` asks for a GPU, or for a part of one. */}}
{{- define "fedagg.hasGpu" -}}
{{- range $name, $count := (include "fedagg.serverResources" . | fromJson).limits }}
{{- if and (hasPrefix "nvidia.com/" $name) (ne (toString $count) "0") }}true{{ end }}
{{- end }}
{{- end }}

{{/* The server's pod settings. The reader shares them, because the volume may be on the server's node. */}}
{{- define "fedagg.pod" -}}
{{- $tolerations := .Values.tolerations | default list }}
{{- if include "fedagg.hasGpu" . }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists") }}
{{- end -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson $tolerations }}
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
  {{- /* OpenShift chooses the fsGroup itself, and refuses any other. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  fsGroup: 65532
  {{- end }}
{{- end }}

{{- define "fedagg.container" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
