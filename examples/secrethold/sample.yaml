apiVersion: v1
kind: Secret
metadata:
  name: account
stringData: {token: not-a-real-token}
---
apiVersion: storage.example.com/v1alpha1
kind: Bucket
metadata: {name: photos}
spec: {secretName: account}
