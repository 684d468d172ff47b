apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: credentials-controller
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [openstack]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, patch]
