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

{{/* As JSON, since Helm's YAML would write a large seed with an exponent. */}}
{{- define "fedagg.run" -}}
{{ kindIs "string" .Values.run | ternary .Values.run (toPrettyJson (.Values.run | default dict)) }}
{{- end }}

{{- define "fedagg.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
  {{- /* OpenShift chooses the group, and refuses any other. */}}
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
