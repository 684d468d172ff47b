apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: apps.crash.example.com}
spec:
  group: crash.example.com
  scope: Namespaced
  names: {kind: App, plural: apps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string, minLength: 1}
                replicas: {type: integer, minimum: 0, maximum: 10, default: 1}
                port: {type: integer, minimum: 1, maximum: 65535}
                args: {type: array, items: {type: string}}
                labels: {type: object, additionalProperties: {type: string}}
                logLevel: {type: string, enum: [info, debug, error]}
                expose: {type: boolean}
                timeout: {type: string}
                hosts: {type: array, items: {type: string}}
                deletionPolicy: {type: string, enum: [Delete, Retain], default: Delete}
                description: {type: string}
                secretName: {type: string}
                diskSize: {type: integer, minimum: 1, x-kubernetes-validations: [{rule: self >= oldSelf}]}
                region: {type: string, x-kubernetes-validations: [{rule: self == oldSelf}]}
                claimSize:
                  x-kubernetes-int-or-string: true
                  anyOf: [{type: integer}, {type: string}]
                  pattern: &quantity '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                tls:
                  type: object
                  required: [issuer]
                  properties:
                    issuer: {type: string}
                backup:
                  type: object
                  properties:
                    schedule: {type: string}
                env:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      value: {type: string}
                      valueFrom: {type: object, properties: {fieldRef: {type: object, properties: {fieldPath: {type: string}}}}}
                resources:
                  type: object
                  properties:
                    claims: {type: array, items: {type: object, properties: {name: {type: string}}}}
                    limits: &resourceList
                      type: object
                      additionalProperties: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], pattern: *quantity}
                    requests: *resourceList
                tolerations:
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string}
                      value: {type: string}
                      effect: {type: string}
                      tolerationSeconds: {type: integer}
