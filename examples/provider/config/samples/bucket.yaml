apiVersion: v1
kind: Secret
metadata:
  name: cloud-login
stringData:
  username: demo
  password: demo-password
---
apiVersion: provider.example.com/v1
kind: Bucket
metadata:
  name: photos
spec:
  endpoint: https://cloud.example.com
  secretRef: {name: cloud-login}
  caRef: {name: cloud-ca}
  gateway:
    spec:
      containers:
        - name: gateway
          env: [{name: LOG_LEVEL, value: debug}]
          resources: {limits: {memory: 256Mi}}
