{{- if not .Values.persistence.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "fedagg.claim" . }}
  labels: {{ include "fedagg.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .Values.persistence.storageClassName }}
  storageClassName: {{ quote .Values.persistence.storageClassName }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.persistence.size }} }
{{- end }}
