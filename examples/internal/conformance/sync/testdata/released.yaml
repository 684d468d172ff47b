# Annotations as the release wrote them for `desired`. Never edit them. `then` must remove all of `lacks`.

- type: {apiVersion: apps/v1, kind: Deployment}
  annotation: '{"v1":{"spec":{"selector":"d8eVNvC2","template":{"metadata":{"labels":{"app":1}},"spec":{"containers":[["name"],{"C4ybVheu":{"env":[["name"],{"OnBTvhdK":{"name":1,"valueFrom":{"resourceFieldRef":"uMTVskFp"}},"t9zop1Hm":{"name":1,"valueFrom":{"fieldRef":"35iT7DKl"}}}],"image":1,"name":1,"readinessProbe":{"httpGet":{"path":1,"port":1}}}}],"nodeSelector":{"pool":1},"tolerations":"FAB_8uHU"}}}}}'
  desired:
    spec:
      selector: &selector {matchLabels: {app: a}}
      template:
        metadata: &labels {labels: {app: a}}
        spec:
          nodeSelector: {pool: dropped}
          tolerations: [{key: dropped, operator: Exists}]
          containers:
            - name: app
              image: a
              args: []
              readinessProbe: {httpGet: {port: 80, path: /dropped}}
              env: [{name: dropped, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
  then: {spec: {selector: *selector, template: {metadata: *labels, spec: {containers: [{name: app, image: a}]}}}}
  lacks: [dropped, CPU]

# The release knew no key for any of these lists.
- type: {apiVersion: sync.example.com/v1, kind: Widget}
  annotation: '{"v1":{"spec":{"backends":"NH1E7p93","env":"c_vx1axF","fallbacks":"bGY_Umzv","listeners":"AC0ySmI6","tags":"5hufWE2-"}}}'
  desired:
    spec:
      env: [{name: A, value: a}, {name: dropped, value: b}]
      backends: [{name: a, note: dropped}, {name: dropped}]
      fallbacks: [{name: a, note: dropped}]
      listeners: [{port: 1}, {port: 777}]
      tags: [a, dropped]
  then: {spec: {env: [{name: A, value: a}, {name: C, value: c}], backends: [{name: a}], fallbacks: [{name: a}], listeners: [{port: 1}, {port: 2}]}}
  lacks: [dropped, "777"]
