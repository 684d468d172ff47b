# Each case syncs `desired`, over `existing` if there is one. Others then make the `edits`, and
# `then` is synced, which defaults to `desired`. The stored JSON must have each piece of `has`,
# and none of `lacks`. With `atRest`, the last sync must not write. No sync may need a second write.
# The type defaults to Widget. `stripped` cases also hold without managedFields.

- name: an empty list that is written out is set
  type: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding}
  desired: {roleRef: {kind: Role, name: a}, subjects: []}
  edits: ["subjects: [{kind: User, name: intruder}]"]
  lacks: [intruder]
  stripped: true

- name: so are a Service's external IPs
  type: &service {apiVersion: v1, kind: Service}
  desired: {spec: {ports: [{port: 80}], externalIPs: []}}
  edits: ["spec: {externalIPs: [192.0.2.1]}"]
  lacks: [192.0.2.1]
  stripped: true

- name: an empty value of a variable is set
  type: &deployment {apiVersion: apps/v1, kind: Deployment}
  desired:
    spec:
      selector: &selector {matchLabels: {app: a}}
      template: &template
        metadata: {labels: {app: a}}
        spec: {containers: [{name: app, image: a, imagePullPolicy: "", env: [{name: PROXY, value: ""}]}]}
  edits: ["spec: {template: {spec: {containers: [{name: app, imagePullPolicy: Never, env: [{name: PROXY, value: intruder}]}]}}}"]
  lacks: [intruder, Never]
  untyped: true

- name: a zero in a custom resource is set
  desired: {spec: {size: 0}}
  edits: ["spec: {size: 5}"]
  has: ['"size":0']
  untyped: true
  stripped: true

- name: a deny-all policy that was opened is closed
  type: &policy {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy}
  desired: {spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}
  edits: ["spec: {ingress: [{}], egress: [{}]}"]
  lacks: ['"ingress"', '"egress"']
  stripped: true

- name: an open policy is adopted as deny-all
  type: *policy
  existing: {spec: {podSelector: {}, ingress: [{}]}}
  desired: {spec: {podSelector: {}}}
  lacks: ['"ingress"']
  atRest: true
  stripped: true

- name: a policy gets back a direction that it implies
  type: *policy
  desired: {spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}}
  edits: ["spec: {policyTypes: [Ingress]}"]
  has: ['["Ingress","Egress"]']
  stripped: true

- name: also the default one
  type: *policy
  desired: {spec: {podSelector: {}}}
  edits: ["spec: {policyTypes: [Egress], egress: [{}]}"]
  has: [Ingress]
  stripped: true

- name: an empty list of directions means the default
  type: *policy
  desired: {spec: {podSelector: {}, policyTypes: []}}
  has: ['["Ingress"]']
  atRest: true
  stripped: true

- name: a direction that desired drops is no longer denied
  type: *policy
  desired: {spec: {podSelector: {}, policyTypes: [Egress]}}
  then: {spec: {podSelector: {}}}
  has: ['["Ingress"]']
  stripped: true

- name: a claim template keeps the label that it had at adoption, since it is immutable
  type: {apiVersion: apps/v1, kind: StatefulSet}
  existing: {spec: {selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: data, labels: {theirs: z}}, spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
  desired: {spec: {selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
  has: [theirs]
  atRest: true

- name: a role without rules loses the one that was added
  type: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
  desired: {rules: []}
  edits: ["rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]"]
  lacks: [secrets]
  stripped: true

- name: a field that was added within an atomic list goes
  desired: {spec: {fallbacks: [{name: a}]}}
  edits: ["[{op: add, path: /spec/fallbacks/0/note, value: mirror}]"]
  lacks: [mirror]

- name: so does one that was there at adoption
  existing: {spec: {fallbacks: [{name: a, note: mirror}]}}
  desired: {spec: {fallbacks: [{name: a}]}}
  lacks: [mirror]
  atRest: true

- name: an edit that was undone costs one write
  desired: {spec: {fallbacks: [{name: a}]}}
  edits: ["[{op: add, path: /spec/fallbacks/0/note, value: mirror}]", "[{op: remove, path: /spec/fallbacks/0/note}]"]
  lacks: [mirror]

- name: an exclusion that was added to an admission policy goes
  type: {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy}
  desired:
    spec:
      matchConstraints: {resourceRules: [{apiGroups: [none.example.com], apiVersions: [v1], resources: [things], operations: [CREATE]}]}
      validations: [{expression: "true"}]
  edits: ["spec: {matchConstraints: {excludeResourceRules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: ['*']}]}}"]
  lacks: [excludeResourceRules]

- name: a policy's port goes back to the default protocol
  type: *policy
  desired: {spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}}
  edits: ["[{op: add, path: /spec/ingress/0/ports/0/protocol, value: UDP}]"]
  lacks: [UDP]

- name: another writer's entries in lists that the CRD keys stay
  desired: &lists {spec: {listeners: [{port: 1}, {port: 2}], backends: [{name: a}, {name: b}], tags: [a, b]}}
  edits: [&theirs "apply spec: {listeners: [{port: 9}], backends: [{name: z}], tags: [z]}"]
  has: &kept ['"port":9', '"name":"z"', '"z"]']
  atRest: true
  stripped: true

- name: they also stay when ours change
  desired: *lists
  edits: [*theirs]
  then: {spec: {listeners: [{port: 3}], backends: [{name: a}], tags: [a]}}
  has: ['"port":3', '"port":9', '"name":"z"', '["a","z"]']
  lacks: ['"port":1', '"port":2', '"b"']

- name: also if they stand first
  desired: *lists
  edits: ["[{op: add, path: /spec/listeners/0, value: {port: 9}}, {op: add, path: /spec/tags/0, value: z}, {op: add, path: /spec/backends/0, value: {name: z}}]"]
  then: {spec: {listeners: [{port: 3}], backends: [{name: a}]}}
  has: ['"port":3', '"port":9', '"name":"z"', '["z"']
  lacks: ['"name":"b"']
  stripped: true

- name: or were there at adoption
  existing: {spec: {listeners: [{port: 9}], tags: [z]}}
  desired: *lists
  has: ['"port":9', '"z"']
  atRest: true
  stripped: true

- name: and when we drop the lists
  desired: *lists
  edits: [*theirs]
  then: {spec: {size: 1}}
  has: *kept
  lacks: ['"port":1', '"port":2', '"a"', '"b"']

- name: another writer's entry is not taken for a new one of ours that omits a key
  desired: {spec: {backends: [{name: a}]}}
  edits: ["[{op: add, path: /spec/backends/0, value: {name: b, zone: away}}]"]
  then: {spec: {backends: [{name: a}, {name: b, note: ours}]}}
  has: ['{"name":"b","weight":1,"zone":"away"}', '{"name":"b","note":"ours","weight":1,"zone":"home"}']

- name: but it is ours too if it has the default for that key
  desired: {spec: {backends: [{name: a}]}}
  edits: ["[{op: add, path: /spec/backends/0, value: {name: b}}]"]
  then: {spec: {backends: [{name: a}, {name: b, note: ours}]}}
  has: ['{"name":"b","note":"ours","weight":1,"zone":"home"}']

- name: an entry that omits a key is not taken for a dropped one that spelled it out
  desired: {spec: {backends: [{name: a, zone: away}, {name: a}]}}
  edits: ["[{op: add, path: /spec/backends/0/note, value: gone}, {op: add, path: /spec/backends/1/note, value: kept}]"]
  then: {spec: {backends: [{name: a}]}}
  has: ['[{"name":"a","note":"kept","weight":1,"zone":"home"}]']

- name: another writer's UDP port is not taken for ours without a protocol
  desired: {spec: {size: 1}}
  edits: ["spec: {ports: [{port: 53, protocol: UDP}]}"]
  then: {spec: {ports: [{port: 53}]}}
  has: [UDP, TCP]
  untyped: true

- name: an option keeps others' keys in a map that the server replaces whole
  type: *deployment
  granular: spec.template.spec.nodeSelector
  desired: {spec: {selector: *selector, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: a}], nodeSelector: {ours: a}}}}}
  edits: ["spec: {template: {spec: {nodeSelector: {pool: z}}}}"]
  then: {spec: {selector: *selector, template: *template}}
  has: [pool]
  lacks: [ours]

- name: a dropped object keeps another writer's field
  desired: {spec: {backup: {note: ours}}}
  edits: ["spec: {backup: {name: store}}"]
  then: {spec: {size: 1}}
  has: [store]
  lacks: [ours]
  stripped: true

- name: a dropped object takes the server's defaults along
  desired: {spec: {backup: {note: ours}}}
  then: {spec: {size: 1}}
  lacks: [backup]

- name: dropped replicas stay as the autoscaler set them
  type: *deployment
  desired: {spec: {replicas: 2, selector: *selector, template: *template}}
  edits: ["spec: {replicas: 40}"]
  then: {spec: {selector: *selector, template: *template}}
  has: ['"replicas":40']

- name: a dropped probe goes, although another writer tuned it
  type: *deployment
  desired: {spec: {selector: *selector, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: a, livenessProbe: {tcpSocket: {port: 1}}}]}}}}
  edits: ["spec: {template: {spec: {containers: [{name: app, livenessProbe: {periodSeconds: 1}}]}}}"]
  then: {spec: {selector: *selector, template: *template}}
  lacks: [livenessProbe]
  stripped: true

- name: zeros are restored in a CRD whose group ends in k8s.io
  type: {apiVersion: sync.example.k8s.io/v1, kind: Gate}
  desired: {spec: {open: false, weight: 0, tls: {}}}
  edits: ["spec: {open: null, weight: null, tls: null}"]
  has: ['"open":false', '"weight":0', '"tls":{}']
  untyped: true
  stripped: true

- name: the server extends a Pod's tolerations and selectors
  type: {apiVersion: v1, kind: Pod}
  desired:
    metadata: {labels: {app: a, hash: b}}
    spec:
      containers: [{name: app, image: a}]
      tolerations: [{key: a, operator: Exists}]
      topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: *selector, matchLabelKeys: [hash]}]
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: *selector, matchLabelKeys: [hash]}]}}
  has: [not-ready, matchExpressions]
  atRest: true

- name: the server extends a Service's IP families
  type: *service
  desired: {spec: {ports: [{port: 80}], ipFamilyPolicy: PreferDualStack, ipFamilies: [IPv6]}}
  has: ['["IPv6","IPv4"]']
  atRest: true

- name: the platform adds a pull secret
  type: {apiVersion: v1, kind: ServiceAccount}
  desired: {imagePullSecrets: [{name: a}]}
  edits: ["imagePullSecrets: [{name: a}, {name: platform}]"]
  has: [platform]
  atRest: true
  stripped: true

- name: the kind's own controller writes it back without a false
  desired: {spec: {size: 1, paused: false}}
  edits: ["spec: {paused: null}"]
  atRest: true
  schema: true
  untyped: true
  stripped: true

- name: a dropped entry of a map is removed, although another writer tuned it
  desired: {spec: {pools: {a: {name: a}, dropped: {name: b}}}}
  edits: ["spec: {pools: {dropped: {weight: 4}, theirs: {name: z}}}"]
  then: {spec: {pools: {a: {name: a}}}}
  has: [theirs]
  lacks: [dropped]
  schema: true
  untyped: true

- name: another writer's entry stays in a list whose key has a dot in its name
  desired: {spec: {peers: [{node.id: a}, {node.id: dropped}]}}
  edits: ["[{op: add, path: /spec/peers/0, value: {node.id: theirs}}]"]
  then: {spec: {peers: [{node.id: a}]}}
  has: ['[{"node.id":"theirs"},{"node.id":"a"}]']
  untyped: true

- name: the server drops the empty metadata of an embedded object
  desired: {spec: {manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: "", labels: {}, finalizers: []}}}}
  atRest: true
  untyped: true
  stripped: true

- name: a null that desired wrote is removed when desired drops it
  desired: {spec: {values: {a: 1, kept: null, dropped: null}}}
  edits: ["[{op: add, path: /spec/values/theirs, value: null}]"]
  then: {spec: {values: {a: 1, kept: null}}}
  has: ['"kept":null', '"theirs":null']
  lacks: [dropped]
  untyped: true

- name: an entry of a list becomes null
  desired: {spec: {values: {list: [a, b]}}}
  then: {spec: {values: {list: [a, null]}}}
  has: ['["a",null]']
  untyped: true

- name: a StatefulSet gets the default partition back
  type: {apiVersion: apps/v1, kind: StatefulSet}
  desired: {spec: {selector: *selector, template: *template, updateStrategy: {rollingUpdate: {partition: 2}}}}
  then: {spec: {selector: *selector, template: *template}}
  has: ['"partition":0']
  stripped: true
