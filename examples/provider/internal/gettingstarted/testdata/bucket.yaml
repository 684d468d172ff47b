apiVersion: provider.example.com/v1
kind: Bucket
metadata:
  name: photos
spec:
  endpoint: https://127.0.0.1
  secretRef: {name: login}
  caRef: {name: unused}
  gateway:
    spec:
      containers: [{name: sidecar, image: registry.example.com/sidecar:1}]
