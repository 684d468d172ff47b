---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: getting-started
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - provider.example.com
  resources:
  - buckets
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - provider.example.com
  resources:
  - buckets/finalizers
  verbs:
  - update
- apiGroups:
  - provider.example.com
  resources:
  - buckets/status
  verbs:
  - get
  - patch
  - update
