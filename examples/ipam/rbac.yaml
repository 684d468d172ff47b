# What the operator needs. Bind it to the identity in its kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ipam-operator
rules:
  - apiGroups: [ipam.example.com]
    resources: [networks]
    verbs: [get, list, watch, patch]
  - apiGroups: [ipam.example.com]
    resources: [subnets]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [ipam.example.com]
    resources: [networks/status, subnets/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
