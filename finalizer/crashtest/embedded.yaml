# The Kubernetes types that CRDs embed. They have hundreds of fields, whose rules are in no schema.
#
# A type is recognized by its field "marker" and those in "vary", which are the only ones edited where the sample sets it.
# "example" is a valid value for a field that the sample does not set. Without one, such a field stays unset.
- {type: PodSpec, marker: enableServiceLinks, vary: [containers, nodeSelector], example: {containers: [{name: vary, image: vary}]}}
- {type: Container, marker: terminationMessagePolicy, vary: [image, env, resources], example: {name: vary, image: vary}}
- {type: ContainerPort, marker: hostIP, vary: [name], example: {name: vary, containerPort: 8123}}
- {type: EnvVar, marker: valueFrom, vary: [value], example: {name: VARY, value: vary}}
- {type: EnvFromSource, marker: configMapRef, vary: [prefix], example: {configMapRef: {name: vary, optional: true}}}
- {type: ResourceRequirements, marker: claims, vary: [limits], example: {limits: {memory: 64Gi}}}
- {type: Probe, marker: tcpSocket, vary: [periodSeconds], example: {tcpSocket: {port: 8123}}}
- {type: Lifecycle, marker: preStop, example: {preStop: {exec: {command: [vary]}}}}
- {type: SecurityContext, marker: seLinuxOptions, vary: [runAsUser], example: {runAsUser: 1234}}
- {type: Volume, marker: downwardAPI, example: {name: vary, emptyDir: {}}}
- {type: VolumeMount, marker: mountPropagation}
- {type: Toleration, marker: tolerationSeconds, vary: [key], example: {key: vary, operator: Exists}}
- type: Affinity
  marker: podAntiAffinity
  example: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: vary}}]}}
- {type: NodeAffinity, marker: requiredDuringSchedulingIgnoredDuringExecution}
- {type: TopologySpreadConstraint, marker: whenUnsatisfiable, vary: [topologyKey], example: {maxSkew: 1, topologyKey: vary, whenUnsatisfiable: ScheduleAnyway}}
- {type: PodDNSConfig, marker: searches, example: {searches: [vary.invalid]}}
- {type: HostAlias, marker: ip, vary: [hostnames], example: {ip: 192.0.2.1, hostnames: [vary.invalid]}}
- {type: LabelSelector, marker: matchExpressions, vary: [matchLabels], example: {matchLabels: {vary: vary}}}
- {type: ObjectMeta, marker: finalizers, vary: [labels, annotations], example: {}}
- {type: PersistentVolumeClaimSpec, marker: dataSourceRef, vary: [storageClassName], example: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 3Gi}}}}
- {type: ServiceSpec, marker: sessionAffinityConfig, vary: [ports, publishNotReadyAddresses], example: {}}
- {type: ServicePort, marker: appProtocol, vary: [targetPort], example: {name: vary, port: 8123}}
- {type: DeploymentSpec or StatefulSetSpec, marker: revisionHistoryLimit, vary: [replicas, template, minReadySeconds]}
- {type: DeploymentStrategy, marker: rollingUpdate, example: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}}
