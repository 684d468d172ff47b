apiVersion: templates.example.com/v1alpha1
kind: DatabaseTemplate
metadata:
  name: small
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: database
          env:
            - {name: PROFILE, value: small}
          resources:
            limits: {memory: 512Mi}
          readinessProbe:
            exec: {command: [clickhouse-client, --query, SELECT 1]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        resources:
          requests: {storage: 500M}
---
apiVersion: templates.example.com/v1alpha1
kind: Database
metadata:
  name: orders
spec:
  templateName: small
  patch: |
    replicas: 3
    template:
      spec:
        enableServiceLinks: false
        containers:
          - name: database
            env:
              - {name: TZ, $patch: delete}
              - {name: SHARD, value: orders}
            resources:
              requests: {cpu: 0.5}
              limits: null
