# Version 1 of Sync's annotation, as docs/sync.md describes it. Never edit this file.
annotation: '{"v1":{"metadata":{"finalizers":[[],{"RGQ8UgJU":1}],"labels":{"example.com/app":1},"ownerReferences":[["uid"],{"s7Y8sz0E":"0CLHGcWC"}]},"spec":{"replicas":1,"selector":"d8eVNvC2","template":{"spec":{"containers":[["name"],{"C4ybVheu":{"args":"5hufWE2-","env":[["name"],{"0qSzfKwK ocaauBko":{"name":1,"value":1},"0qSzfKwK.1":{"name":1,"valueFrom":{"fieldRef":"35iT7DKl"}}}],"name":1,"ports":[["containerPort","protocol"],{"dfB34SfJ":{"containerPort":1}}]}}],"tolerations":"FAB_8uHU","volumes":[["name"],{"BLncgojq":{"emptyDir":{},"name":1}}]}}}}}'
desired:
  metadata:
    labels: {example.com/app: db}
    finalizers: [example.com/a]
    ownerReferences: [{apiVersion: v1, kind: K, name: owner, uid: u1}]
  spec:
    replicas: 0
    selector: {matchLabels: {app: db}}
    template:
      spec:
        containers:
          - name: app
            args: [a, b]
            env: [{name: A, value: a}, {name: B, value: b}, {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
            ports: [{containerPort: 80}]
        tolerations: [{key: a, operator: Exists}]
        volumes: [{name: tmp, emptyDir: {}}]
live:
  metadata:
    labels: {example.com/app: db, z: z}
    finalizers: [example.com/z, example.com/a]
    ownerReferences: [{apiVersion: v1, kind: K, name: owner, uid: u1}, {uid: z}]
  spec:
    replicas: 0
    selector: {matchLabels: {app: db}}
    template:
      spec:
        containers:
          - name: app
            args: [a, b]
            env: [{name: A, value: a}, {name: B, value: b}, {name: A, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}]
            ports: [{containerPort: 80, protocol: TCP}]
          - name: injected
        tolerations: [{key: a, operator: Exists}]
        volumes: [{name: tmp, emptyDir: {}}]
others:
  metadata:
    labels: {z: z}
    finalizers: [example.com/z]
    ownerReferences: [{uid: z}]
  spec:
    template:
      spec:
        containers: [{name: injected}]
