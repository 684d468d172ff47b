# A grammar of objects. ${A} is any member of A, ${A?} is one or nothing, and ${A*}
# is up to three. ${A=} is the same throughout one member.
# Names and numbers come from small pools, so that they often meet.
# The API server sorts out what is not valid. Settings that are independent and
# yet can conflict, which merge's documentation excepts, are left out.
objects:
  pods: "{apiVersion: v1, kind: Pod, metadata: {name: w}, spec: {${POD}}}"
  deployments: >-
    {apiVersion: apps/v1, kind: Deployment, metadata: {name: w}, spec: {${WORKLOAD}, strategy: {${STRATEGY?}}}}
  daemonsets: >-
    {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w}, spec: {${WORKLOAD}, updateStrategy: {${DAEMON_STRATEGY?}}}}
  statefulsets: >-
    {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: w}, spec: {${WORKLOAD}, serviceName: s,
     volumeClaimTemplates: [{metadata: {name: data-${NAME}}, spec: {${CLAIM}}}]}}
  replicasets: >-
    {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: w}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
     spec: {hostNetwork: true, containers: [{name: app, image: i, ports: [${HOST_NETWORK_PORT*}]}]}}}}
  jobs: "{apiVersion: batch/v1, kind: Job, metadata: {name: w}, spec: {${JOB}}}"
  cronjobs: "{apiVersion: batch/v1, kind: CronJob, metadata: {name: w}, spec: {schedule: '@daily', jobTemplate: {spec: {${JOB}}}}}"
  persistentvolumeclaims: "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: w}, spec: {${CLAIM}}}"
  services: "{apiVersion: v1, kind: Service, metadata: {name: w}, spec: {${AFFINITY?} ${SERVICE}}}"
  secrets: "{apiVersion: v1, kind: Secret, metadata: {name: w}, data: {${BINARY?}}, stringData: {${TEXT?}}}"
  configmaps: "{apiVersion: v1, kind: ConfigMap, metadata: {name: w, ownerReferences: [${OWNER*}]}, binaryData: {${BINARY?}}, data: {${TEXT?}}}"
  ingressclasses: >-
    {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: w},
     spec: {controller: example.com/c, parameters: {kind: K, name: ${NAME}, ${SCOPE}}}}

slots:
  NAME: [a, b, c]
  NUMBER: ["81", "82", "83"]
  VARIABLE: [A, B, C]
  TEXT: ["${NAME}: text-${NAME},"]
  BINARY: ["${NAME}: YQ==,", "${NAME}: Yg==,"]
  SCOPE: ["scope: Cluster", "scope: Namespace, namespace: ${NAME}"]

  WORKLOAD: ["selector: {matchLabels: {${LABEL=}}}, template: {metadata: {labels: {${LABEL=}}}, spec: {${POD}}}"]
  LABEL: ["app: a", "app: b", "tier: a"]
  JOB: ["${COMPLETION?} template: {spec: {restartPolicy: Never, ${POD}}}"]
  COMPLETION: ["completionMode: NonIndexed,", "completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1,"]
  STRATEGY: ["type: Recreate", "rollingUpdate: {maxSurge: 0}", "rollingUpdate: {maxUnavailable: 0}", "type: RollingUpdate, rollingUpdate: {maxSurge: 2}"]
  DAEMON_STRATEGY: ["type: OnDelete", "rollingUpdate: {maxSurge: 1, maxUnavailable: 0}", "rollingUpdate: {maxUnavailable: 2}", "rollingUpdate: {maxSurge: 0}"]

  POD:
  - >-
    ${ACCOUNT?} hostAliases: [${ALIAS*}], imagePullSecrets: [${PULL_SECRET*}], tolerations: [${TOLERATION*}],
    topologySpreadConstraints: [${SPREAD?}], initContainers: [${INIT?}], resourceClaims: [{name: gpu, resourceClaimName: gpu}],
    volumes: [{name: v, ${VOLUME}}, {name: a, persistentVolumeClaim: {claimName: a}}, {name: b, persistentVolumeClaim: {claimName: b}}],
    containers: [${SIDECAR?} {name: app, image: ${NAME}, env: [${ENV*} ${ENV?}], ports: [${PORT*}],
      volumeMounts: [${MOUNT?} ${MOUNT?}], volumeDevices: [${DEVICE?}], resources: {claims: [${REQUESTS?}]}, ${PROBE?}}]
  ACCOUNT: ["serviceAccountName: ${NAME},", "serviceAccount: ${NAME},"]
  ALIAS: ["{ip: 10.0.0.${NUMBER}, hostnames: [${NAME}]},"]
  PULL_SECRET: ["{name: ${NAME}},"]
  TOLERATION:
  - "{operator: Exists},"
  - "{key: ${NAME}, operator: Exists, effect: NoSchedule},"
  - "{key: ${NAME}, value: ${NAME}, effect: NoExecute, tolerationSeconds: 5},"
  - "{key: ${NAME}, operator: Equal, value: ${NAME}},"
  SPREAD:
  - "{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}"
  - "{topologyKey: zone, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, minDomains: 2}"
  INIT: ["{name: ${NAME}, image: i}"]
  SIDECAR: ["{name: ${NAME}, image: i},"]
  VOLUME: ["emptyDir: {}", "configMap: {name: ${NAME}}", "secret: {secretName: a}", "ephemeral: {volumeClaimTemplate: {spec: {${CLAIM}}}}"]
  ENV:
  - "{name: ${VARIABLE}, value: ${NAME}},"
  - "{name: ${VARIABLE}, value: '$(${VARIABLE}):${NAME}'},"
  - "{name: ${VARIABLE}, valueFrom: {${ENV_SOURCE}}},"
  ENV_SOURCE:
  - "fieldRef: {fieldPath: metadata.name}"
  - "secretKeyRef: {name: a, key: k}"
  - "resourceFieldRef: {resource: limits.cpu, divisor: 1m}"
  - "resourceFieldRef: {resource: limits.memory}"
  PORT: ["{containerPort: ${NUMBER}, ${PORT_NAME?} ${PROTOCOL?} ${HOST_PORT?}},"]
  HOST_NETWORK_PORT: ["{containerPort: ${NUMBER}, ${PORT_NAME?}},", "{containerPort: ${NUMBER=}, hostPort: ${NUMBER=}, ${PORT_NAME?}},"]
  PORT_NAME: ["name: ${NAME},"]
  PROTOCOL: ["protocol: TCP,", "protocol: UDP,"]
  HOST_PORT: ["hostPort: ${NUMBER},", "hostPort: ${NUMBER},", "hostPort: ${NUMBER}, hostIP: 10.0.0.${NUMBER},"]
  REQUESTS: ["{name: gpu}", "{name: gpu, request: ${NAME}}", "{name: gpu, request: a}, {name: gpu, request: b}"]
  OWNER: ["{apiVersion: v1, kind: ConfigMap, name: ${NAME}, uid: ${NAME}},"]
  MOUNT: ["{name: v, mountPath: /${NAME}, subPath: s},", "{name: v, mountPath: /${NAME}, subPathExpr: s},", "{name: a, mountPath: /${NAME}},"]
  DEVICE: ["{name: a, devicePath: /${NAME}}", "{name: b, devicePath: /${NAME}}"]
  PROBE: ["livenessProbe: {exec: {command: [a]}}", "livenessProbe: {httpGet: {port: 80}}", "livenessProbe: {grpc: {port: 80}}"]

  CLAIM: ["${SOURCE?} accessModes: [ReadWriteOnce], resources: {requests: {storage: ${NUMBER}Gi}}"]
  SOURCE: ["dataSource: ${REFERENCE},", "dataSourceRef: ${REFERENCE},", "dataSource: ${REFERENCE=}, dataSourceRef: ${REFERENCE=},"]
  REFERENCE: ["{kind: PersistentVolumeClaim, name: ${NAME}}", "{apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: ${NAME}}"]

  AFFINITY: ["sessionAffinity: None,", "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}},"]
  SERVICE:
  - "${CLUSTER_IP?} ports: [${SERVICE_PORTS}]"
  - "type: ClusterIP, ${CLUSTER_IP?} ports: [${SERVICE_PORTS}]"
  - "type: NodePort, ${CLUSTER_IP?} ports: [${NODE_PORT} ${NODE_PORT?}]"
  - "type: LoadBalancer, loadBalancerClass: a/b, externalTrafficPolicy: Local, healthCheckNodePort: 30001, ports: [${NODE_PORT}]"
  - "type: ExternalName, externalName: db.example.com"
  CLUSTER_IP: ["clusterIP: None,", "clusterIP: None, clusterIPs: [None],", "clusterIP: 10.0.0.${NUMBER},", "clusterIP: 10.0.0.9, clusterIPs: [10.0.0.9], ipFamilies: [IPv4],"]
  SERVICE_PORTS: ["{port: ${NUMBER}, ${PROTOCOL?}}", "${SERVICE_PORT} ${SERVICE_PORT?} ${SERVICE_PORT?}"]
  SERVICE_PORT: ["{name: ${NAME}, port: ${NUMBER}, ${PROTOCOL?}},"]
  # Node ports are far apart, since a dry run gives a port without one the next number.
  NODE_PORT: ["${SERVICE_PORT}", "{name: ${NAME}, port: ${NUMBER}, nodePort: 30${NUMBER}0, ${PROTOCOL?}},"]
