# Each object is synced to its versions in turn. After the first, someone applies
# the JSON patch `edit`.

- type: {apiVersion: apps/v1, kind: Deployment}
  versions:
    - metadata: {labels: {a: a}}
      spec:
        replicas: 2
        paused: true
        selector: &selector {matchLabels: {app: a}}
        template: &rich
          metadata: &labels {labels: {app: a}}
          spec:
            serviceAccountName: robot
            hostNetwork: true
            securityContext: {runAsNonRoot: true}
            tolerations: [{key: a, operator: Exists, effect: NoSchedule}]
            hostAliases: [{ip: 10.1.1.1, hostnames: [a]}, {ip: 10.1.1.1, hostnames: [b]}]
            topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
            dnsConfig: {searches: [example.com], options: [{name: edns0}]}
            affinity:
              nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}
              podAffinity: &near {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: *selector}]}
              podAntiAffinity: *near
            containers:
              - name: app
                image: app:1
                securityContext: {capabilities: {drop: [ALL]}}
                envFrom: [{configMapRef: {name: a}}, {secretRef: {name: a}}]
                ports: [{name: web, containerPort: 80}, {name: dns, containerPort: 53, protocol: UDP}]
                env:
                  - {name: P, value: a}
                  - {name: P, value: "$(P):b"}
                  - {name: KEY, valueFrom: {configMapKeyRef: {name: a, key: a}}}
                  - {name: EMPTY, value: ""}
                  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                  - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
                resources: {limits: {cpu: "0.5", memory: 1.5Gi}, requests: {cpu: "0.0001", memory: 1024Mi}}
                readinessProbe: {httpGet: {port: web}}
                livenessProbe: {grpc: {port: 81}}
                lifecycle: {preStop: {httpGet: {port: 80}}}
                volumeMounts: [{name: token, mountPath: /token, readOnly: false}]
              - {name: proxy, image: "proxy:1"}
            volumes:
              - name: token
                projected:
                  sources:
                    - serviceAccountToken: {path: token, audience: a}
                    - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}, {path: cpu, resourceFieldRef: {containerName: app, resource: limits.cpu}}]}
                    - secret: {name: a, items: [{key: a, path: a}]}
                    - configMap: {name: a}
              - {name: config, configMap: {name: a, items: [{key: a, path: a}]}}
              - {name: host, hostPath: {path: /a}}
              - {name: implied}
              - {name: claim, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 0.5Gi}}}}}}
    - spec:
        strategy: {type: Recreate}
        selector: *selector
        template: &lean
          metadata: *labels
          spec:
            tolerations: [{key: a, operator: Exists}]
            containers:
              - {name: app, image: "app:2", env: [{name: P, valueFrom: {secretKeyRef: {name: a, key: a}}}], livenessProbe: {exec: {command: [a]}}}
            volumes:
              - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
              - {name: config, emptyDir: {}}
              - {name: implied, secret: {secretName: a}}
    - spec: {strategy: {rollingUpdate: {maxSurge: 1}}, selector: *selector, template: *rich}
  edit: &editPod
    - {op: replace, path: /spec/template/spec/containers/0/image, value: other}
    - {op: replace, path: /spec/template/spec/containers/0/readinessProbe, value: {tcpSocket: {port: 1}}}
    - {op: add, path: /spec/template/spec/tolerations/0/tolerationSeconds, value: 5}
    - {op: replace, path: /spec/template/spec/tolerations/0/effect, value: NoExecute}
    - {op: remove, path: /spec/template/spec/containers/1}

- type: {apiVersion: apps/v1, kind: StatefulSet}
  versions:
    - spec: {selector: *selector, template: *rich, volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: *claim}]}
    - spec: {selector: *selector, template: *lean, volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: *claim}], updateStrategy: {type: OnDelete}}
  edit: *editPod

- type: {apiVersion: apps/v1, kind: DaemonSet}
  versions:
    - spec: {selector: *selector, template: *rich, minReadySeconds: 5}
    - spec: {selector: *selector, template: *lean}
  edit: *editPod

- type: {apiVersion: batch/v1, kind: Job}
  versions:
    - spec:
        activeDeadlineSeconds: 60
        suspend: true
        podFailurePolicy: &policy {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}, {action: FailJob, onExitCodes: {operator: In, values: [1]}}]}
        template: &once
          spec: {restartPolicy: Never, containers: [{name: app, image: app, env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}
    - spec: {podFailurePolicy: *policy, template: *once}
  edit: [{op: replace, path: /spec/activeDeadlineSeconds, value: 1}]

- type: {apiVersion: batch/v1, kind: CronJob}
  versions:
    - spec: {schedule: "@daily", concurrencyPolicy: Forbid, jobTemplate: {spec: {backoffLimit: 0, template: *once}}}
    - spec: {schedule: "@hourly", jobTemplate: {spec: {template: *once}}}
  edit: [{op: remove, path: /spec/jobTemplate/spec/backoffLimit}]

- type: {apiVersion: v1, kind: Service}
  versions:
    - spec: {selector: {a: a, b: b}, sessionAffinity: ClientIP, ports: [{port: 80}]}
    - spec: {type: NodePort, selector: {a: a}, ports: &ports [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP, targetPort: dns}]}
    - spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: *ports}
    - spec: {type: LoadBalancer, ports: [{name: tcp, port: 54}]}
    - spec: {type: ClusterIP, ports: *ports}
    - spec: {type: ExternalName, externalName: example.com}
    - spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: *ports}
    - spec: {ports: *ports}
  edit: [{op: replace, path: /spec/ports/0/port, value: 81}, {op: add, path: /spec/selector/z, value: z}]

- type: {apiVersion: v1, kind: Service}
  versions:
    - spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {a: a}}
    - spec: {clusterIP: None, selector: {a: a}}
  edit: [{op: remove, path: /spec/publishNotReadyAddresses}]

- type: {apiVersion: networking.k8s.io/v1, kind: Ingress}
  versions:
    - spec:
        tls: [{hosts: [a.example.com], secretName: a}]
        defaultBackend: &backend {service: {name: a, port: {number: 80}}}
        rules: [{host: a.example.com, http: &http {paths: [{path: /, pathType: Prefix, backend: *backend}]}}]
    - spec: {rules: [{http: *http}]}
  edit: [{op: replace, path: /spec/defaultBackend/service/port, value: {name: web}}, {op: remove, path: /spec/tls}]

- type: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy}
  versions:
    - spec: {podSelector: {}, ingress: [{ports: [{port: 80}], from: [{podSelector: {matchLabels: {a: a}}}, {ipBlock: {cidr: 10.0.0.0/8}}]}]}
    - spec: {podSelector: {}, ingress: [{ports: [{port: 80}], from: [{podSelector: {matchLabels: {a: a}}}]}]}
    - spec: {podSelector: *selector, ingress: [{}]}
    - spec: {podSelector: {}}
    - spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53}], to: [{namespaceSelector: {}}]}]}
  edit: [{op: add, path: /spec/ingress/0/from/0/namespaceSelector, value: {}}]

- type: {apiVersion: v1, kind: ConfigMap}
  versions:
    - {data: {a: a, empty: "", a.b: "<&>"}, binaryData: {b: AAE=, none: ""}}
    - {data: {b: b}}
  edit: [{op: remove, path: /data/empty}]

- type: {apiVersion: v1, kind: Secret}
  versions:
    - {data: {a: YQ==, empty: ""}}
    - {stringData: {a: b, b: b, empty: ""}}
    - {stringData: {b: c}, data: {b: YQ==}}
  edit: [{op: replace, path: /data/a, value: eg==}]

- type: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
  versions:
    - rules: [{apiGroups: [""], resources: [pods], verbs: [get, list]}, {apiGroups: [""], resources: [secrets], resourceNames: [a], verbs: [get]}]
    - rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
    - {}
  edit: [{op: add, path: /rules/0/resourceNames, value: [z]}]

- type: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding}
  versions:
    - {roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: a}]}
    - {roleRef: {kind: Role, name: a}, subjects: [{kind: Group, name: a}]}
  edit: [{op: add, path: /subjects/-, value: {kind: User, name: z}}]

- type: {apiVersion: policy/v1, kind: PodDisruptionBudget}
  versions:
    - spec: {selector: *selector, minAvailable: 0}
    - spec: {selector: {}, maxUnavailable: 50%}
  edit: [{op: move, from: /spec/minAvailable, path: /spec/maxUnavailable}]

- type: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}
  versions:
    - spec:
        scaleTargetRef: &target {apiVersion: apps/v1, kind: Deployment, name: a}
        maxReplicas: 5
        behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
        metrics:
          - {type: Resource, resource: {name: memory, target: &half {type: AverageValue, averageValue: 0.5Gi}}}
          - {type: ContainerResource, containerResource: {name: memory, container: app, target: *half}}
          - {type: Object, object: {describedObject: *target, metric: {name: a}, target: {type: Value, value: 1}}}
          - {type: External, external: {metric: {name: a, selector: {matchExpressions: [{key: a, operator: Exists}]}}, target: *half}}
    - spec: {scaleTargetRef: *target, maxReplicas: 5}
  edit: [{op: replace, path: /spec/maxReplicas, value: 9}]

- type: {apiVersion: sync.example.com/v1, kind: Widget}
  versions:
    - spec: {size: 5, public: false, backup: {name: a}, backends: [{name: a}, {name: a, zone: away}, {name: b}], fallbacks: [{name: a, weight: 2}, {name: b}]}
    - spec: {backends: [{name: a, note: a}], fallbacks: [{name: a}, {name: b}]}
  edit: [{op: remove, path: /spec/public}, {op: remove, path: /spec/backends/0}]
