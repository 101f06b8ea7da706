{{- if (.Values.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "fedagg.serviceAccount" . | quote }}
  labels: {{ include "fedagg.labels" . | nindent 4 }}
  annotations: {{ include "fedagg.strings" .Values.serviceAccount.annotations }}
{{- else if (.Values.serviceAccount).annotations }}
{{- fail "serviceAccount.annotations needs serviceAccount.create" }}
{{- end }}
