apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: templates-controller
rules:
  - apiGroups: [templates.example.com]
    resources: [databases]
    verbs: [get, list, watch, patch]
  # finalizers: some clusters ask for it before they accept blockOwnerDeletion.
  - apiGroups: [templates.example.com]
    resources: [databases/status, databases/finalizers]
    verbs: [update]
  - apiGroups: [templates.example.com]
    resources: [databasetemplates]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, deletecollection]
