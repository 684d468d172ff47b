# What the controller needs. Bind it to the identity in its kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: secrethold
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.example.com]
    resources: [buckets]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.example.com]
    resources: [buckets/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
