{{- if .Values.route.enabled }}
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: {{ include "fedagg.name" . }}
  labels: {{ include "fedagg.labels" . | nindent 4 }}
spec:
  {{- if not .Values.tls.secretName }}
  {{- fail "a Route passes TLS through, so it needs tls.secretName" }}
  {{- end }}
  {{- with .Values.route.host }}
  host: {{ quote . }}
  {{- end }}
  to: { kind: Service, name: {{ include "fedagg.name" . }} }
  port: { targetPort: grpc }
  tls: { termination: passthrough }
{{- end }}
