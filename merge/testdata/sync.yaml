# Each case syncs `last`, lets the server and others turn the result into `live`,
# and then syncs `desired`, which must give `want` and report `paths`.
# Without `last` the object is adopted. `desired` defaults to `last`, and `want` to `live`.
# No case has managedFields, as with a cache that strips them.
# A Pod or a Container stands for the Deployment around it.

- name: defaults are no difference, also within what is replaced whole
  kind: Pod
  last:
    containers:
      - name: app
        env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        ports: [{containerPort: 80}]
        resources: {limits: {cpu: "0.5", memory: 1024Mi}, requests: {cpu: "0.0001"}}
    volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
  live:
    dnsPolicy: ClusterFirst
    containers:
      - name: app
        env: [{name: POD, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}]
        ports: [{containerPort: 80, protocol: TCP}]
        resources: {limits: {cpu: 500m, memory: 1Gi}, requests: {cpu: 1m}}
    volumes: [{name: token, projected: {defaultMode: 420, sources: [{serviceAccountToken: {path: token, expirationSeconds: 3600}}]}}]

- name: a zero that the server replaces is no difference
  kind: Service
  last: {spec: {clusterIP: "", publishNotReadyAddresses: false, externalIPs: [], ports: [{port: 80, targetPort: 0, nodePort: 0}]}}
  live: {spec: {clusterIP: 10.0.0.1, ports: [{port: 80, protocol: TCP, targetPort: 80, nodePort: 30080}]}}

- name: status and the server's metadata are left alone
  kind: Deployment
  last: {metadata: {resourceVersion: "1", uid: old, generation: 1}, spec: {replicas: 1}, status: {replicas: 1}}
  live: {metadata: {resourceVersion: "7", uid: new, generation: 3, managedFields: [{manager: m, fieldsV1: {"f:spec": {}}}]}, spec: {replicas: 2}, status: {replicas: 2}}
  want: {metadata: {resourceVersion: "7", uid: new, generation: 3, managedFields: [{manager: m, fieldsV1: {"f:spec": {}}}]}, spec: {replicas: 1}, status: {replicas: 2}}
  paths: [spec.replicas]

- name: edits are repaired
  kind: Container
  last: {image: a, args: [x], env: [{name: A, value: a}, {name: B, value: b}], securityContext: {privileged: false}}
  live: {image: b, args: [x, z], env: [{name: B, value: z}], securityContext: {}}
  want: {image: a, args: [x], env: [{name: A, value: a}, {name: B, value: b}], securityContext: {privileged: false}}
  paths: [args, "env[name=A]", "env[name=B].value", image, securityContext.privileged]

- name: what is no longer set goes, and what others set stays
  kind: Pod
  last: {hostNetwork: true, nodeSelector: {a: a}, containers: [{name: app, env: [{name: A}]}, {name: proxy}]}
  live: {hostNetwork: true, nodeSelector: {a: a, z: z}, containers: [{name: injected}, {name: app, env: [{name: A}, {name: Z}]}, {name: proxy}]}
  desired: {containers: [{name: app}]}
  want: {nodeSelector: {z: z}, containers: [{name: injected}, {name: app, env: [{name: Z}]}]}
  paths: ["containers[name=app].env[name=A]", "containers[name=proxy]", hostNetwork, nodeSelector.a]

- name: adoption removes nothing
  kind: Pod
  live: {hostNetwork: true, containers: [{name: app, image: a, env: [{name: A}]}, {name: proxy}]}
  desired: {containers: [{name: app, image: b}]}
  want: {hostNetwork: true, containers: [{name: app, image: b, env: [{name: A}]}, {name: proxy}]}
  paths: ["containers[name=app].image"]

- name: a dropped probe takes its defaults along, but a security context keeps what others set
  kind: Container
  last: {readinessProbe: {tcpSocket: {port: 80}}, securityContext: {runAsUser: 1}, lifecycle: {preStop: {httpGet: {port: 80}}}}
  live: {readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 10}, securityContext: {runAsUser: 1, runAsGroup: 2}, lifecycle: {preStop: {httpGet: {port: 80, scheme: HTTP}}}}
  desired: {}
  want: {securityContext: {runAsGroup: 2}}
  paths: [lifecycle.preStop, readinessProbe, securityContext.runAsUser]

- name: a field goes from within a list that is replaced whole
  kind: Pod
  last: {tolerations: [{key: a, operator: Exists, effect: NoSchedule}], volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t, audience: x}}]}}]}
  live: {tolerations: [{key: a, operator: Exists, effect: NoSchedule}], volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t, audience: x, expirationSeconds: 3600}}]}}]}
  desired: {tolerations: [{key: a, operator: Exists}], volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]}
  want: {tolerations: [{key: a, operator: Exists}], volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]}
  paths: [tolerations, "volumes[name=v].projected.sources"]

- name: a policy that was widened by hand is repaired
  kind: NetworkPolicy
  last: {spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}], egress: [{ports: [{port: 53}]}]}}
  live: {spec: {podSelector: {matchLabels: {a: a}}, ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}], egress: [{ports: [{port: 53, endPort: 999, protocol: TCP}]}]}}
  want: {spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}], egress: [{ports: [{port: 53}]}]}}
  paths: [spec.egress, spec.ingress, spec.podSelector]

- name: a field that was added by hand within a pod's lists goes
  kind: Pod
  last: &listsOfAPod
    tolerations: [{key: a}]
    volumes: [{name: v, projected: {sources: [{secret: {name: a}}]}}, {name: w, projected: {sources: [{serviceAccountToken: {path: t}}]}}]
    containers: [{name: app, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}]
  live:
    tolerations: [{key: a, operator: Exists}]
    volumes: [{name: v, projected: {sources: [{secret: {name: a, optional: true}}]}}, {name: w, projected: {sources: [{serviceAccountToken: {path: t, audience: z}}]}}]
    containers: [{name: app, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, containerName: z}}}]}]
  want: *listsOfAPod
  paths: ["containers[name=app].env[name=A].valueFrom.resourceFieldRef", tolerations, "volumes[name=v].projected.sources", "volumes[name=w].projected.sources"]

- name: a subject that was moved to another namespace comes back
  kind: RoleBinding
  last: {subjects: [{kind: ServiceAccount, name: a}]}
  live: {subjects: [{kind: ServiceAccount, name: a, namespace: z}]}
  want: {subjects: [{kind: ServiceAccount, name: a}]}
  paths: [subjects]

- name: a rule that was widened by hand is repaired
  kind: ClusterRole
  last: {rules: [{verbs: [get], resources: [pods]}]}
  live: {rules: [{verbs: [get], resources: [pods], apiGroups: ["*"]}]}
  want: {rules: [{verbs: [get], resources: [pods]}]}
  paths: [rules]

- name: aggregated rules stay
  kind: ClusterRole
  last: {rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: a}}]}}
  live: {rules: [{verbs: [get]}], aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: a}}]}}

- name: a metric that was narrowed by hand is repaired
  kind: HorizontalPodAutoscaler
  last: {spec: {metrics: [{type: Pods, pods: {metric: {name: a}}}]}}
  live: {spec: {metrics: [{type: Pods, pods: {metric: {name: a, selector: {matchLabels: {z: z}}}}}]}}
  want: {spec: {metrics: [{type: Pods, pods: {metric: {name: a}}}]}}
  paths: [spec.metrics]

- name: a key that was added to a selector by hand goes
  kind: Service
  last: {spec: {selector: {a: a}}}
  live: {spec: {selector: {a: a, z: z}}}
  want: {spec: {selector: {a: a}}}
  paths: [spec.selector]

- name: repeated keys are at rest
  kind: Container
  last: {env: [{name: P, value: a}, {name: Q}, {name: P, value: "$(P):b"}], ports: [{name: a, containerPort: 80}, {name: b, containerPort: 80}]}
  live: {env: [{name: P, value: a}, {name: Q}, {name: P, value: "$(P):b"}, {name: Z}, {name: Z}], ports: [{name: a, containerPort: 80, protocol: TCP}, {name: b, containerPort: 80, protocol: TCP}]}

- name: repeated keys come and go
  kind: Container
  last: {env: [{name: P, value: a}, {name: P, value: b}, {name: Q, value: a}]}
  live: {env: [{name: P, value: a}, {name: P, value: b}, {name: Q, value: a}]}
  desired: {env: [{name: P}, {name: Q, value: a}, {name: Q, value: b}]}
  want: {env: [{name: P}, {name: Q, value: a}, {name: Q, value: b}]}
  paths: ["env[name=P]", "env[name=P].value", "env[name=Q]"]

- name: a second entry cannot override what desired sets
  kind: Container
  last: {env: [{name: A, value: a}]}
  live: {env: [{name: A, value: a}, {name: A, value: z}]}
  want: {env: [{name: A, value: a}]}
  paths: ["env[name=A]"]

- name: the order is desired's, and others' entries stand where server-side apply leaves them
  kind: Pod
  last: {initContainers: [{name: a}, {name: b}]}
  live: {initContainers: [{name: first}, {name: a}, {name: between}, {name: b}, {name: last}]}
  desired: {initContainers: [{name: b}, {name: new}, {name: a}, {name: end}]}
  want: {initContainers: [{name: first}, {name: between}, {name: b}, {name: last}, {name: new}, {name: a}, {name: end}]}
  paths: [initContainers, "initContainers[name=end]", "initContainers[name=new]"]

- name: a port goes by number and protocol
  kind: Service
  last: {spec: {ports: [{name: tcp, port: 53}, {name: web, port: 80}]}}
  live: {spec: {ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53, protocol: TCP}, {name: web, port: 80, protocol: TCP}]}}
  desired: {spec: {ports: [{name: web, port: 80}]}}
  want: {spec: {ports: [{name: udp, port: 53, protocol: UDP}, {name: web, port: 80, protocol: TCP}]}}
  paths: ["spec.ports[1]"]

- name: a port that was renumbered by hand does not stay under the same name
  kind: Container
  last: {ports: [{name: web, containerPort: 80}, {containerPort: 90}]}
  live: {ports: [{name: web, containerPort: 81}, {containerPort: 90}, {containerPort: 91}]}
  want: {ports: [{name: web, containerPort: 80}, {containerPort: 90}, {containerPort: 91}]}
  paths: ["ports[0]"]

- name: nor does a Service's only port, which has no name
  kind: Service
  last: {spec: {ports: [{port: 80}]}}
  live: {spec: {ports: [{port: 81}]}}
  want: {spec: {ports: [{port: 80}]}}
  paths: ["spec.ports[0]"]

- name: a new strategy drops the old one's defaults
  kind: Deployment
  last: {spec: {replicas: 1}}
  live: {spec: {replicas: 1, strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%}}}}
  desired: {spec: {replicas: 1, strategy: {type: Recreate}}}
  want: {spec: {replicas: 1, strategy: {type: Recreate}}}
  paths: [spec.strategy.type]

- name: a Service's dropped type takes along what only that type allows
  kind: Service
  last: {spec: {type: LoadBalancer, selector: {a: a}}}
  live: {spec: {type: LoadBalancer, selector: {a: a}, clusterIP: 10.0.0.1, loadBalancerSourceRanges: [10.0.0.0/8]}}
  desired: {spec: {selector: {a: a}}}
  want: {spec: {selector: {a: a}, clusterIP: 10.0.0.1}}
  paths: [spec.type]

- name: another member of a one-of gives way
  kind: Container
  last: {env: [{name: A, value: a}], livenessProbe: {tcpSocket: {port: 80}}}
  live: {env: [{name: A, valueFrom: {secretKeyRef: {key: k}}}], livenessProbe: {exec: {command: [x]}, periodSeconds: 10}}
  want: {env: [{name: A, value: a}], livenessProbe: {tcpSocket: {port: 80}, periodSeconds: 10}}
  paths: ["env[name=A].value", livenessProbe.tcpSocket]

- name: a member that the server copies from another is no difference
  kind: PersistentVolumeClaim
  last: {spec: {dataSource: {kind: K, name: a}}}
  live: {spec: {dataSource: {kind: K, name: a}, dataSourceRef: {kind: K, name: a}}}

- name: metadata is shared with others
  kind: Secret
  last: {metadata: {labels: {a: a}, annotations: {example.com/a: a}, finalizers: [a, b], ownerReferences: [{uid: a, name: a}]}}
  live: {metadata: {labels: {a: a, z: z}, annotations: {example.com/a: a, z: z}, finalizers: [b, z, a], ownerReferences: [{uid: z, name: z}, {uid: a, name: a}]}}
  desired: {metadata: {finalizers: [c, b], ownerReferences: [{uid: b, name: a}]}}
  want: {metadata: {labels: {z: z}, annotations: {z: z}, finalizers: [c, b, z], ownerReferences: [{uid: z, name: z}, {uid: b, name: a}]}}
  paths: ['metadata.annotations["example.com/a"]', "metadata.finalizers[0]", "metadata.finalizers[2]", metadata.labels.a, "metadata.ownerReferences[0]", "metadata.ownerReferences[1]"]
  schemaless: true

- name: the order of finalizers is no difference
  kind: Secret
  last: {metadata: {finalizers: [a, b]}}
  live: {metadata: {finalizers: [b, a]}}
  schemaless: true

- name: an object that is being deleted gets no new finalizer
  kind: Secret
  last: {metadata: {finalizers: [a, b]}}
  live: {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z", finalizers: [b]}}
  want: {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z", finalizers: [b]}}
  schemaless: true

- name: stringData stands for data
  kind: Secret
  last: {stringData: {a: a, b: b, c: c, empty: ""}, data: {a: eg==}}
  live: {type: Opaque, data: {a: YQ==, b: Yg==, c: Yw==, empty: "", z: eg==}}
  desired: {stringData: {a: a, b: z, empty: ""}}
  want: {type: Opaque, data: {a: YQ==, b: eg==, empty: "", z: eg==}}
  paths: [data.b, data.c]

- name: a Secret's last keys go, and those of others stay
  kind: Secret
  last: {data: {a: YQ==, empty: ""}}
  live: {data: {a: YQ==, empty: "", z: eg==}}
  desired: {}
  want: {data: {z: eg==}}
  paths: [data.a, data.empty]
  schemaless: true

- name: the last key of a map goes alone
  kind: Deployment
  last: {spec: {template: {metadata: {annotations: {a: a}}}}}
  live: {spec: {template: {metadata: {annotations: {a: a, restartedAt: now}}}}}
  desired: {spec: {template: {}}}
  want: {spec: {template: {metadata: {annotations: {restartedAt: now}}}}}
  paths: [spec.template.metadata.annotations.a]
  schemaless: true

- name: the server's copy of a dropped service account goes too
  kind: Pod
  last: {serviceAccountName: a, hostname: a}
  live: {serviceAccountName: a, serviceAccount: a, hostname: a}
  desired: {hostname: a}
  want: {hostname: a}
  paths: [serviceAccountName]

- name: the older name of the service account is enforced
  kind: Pod
  last: {serviceAccount: a}
  live: {serviceAccountName: z, serviceAccount: z}
  want: {serviceAccount: a}
  paths: [serviceAccount]

- name: a container that was moved by hand does not stay twice
  kind: Pod
  last: {containers: [{name: a}, {name: b}]}
  live: {containers: [{name: a}], initContainers: [{name: b}, {name: z}]}
  want: {containers: [{name: a}, {name: b}], initContainers: [{name: z}]}
  paths: ["containers[name=b]"]

- name: an entry without its key is not taken for another's
  kind: Pod
  live: {imagePullSecrets: [{name: z}]}
  desired: {imagePullSecrets: [{}]}
  want: {imagePullSecrets: [{name: z}, {}]}
  paths: ["imagePullSecrets[0]"]

- name: base64 in several lines is no difference
  kind: Secret
  last: {data: {a: "YWFh\nYQ==\n"}}
  live: {data: {a: YWFhYQ==}}

- name: a deny-all policy that was opened is closed
  kind: NetworkPolicy
  last: {spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}
  live: {spec: {podSelector: {}, policyTypes: [Ingress, Egress], ingress: [{}], egress: [{}]}}
  want: {spec: {podSelector: {}, policyTypes: [Ingress, Egress], ingress: [], egress: []}}
  paths: [spec.egress, spec.ingress]

- name: an open policy is adopted as deny-all, in the default direction
  kind: NetworkPolicy
  live: {spec: {podSelector: {}, policyTypes: [Ingress], ingress: [{}]}}
  desired: {spec: {podSelector: {}}}
  want: {spec: {podSelector: {}, policyTypes: [Ingress], ingress: []}}
  paths: [spec.ingress]

- name: a role with an empty list of rules loses the one that was added
  kind: ClusterRole
  last: {rules: []}
  live: {rules: [{verbs: ["*"]}]}
  want: {rules: []}
  paths: [rules]

- name: an empty list counts, also where Go's JSON omits it
  kind: RoleBinding
  last: {subjects: []}
  live: {subjects: [{kind: User, name: z}]}
  want: {subjects: []}
  paths: [subjects]

- name: a pull secret that the platform adds stays
  kind: ServiceAccount
  last: {imagePullSecrets: [{name: a}, {name: b}]}
  live: {imagePullSecrets: [{name: platform}, {name: a}, {name: b}]}
  desired: {imagePullSecrets: [{name: a}]}
  want: {imagePullSecrets: [{name: platform}, {name: a}]}
  paths: ["imagePullSecrets[name=b]"]
