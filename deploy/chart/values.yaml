image:
  # Where you have pushed what deploy/Containerfile builds.
  repository: microtome
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Which nodes get VFs.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
priorityClassName: system-node-critical
hostNetwork: false

# The daemon's MICROTOME_RUN_DIR, on the node.
runDirectory: /run/microtome
# A group that means nothing else on your nodes. The VFs admit it, and a container that claims one
# joins it.
tenantGroup: 61901

daemon:
  # Turn it off where the node itself runs `microtome serve`.
  enabled: true
  user: 61900
  # The file of `microtome serve --config`, as YAML. There is one VF unless you add `vfs: N`, or a
  # list of them as `vf`. `null` removes a key.
  config:
    default:
      core_count: 1
      memory: 512MiB
  # Whole processors, which the kubelet's static CPU policy then gives to the daemon alone. Count
  # every hyperthread of the VFs' cores, and half as much memory again as their quotas.
  limits:
    cpu: 2
    memory: 768Mi
  runtimeClassName: ""
  env: []
  metricsPort: 9464
  # For the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

driver:
  # The kubelet's --root-dir, and one of the container runtime's CDI folders.
  kubeletDirectory: /var/lib/kubelet
  cdiDirectory: /var/run/cdi
  # How often it compares its claims with the API server's.
  auditIntervalSeconds: 60
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 128Mi
  env: []

# Replicas of microtome-gateway, each on a VF of its own, behind the Service RELEASE-gateway.
gateway:
  enabled: false
  replicas: 1
  # The volume that holds the folder of models, such as `persistentVolumeClaim: {claimName: models}`.
  # Without one, it serves the image's digit classifier.
  models: {}
  # What each replica's VF must be. It also takes `selectors`.
  claim:
    deviceClassName: microtome
  # A Secret whose entry `key` is the API key. Without one, any pod can use the models.
  apiKeySecret: ""
  # A Secret of the type kubernetes.io/tls.
  tlsSecret: ""
  args: []
  # The models are in the VF. This is for requests, tokenizers, and a model's file while it loads.
  resources:
    requests:
      cpu: 250m
      memory: 256Mi
