---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: provider
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - provider.example.com
  resources:
  - buckets
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - provider.example.com
  resources:
  - buckets/finalizers
  - buckets/status
  verbs:
  - patch
  - update
