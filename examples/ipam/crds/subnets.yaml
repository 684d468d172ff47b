apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subnets.ipam.example.com
spec:
  group: ipam.example.com
  scope: Namespaced
  names: {kind: Subnet, listKind: SubnetList, plural: subnets, singular: subnet}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parentSubnetName}
        - {name: Reserved, type: string, jsonPath: .status.reserved}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Blocked, type: string, jsonPath: '.status.conditions[?(@.type=="Blocked")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An address range, taken from a Network or from another Subnet.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [networkName]
              x-kubernetes-validations:
                - rule: has(self.cidr) != has(self.capacity)
                  message: set exactly one of cidr and capacity
                - rule: self == oldSelf
                  message: spec cannot change; delete the Subnet and create it again
              properties:
                networkName:
                  description: The Network, in the same namespace.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                parentSubnetName:
                  description: The Subnet to take the range from. A root Subnet has none, and needs a cidr.
                  type: string
                  maxLength: 253
                  pattern: '^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$'
                cidr:
                  description: The exact IPv4 or IPv6 range, such as 100.64.0.0/16.
                  type: string
                  minLength: 1
                  maxLength: 64
                capacity:
                  description: The number of addresses, rounded up to a power of two. The lowest free range is taken.
                  type: integer
                  format: int64
                  minimum: 1
            status:
              type: object
              properties:
                reserved:
                  description: The range that this Subnet holds.
                  type: string
                allocations:
                  description: The ranges handed to children, by the child's UID.
                  type: object
                  additionalProperties:
                    type: object
                    required: [name, cidr]
                    properties:
                      name: {type: string}
                      cidr: {type: string}
                conditions:
                  description: Ready, and Blocked while admission or deletion is stuck.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
