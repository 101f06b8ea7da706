{{- $knowsClients := or .Values.roster.secretName .Values.tls.clientCertificates }}
{{- if not (or .Values.insecure .Values.brokerOnly (and .Values.tls.secretName $knowsClients)) }}
{{- fail "set tls.secretName and roster.secretName; or brokerOnly=true; or insecure=true on a network that you trust" }}
{{- end }}
{{- if and .Values.tls.clientCertificates (not .Values.tls.secretName) }}
{{- fail "tls.clientCertificates needs tls.secretName" }}
{{- end }}
{{- if and .Values.brokerOnly .Values.route.enabled }}
{{- fail "a Route leads to the gRPC port, which brokerOnly closes" }}
{{- end }}
# The server is a Job, because a run ends.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "fedagg.jobName" . }}
  labels: {{ include "fedagg.serverLabels" . | nindent 4 }}
spec:
  backoffLimit: {{ int .Values.backoffLimit }}
  podReplacementPolicy: Failed # Wait until the old pod has released the run folder.
  {{- /* Kubernetes refuses a failure policy for a pod that restarts in place. */}}
  {{- if ne (toString .Values.restartPolicy) "OnFailure" }}
  podFailurePolicy:
    rules:
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget, status: "True" }] }
  {{- end }}
  template: {{ include "fedagg.server" . | nindent 4 }}
