apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sample
  annotations:
    cinder.example.com/volume-id: vol-1
spec:
  storageClassName: "" # No provisioner acts on it.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
