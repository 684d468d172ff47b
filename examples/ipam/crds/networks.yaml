apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.ipam.example.com
spec:
  group: ipam.example.com
  scope: Namespaced
  names: {kind: Network, listKind: NetworkList, plural: networks, singular: network}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Blocked, type: string, jsonPath: '.status.conditions[?(@.type=="Blocked")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An address space in which no two root Subnets overlap.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: A Network has no settings.
              type: object
            status:
              type: object
              properties:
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
