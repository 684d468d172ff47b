# Objects with ${SLOT}s, and for each slot the valid members of a one-of.
objects:
  deployments: >-
    {apiVersion: apps/v1, kind: Deployment, metadata: {name: w},
     spec: {selector: {matchLabels: {a: b}}, strategy: ${DEPLOYMENT_STRATEGY}, template: ${POD}}}
  daemonsets: >-
    {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w},
     spec: {selector: {matchLabels: {a: b}}, updateStrategy: ${DAEMON_STRATEGY}, template: ${POD}}}
  statefulsets: >-
    {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: w},
     spec: {selector: {matchLabels: {a: b}}, serviceName: s, updateStrategy: ${STATEFUL_STRATEGY}, template: ${POD},
       volumeClaimTemplates: [{metadata: {name: data}, spec: ${CLAIM}}]}}
  jobs: >-
    {apiVersion: batch/v1, kind: Job, metadata: {name: w},
     spec: {${COMPLETION}, template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
  persistentvolumeclaims: >-
    {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: w}, spec: ${CLAIM}}
  services: >-
    {apiVersion: v1, kind: Service, metadata: {name: w}, spec: {${SERVICE}}}
  poddisruptionbudgets: >-
    {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: w}, spec: {${BUDGET}}}

slots:
  POD:
  - >-
    {metadata: {labels: {a: b}}, spec: {
      securityContext: {seccompProfile: ${PROFILE}, appArmorProfile: ${PROFILE}},
      resourceClaims: [{name: gpu, ${RESOURCE_CLAIM}}],
      volumes: [
        {name: v, ${VOLUME}},
        {name: fc, fc: {${FC}}},
        {name: flocker, flocker: {${FLOCKER}}},
        {name: projected, projected: {sources: [${PROJECTION}]}}],
      containers: [{
        name: c, image: i,
        env: [{name: A, ${ENV}}],
        envFrom: [${ENV_FROM}],
        volumeMounts: [{name: v, mountPath: /v, ${SUB_PATH}}],
        livenessProbe: {${PROBE}}, readinessProbe: {${PROBE}}, startupProbe: {${PROBE}},
        lifecycle: {postStart: {${HOOK}}, preStop: {${HOOK}}},
        securityContext: {seccompProfile: ${PROFILE}, appArmorProfile: ${PROFILE}}}]}}
  CLAIM:
  - "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: a}}"
  - "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}, dataSourceRef: {kind: PersistentVolumeClaim, name: b}}"
  DEPLOYMENT_STRATEGY: ["{type: Recreate}", "{type: RollingUpdate, rollingUpdate: {maxSurge: 2}}", "{type: Recreate}", "{rollingUpdate: {maxSurge: 1}}"]
  DAEMON_STRATEGY: ["{type: OnDelete}", "{type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}"]
  STATEFUL_STRATEGY: ["{type: OnDelete}", "{type: RollingUpdate, rollingUpdate: {partition: 1}}"]
  COMPLETION:
  - "completionMode: NonIndexed"
  - "completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1, maxFailedIndexes: 1, successPolicy: {rules: [{succeededCount: 1}]}"
  BUDGET: ["minAvailable: 1", "maxUnavailable: 1"]
  SERVICE:
  - "type: ClusterIP, clusterIP: None, ipFamilyPolicy: SingleStack, ipFamilies: [IPv4], ports: [{port: 80}]"
  - "type: ClusterIP, sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}, ports: [{port: 80}]"
  - "type: NodePort, sessionAffinity: None, externalTrafficPolicy: Local, ports: [{port: 80, nodePort: 30080}]"
  - "type: LoadBalancer, externalTrafficPolicy: Cluster, ports: [{port: 80}]"
  - >-
    type: LoadBalancer, loadBalancerClass: a/b, loadBalancerSourceRanges: [10.0.0.0/8], allocateLoadBalancerNodePorts: true,
    externalTrafficPolicy: Local, healthCheckNodePort: 30081, ports: [{port: 80, nodePort: 30080}]
  - "type: ExternalName, externalName: db.example.com"
  PROFILE: ["{type: Localhost, localhostProfile: p}", "{type: RuntimeDefault}", "{type: Unconfined}"]
  RESOURCE_CLAIM: ["resourceClaimName: a", "resourceClaimTemplateName: b"]
  FC: ["wwids: [a]", "targetWWNs: [b], lun: 0"]
  FLOCKER: ["datasetName: a", "datasetUUID: b"]
  PROJECTION: ["{secret: {name: a}}", "{configMap: {name: a}}", "{serviceAccountToken: {path: t}}"]
  ENV:
  - "value: v"
  - "valueFrom: {fieldRef: {fieldPath: metadata.name}}"
  - "valueFrom: {resourceFieldRef: {resource: limits.cpu}}"
  - "valueFrom: {configMapKeyRef: {name: a, key: k}}"
  - "valueFrom: {secretKeyRef: {name: a, key: k}}"
  ENV_FROM: ["{secretRef: {name: a}}", "{configMapRef: {name: a}}"]
  SUB_PATH: ["subPath: a", "subPathExpr: $(A)"]
  PROBE: ["exec: {command: [a]}", "httpGet: {port: 80}", "tcpSocket: {port: 80}", "grpc: {port: 80}"]
  HOOK: ["exec: {command: [a]}", "httpGet: {port: 80}", "sleep: {seconds: 1}"]
  VOLUME:
  - "emptyDir: {}"
  - "configMap: {name: a}"
  - "secret: {secretName: a}"
  - "hostPath: {path: /a}"
  - "persistentVolumeClaim: {claimName: a}"
  - "nfs: {server: s, path: /a}"
  - "csi: {driver: d.example.com}"
  - "downwardAPI: {items: [{path: p, fieldRef: {fieldPath: metadata.name}}]}"
  - "projected: {sources: [{secret: {name: a}}]}"
  - "ephemeral: {volumeClaimTemplate: {spec: ${CLAIM}}}"
