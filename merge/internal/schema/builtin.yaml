# What Kubernetes knows about its types, and their Go tags do not say. The type Builtin in
# builtin.go explains each property.
#
# Types are named group.Type, so an entry also serves the type's apply configuration, and may
# describe a type that the oldest supported version lacks. An entry named group/version.Type
# replaces the group's entry for that version.
#
# A test in examples/internal/conformance/merge compares this file with the newest schema. The file
# departs from the schema twice: volumeClaimTemplates has a key, and no nodeSelector map is atomic.

admissionregistration.MatchCondition:
  key: [name]

admissionregistration.MatchResources:
  atomic: true

admissionregistration.MutatingAdmissionPolicySpec:
  fields:
    variables: {option: atomic}

admissionregistration.MutatingWebhook:
  key: [name]

admissionregistration.NamedRuleWithOperations:
  atomic: true

admissionregistration.ParamKind:
  atomic: true

admissionregistration.ParamRef:
  atomic: true

admissionregistration.ValidatingAdmissionPolicyBindingSpec:
  fields:
    validationActions: {option: WithSet}

admissionregistration.ValidatingAdmissionPolicyStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}

admissionregistration.ValidatingWebhook:
  key: [name]

admissionregistration.Variable:
  key: [name]

admissionregistration/v1.Variable:
  atomic: true
  key: [name]

admissionregistration/v1beta1.Variable:
  atomic: true
  key: [name]

admissionregistration.WebhookClientConfig:
  oneOfs:
    - members: [{name: url}, {name: service}]

apiserverinternal.ServerStorageVersion:
  fields:
    decodableVersions: {option: WithSet}
    servedVersions: {option: WithSet}

apiserverinternal.StorageVersionStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}
    storageVersions: {option: WithKey, keys: [apiServerID]}

apps.DaemonSetUpdateStrategy:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

apps.DeploymentStrategy:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

apps.RollingUpdateDaemonSet:
  conflicts:
    - # A rollout must be able to add or to stop a pod.
      between: [maxSurge, maxUnavailable]
      when: {maxSurge: '^[0%]*$', maxUnavailable: '^[0%]*$'}
      remove: [maxSurge, maxUnavailable]
    - # A DaemonSet's rollout may not do both.
      between: [maxSurge, maxUnavailable]
      when: {maxSurge: '[^0%]', maxUnavailable: '[^0%]'}
      remove: [maxSurge, maxUnavailable]

apps.RollingUpdateDeployment:
  conflicts:
    - # A rollout must be able to add or to stop a pod.
      between: [maxSurge, maxUnavailable]
      when: {maxSurge: '^[0%]*$', maxUnavailable: '^[0%]*$'}
      remove: [maxSurge, maxUnavailable]

apps.StatefulSetSpec:
  fields:
    volumeClaimTemplates: {option: WithKey, keys: [metadata.name]} # The schema calls it atomic.

apps.StatefulSetUpdateStrategy:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

autoscaling/v1.CrossVersionObjectReference:
  atomic: true

autoscaling/v2beta1.HorizontalPodAutoscalerStatus:
  fields:
    conditions: {option: atomic}

autoscaling/v2beta2.HorizontalPodAutoscalerStatus:
  fields:
    conditions: {option: atomic}

autoscaling.MetricSpec:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

autoscaling.MetricTarget:
  oneOfs:
    - discriminator: type
      members:
        - {name: averageUtilization, choices: [Utilization]}
        - {name: averageValue, choices: [AverageValue]}
        - {name: value, choices: [Value]}

batch.JobSpec:
  oneOfs:
    - discriminator: completionMode
      dependent: true
      members:
        - {name: backoffLimitPerIndex, choices: [Indexed]}
        - {name: maxFailedIndexes, choices: [Indexed]}
        - {name: successPolicy, choices: [Indexed]}

batch.JobStatus:
  fields:
    conditions: {option: atomic}

batch.PodFailurePolicyOnExitCodesRequirement:
  fields:
    values: {option: WithSet}

batch.PodFailurePolicyRule:
  oneOfs:
    - allFieldsBut: [action, name]

batch.UncountedTerminatedPods:
  fields:
    failed: {option: WithSet}
    succeeded: {option: WithSet}

batch.WorkloadPodGroupResourceClaim:
  key: [name]

certificates.CertificateSigningRequestStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}

core.Affinity:
  emptyMeansAbsent: true

core.AppArmorProfile:
  oneOfs:
    - discriminator: type
      members:
        - {name: localhostProfile, choices: [Localhost]}

core.Capabilities:
  emptyMeansAbsent: true

core.ClusterTrustBundleProjection:
  oneOfs:
    - members:
        - {name: name}
        - {name: signerName, group: signer}
        - {name: labelSelector, group: signer}

core.ConfigMap:
  spellings: {data: binaryData, binaryData: data}
  moves:
    - {from: binaryData, to: data}
    - {from: data, to: binaryData}

core.ConfigMapKeySelector:
  atomic: true
  defaults:
    optional: false

core.ConfigMapVolumeSource:
  defaults:
    defaultMode: 420
    optional: false

core.Container:
  key: [name]
  defaults:
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  moves:
    - {from: volumeDevices, to: volumeMounts, fromKey: name, toKey: name}
    - {from: volumeMounts, to: volumeDevices, fromKey: name, toKey: name}
    - {from: volumeDevices, to: volumeMounts, fromKey: devicePath, toKey: mountPath}
    - {from: volumeMounts, to: volumeDevices, fromKey: mountPath, toKey: devicePath}

core.ContainerPort:
  key: [containerPort, protocol]
  keyMayRepeat: true
  uniques:
    - {fields: [name], identifies: true}
    - {fields: [hostPort, protocol, hostIP]}
  defaults:
    protocol: TCP

core.ContainerRestartRuleOnExitCodes:
  fields:
    values: {option: WithSet}

core.ContainerState:
  oneOfs:
    - allFieldsBut: []

core.DownwardAPIVolumeFile:
  oneOfs:
    - members: [{name: fieldRef}, {name: resourceFieldRef}]

core.DownwardAPIVolumeSource:
  defaults:
    defaultMode: 420

core.EndpointAddress:
  atomic: true

core.EndpointPort:
  atomic: true

core.EnvFromSource:
  key: [configMapRef.name, secretRef.name, prefix]
  keyOnlyInUsersLists: true
  keyIsOptional: true
  keyMayRepeat: true
  oneOfs:
    - allFieldsBut: [prefix]

core.EnvVar:
  key: [name]
  keyMayRepeat: true
  oneOfs:
    - members: [{name: value}, {name: valueFrom}]

core.EnvVarSource:
  oneOfs:
    - allFieldsBut: []

core.EphemeralContainer:
  key: [name]

core.EvictionResponder:
  atomic: true
  key: [name]

core.FCVolumeSource:
  oneOfs:
    - members:
        - {name: targetWWNs, group: target}
        - {name: lun, group: target}
        - {name: wwids}

core.FileKeySelector:
  atomic: true

core.FlockerVolumeSource:
  oneOfs:
    - members: [{name: datasetName}, {name: datasetUUID}]

core.HTTPGetAction:
  defaults:
    path: /
    scheme: HTTP

core.HostAlias:
  key: [ip]
  keyMayRepeat: true

core.Lifecycle:
  emptyMeansAbsent: true

core.LifecycleHandler:
  oneOfs:
    - allFieldsBut: []

core.LocalObjectReference:
  atomic: true
  key: [name]
  keyIsOptional: true
  keyMayRepeat: true

core.NodeAddress:
  key: [type]
  keyMayRepeat: true
  uniques:
    - {fields: [address, type], identifies: true}

core.NodeAffinity:
  emptyMeansAbsent: true

core.NodeAllocatableMappedResources:
  key: [name]

core.NodeAllocatableOverheadResources:
  key: [name]

core.NodeAllocatableResourceClaimStatus:
  key: [resourceClaimName]
  fields:
    containers: {option: WithSet}

core.NodePodPreemptionPolicy:
  fields:
    disableResizePreemption: {option: WithSet}

core.NodeSelector:
  atomic: true

core.NodeSelectorRequirement:
  conflicts:
    - between: [operator, values]
      when: {operator: '^(Exists|DoesNotExist)$'}
      remove: [operator, values]

core.NodeSelectorTerm:
  atomic: true

core.NodeSpec:
  fields:
    podCIDRs: {option: WithSet}

core.ObjectFieldSelector:
  atomic: true
  defaults:
    apiVersion: v1

core.ObjectReference:
  atomic: true

core.PersistentVolumeClaim:
  key: [metadata.name]
  keyMayRepeat: true

core.PersistentVolumeClaimSpec:
  spellings: {dataSource: dataSourceRef, dataSourceRef: dataSource}
  oneOfs:
    - members: [{name: dataSource}, {name: dataSourceRef}]

core.PersistentVolumeClaimTemplate:
  key: [metadata.name]
  keyOnlyInUsersLists: true

core.PersistentVolumeSource:
  oneOfs:
    - allFieldsBut: []

core.PersistentVolumeSpec:
  fields:
    claimRef: {option: WithGranular}

core.PodAffinity:
  emptyMeansAbsent: true

core.PodAntiAffinity:
  emptyMeansAbsent: true

core.PodDNSConfig:
  emptyMeansAbsent: true

core.PodDNSConfigOption:
  key: [name]
  keyOnlyInUsersLists: true
  keyMayRepeat: true

core.PodIP:
  key: [ip]

core.PodResourceClaim:
  key: [name]
  oneOfs:
    - allFieldsBut: [name]

core.PodResourceClaimStatus:
  key: [name]

core.PodSchedulingGate:
  key: [name]

core.PodSchedulingGroup:
  oneOfs:
    - allFieldsBut: []

core.PodSecurityContext:
  defaults:
    fsGroupChangePolicy: Always
    runAsNonRoot: false
  emptyMeansAbsent: true

core.PodSpec:
  defaults:
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    hostIPC: false
    hostNetwork: false
    hostPID: false
    hostUsers: true
    restartPolicy: Always
    schedulerName: default-scheduler
    shareProcessNamespace: false
    terminationGracePeriodSeconds: 30
  spellings: {serviceAccountName: serviceAccount, serviceAccount: serviceAccountName}
  moves:
    - {from: initContainers, to: containers, fromKey: name, toKey: name}
    - {from: containers, to: initContainers, fromKey: name, toKey: name}

core.PodStatus:
  fields:
    hostIPs: {option: atomic}
    volumeHealth: {option: WithKey, keys: [name]}

core.Probe:
  defaults:
    failureThreshold: 3
    periodSeconds: 10
    successThreshold: 1
    timeoutSeconds: 1

core.ProbeHandler:
  oneOfs:
    - allFieldsBut: []

core.ProjectedVolumeSource:
  defaults:
    defaultMode: 420

core.ReplicationControllerSpec:
  fields:
    selector: {option: atomic}

core.ResourceClaim:
  key: [name]
  keyMayRepeat: true
  uniques:
    - {fields: [request, name], identifies: true}

core.ResourceFieldSelector:
  atomic: true
  conflicts:
    - # Only CPU is divided into millicores.
      between: [resource, divisor]
      when: {divisor: '^1m$'}
      unless: {resource: '\.cpu$'}
      remove: [resource, divisor]
    - between: [resource, divisor]
      when: {resource: '\.cpu$'}
      unless: {divisor: '^(0|1|1m)$'}
      remove: [resource, divisor]

core.ResourceRequirements:
  fields:
    claims: {option: WithKey, keys: [name]}
  emptyMeansAbsent: true

core.ResourceStatus:
  key: [name]
  fields:
    resources: {option: WithKey, keys: [resourceID]}

core.ScopeSelector:
  atomic: true

core.SeccompProfile:
  oneOfs:
    - discriminator: type
      members:
        - {name: localhostProfile, choices: [Localhost]}

core.Secret:
  spellings: {data: stringData, stringData: data}
  moves:
    - {from: stringData, to: data} # The API server lays stringData over data.

core.SecretKeySelector:
  atomic: true
  defaults:
    optional: false

core.SecretReference:
  atomic: true

core.SecretVolumeSource:
  defaults:
    defaultMode: 420
    optional: false

core.SecurityContext:
  defaults:
    privileged: false
    procMount: Default
    readOnlyRootFilesystem: false
    runAsNonRoot: false
  emptyMeansAbsent: true

core.ServiceAccount:
  fields:
    imagePullSecrets: {option: atomic}
    secrets: {option: WithKey, keys: [name]}

core.ServicePort:
  key: [port, protocol]
  uniques:
    - {fields: [name], identifies: true}
    - {fields: [nodePort, protocol]}
  defaults:
    protocol: TCP

core.ServiceSpec:
  fields:
    selector: {option: atomic}
  defaults:
    sessionAffinity: None
    type: ClusterIP
  spellings: {clusterIP: clusterIPs, clusterIPs: clusterIP}
  oneOfs:
    - # Setting a member never changes the type, because a merge must not expose a Service by itself.
      discriminator: type
      dependent: true
      members:
        - {name: allocateLoadBalancerNodePorts, choices: [LoadBalancer]}
        - {name: clusterIP, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: clusterIPs, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: externalName, choices: [ExternalName]}
        - {name: externalTrafficPolicy, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: healthCheckNodePort, choices: [LoadBalancer]}
        - {name: internalTrafficPolicy, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: ipFamilies, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: ipFamilyPolicy, choices: [ClusterIP, NodePort, LoadBalancer]}
        - {name: loadBalancerClass, choices: [LoadBalancer]}
        - {name: loadBalancerIP, choices: [LoadBalancer]}
        - {name: loadBalancerSourceRanges, choices: [LoadBalancer]}
    - discriminator: sessionAffinity
      members:
        - {name: sessionAffinityConfig, choices: [ClientIP]}
    - discriminator: externalTrafficPolicy
      dependent: true
      members:
        - {name: healthCheckNodePort, choices: [Local]}

core.Sysctl:
  key: [name]
  keyOnlyInUsersLists: true

core.Taint:
  key: [key, effect]
  keyOnlyInUsersLists: true
  keyIsOptional: true

core.Toleration:
  key: [key, effect]
  keyOnlyInUsersLists: true
  keyIsOptional: true
  keyMayRepeat: true
  defaults:
    operator: Equal
  conflicts:
    - between: [operator, value]
      when: {operator: '^(Exists|DoesNotExist)$'}
      remove: [operator, value]
    - between: [effect, tolerationSeconds]
      unless: {effect: '^(NoExecute)?$'}
      remove: [tolerationSeconds]

core.TopologySelectorTerm:
  atomic: true

core.TopologySpreadConstraint:
  key: [topologyKey, whenUnsatisfiable]
  conflicts:
    - between: [whenUnsatisfiable, minDomains]
      unless: {whenUnsatisfiable: '^(DoNotSchedule)?$'}
      remove: [minDomains]

core.TypedLocalObjectReference:
  atomic: true
  conflicts:
    - between: [kind, apiGroup]
      when: {kind: '^PersistentVolumeClaim$', apiGroup: '.'}
      remove: [apiGroup, namespace]

core.TypedObjectReference:
  conflicts:
    - between: [kind, apiGroup]
      when: {kind: '^PersistentVolumeClaim$', apiGroup: '.'}
      remove: [apiGroup, namespace]

core.Volume:
  key: [name]

core.VolumeDevice:
  key: [devicePath]
  uniques:
    - {fields: [name], identifies: true}

core.VolumeHealthCondition:
  key: [status, reason]

core.VolumeMount:
  key: [mountPath]
  fields:
    bindMountOptions: {option: WithSet}
  defaults:
    mountPropagation: None
    recursiveReadOnly: Disabled
  oneOfs:
    - members: [{name: subPath}, {name: subPathExpr}]

core.VolumeMountStatus:
  key: [mountPath]

core.VolumeProjection:
  oneOfs:
    - allFieldsBut: []

core.VolumeSource:
  oneOfs:
    - allFieldsBut: []

discovery.Endpoint:
  fields:
    addresses: {option: WithSet}

discovery/v1.EndpointPort:
  atomic: true

extensions.DaemonSetUpdateStrategy:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

extensions.DeploymentStrategy:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

extensions.IngressBackend:
  oneOfs:
    - members:
        - {name: serviceName, group: service}
        - {name: servicePort, group: service}
        - {name: resource}

flowcontrol.FlowSchemaStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}

flowcontrol.LimitResponse:
  oneOfs:
    - discriminator: type
      members:
        - {name: queuing, choices: [Queue]}

flowcontrol.NonResourcePolicyRule:
  fields:
    nonResourceURLs: {option: WithSet}
    verbs: {option: WithSet}

flowcontrol.PriorityLevelConfigurationSpec:
  oneOfs:
    - discriminator: type
      allFieldsBut: [type]

flowcontrol.PriorityLevelConfigurationStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}

flowcontrol.ResourcePolicyRule:
  fields:
    apiGroups: {option: WithSet}
    namespaces: {option: WithSet}
    resources: {option: WithSet}
    verbs: {option: WithSet}

flowcontrol.Subject:
  oneOfs:
    - discriminator: kind
      allFieldsBut: [kind]

lifecycle.EvictionRequestTarget:
  oneOfs:
    - allFieldsBut: []

lifecycle.EvictionTarget:
  oneOfs:
    - allFieldsBut: []

lifecycle.Requester:
  atomic: true
  key: [name]

lifecycle.ResponderStatus:
  key: [name]

lifecycle.TargetResponder:
  atomic: true
  key: [name]

meta.LabelSelector:
  atomic: true

meta.LabelSelectorRequirement:
  conflicts:
    - between: [operator, values]
      when: {operator: '^(Exists|DoesNotExist)$'}
      remove: [operator, values]

meta.ObjectMeta:
  fields:
    finalizers: {option: WithSet}
  emptyMeansAbsent: true

meta.OwnerReference:
  atomic: true
  key: [uid]
  keyMayRepeat: true

networking.IngressBackend:
  oneOfs:
    - members:
        - {name: service, group: service}
        - {name: serviceName, group: service}
        - {name: servicePort, group: service}
        - {name: resource}

networking.IngressClassParametersReference:
  conflicts:
    - between: [scope, namespace]
      unless: {scope: '^(Namespace)?$'}
      remove: [namespace]

networking.NetworkPolicyPort:
  defaults:
    protocol: TCP

networking.ServiceBackendPort:
  atomic: true
  oneOfs:
    - members: [{name: name}, {name: number}]

policy.PodDisruptionBudgetSpec:
  oneOfs:
    - members: [{name: minAvailable}, {name: maxUnavailable}]

rbac/v1.RoleRef:
  atomic: true

rbac/v1.Subject:
  atomic: true

resource.AllocatedDeviceStatus:
  fields:
    conditions: {option: WithKey, keys: [type]}

resource.DeviceRequest:
  oneOfs:
    - members: [{name: exactly}, {name: firstAvailable}]
    - discriminator: allocationMode
      members:
        - {name: count, choices: [ExactCount]}

resource.DeviceRequestAllocationResult:
  fields:
    skipNodeOperations: {option: WithSet}

resource.DeviceSubRequest:
  oneOfs:
    - discriminator: allocationMode
      members:
        - {name: count, choices: [ExactCount]}

resource.ExactDeviceRequest:
  oneOfs:
    - discriminator: allocationMode
      members:
        - {name: count, choices: [ExactCount]}

resource.PodSchedulingContextStatus:
  fields:
    resourceClaims: {option: WithKey, keys: [name]}

resource.ResourceClaimConsumerReference:
  key: [uid]

resource.ResourceClaimStatus:
  fields:
    devices: {option: WithKey, keys: [driver, device, pool, shareID]}

resource.ResourceSliceSpec:
  fields:
    skipNodeOperations: {option: WithSet}
  oneOfs:
    - members: [{name: nodeName}, {name: nodeSelector}, {name: allNodes}, {name: perDeviceNodeSelection}]

scheduling.CompositeDisruptionMode:
  oneOfs:
    - allFieldsBut: []

scheduling.CompositePodGroupSchedulingPolicy:
  oneOfs:
    - allFieldsBut: []

scheduling.CompositePodGroupTemplate:
  fields:
    compositePodGroupTemplates: {option: WithKey, keys: [name]}
    podGroupTemplates: {option: WithKey, keys: [name]}

scheduling.DisruptionMode:
  oneOfs:
    - allFieldsBut: []

scheduling.PodGroupResourceClaim:
  key: [name]
  oneOfs:
    - allFieldsBut: [name]

scheduling.PodGroupResourceClaimStatus:
  key: [name]

scheduling.PodGroupSchedulingPolicy:
  oneOfs:
    - allFieldsBut: []

scheduling.WorkloadCompositePodGroupDisruptionMode:
  oneOfs:
    - allFieldsBut: []

scheduling.WorkloadCompositePodGroupSchedulingPolicy:
  oneOfs:
    - allFieldsBut: []

scheduling.WorkloadPodGroupDisruptionMode:
  oneOfs:
    - allFieldsBut: []

scheduling.WorkloadPodGroupResourceClaim:
  key: [name]
  oneOfs:
    - allFieldsBut: [name]

scheduling.WorkloadPodGroupSchedulingPolicy:
  oneOfs:
    - allFieldsBut: []

scheduling.WorkloadSpec:
  fields:
    compositePodGroupTemplates: {option: WithKey, keys: [name]}
    podGroupTemplates: {option: WithKey, keys: [name]}

storage/v1.CSIDriverSpec:
  fields:
    volumeLifecycleModes: {option: WithSet}

storage.CSINodeDriver:
  key: [name]

storage.StorageHealth:
  key: [name]

storage.VolumeAttachmentSource:
  oneOfs:
    - allFieldsBut: []
