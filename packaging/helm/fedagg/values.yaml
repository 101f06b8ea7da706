image: fedagg:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The server's settings, as the text of a file for `fedagg serve --config`. Give it with
# --set-file run=run.yaml, or here under `run: |`. A map is refused, because Helm would change
# its values.
# The chart itself sets listen, http, metrics, out and the paths of the credentials.
run:

# Overrides `rounds` in those settings. Use it with `helm upgrade --reuse-values --set rounds=N`.
rounds:

# Each secretName is the name of a Secret that you create. Both TLS and client authentication are
# required, unless `insecure` or `brokerOnly` is true.
tls:
  secretName: "" # Has the keys tls.crt and tls.key. The running server picks up a renewal.
  clientCertificates: false # Whether to accept certificates that the Secret's ca.crt signed.
roster:
  secretName: "" # Has the key roster. The running server picks up a change.
adminToken:
  secretName: "" # Has the key token. It is for `fedagg ctl` from outside the pod.
insecure: false

# Set this if all clients come through the broker that `run` names. The gRPC port then stays on
# the pod's loopback, has no Service, and needs no TLS.
brokerOnly: false

# Lets the whole cluster read the status page without a credential. The page shows the clients'
# names, hardware and metrics. If false, the cluster can reach only the probes and /metrics.
publishStatus: false

# Added to the server's container, in Kubernetes syntax. Use them, for example, for the AWS_*
# variables and FEDAGG_MQTT_PASSWORD, or for a volume with the CA of a broker or store.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

# The server's service account, for a web identity such as EKS's eks.amazonaws.com/role-arn.
serviceAccount:
  create: false
  name: "" # With `create`, the default is the release's name. Otherwise, an existing account.
  annotations: {}

podAnnotations: {}
podLabels: {}

# The volume for the run folder. `helm uninstall` keeps it. Updates that do not fit in memory are
# spilled there. Allow the model's size for each client of a round, plus 20 times the model's size
# for checkpoints. The default is enough for 50 clients and a model of 100 MB.
persistence:
  existingClaim: ""
  size: 10Gi
  storageClassName: # If empty, the cluster's default.

# Adds a pod that mounts the volume, so that you can copy the model after the server has exited.
reader: false

# How many of the server's pods may fail or be deleted before the Job gives up.
# Evictions are not counted.
backoffLimit: 20

# OnFailure restarts the server inside its pod. Use it if something other than Istio or Linkerd
# injects an ordinary container, because that container keeps a failed pod alive. With OnFailure,
# evictions count as failures.
restartPolicy: Never

# The server's memory budget follows the memory limit, so always set a limit.
resources:
  requests: { cpu: "2", memory: 4Gi }
  limits: { memory: 4Gi }
# The number of nvidia.com/gpu to request, for the CUDA image. The pod then tolerates that taint.
gpus: 0
runtimeClassName: ""
nodeSelector: {}
tolerations: []

# The Service for clients. The metrics have a separate Service, RELEASE-http, inside the cluster.
service:
  type: ClusterIP
  port: 8080
  nodePort:
  annotations: {}

# An OpenShift Route that passes TLS through. Clients connect to port 443.
route:
  enabled: false
  host: ""

# A ServiceMonitor for the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
