apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.conformance.example.com
spec:
  group: conformance.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields: [{jsonPath: .spec.parent}]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {parent: {type: string}}}
            data: {type: object, additionalProperties: {type: string}}
            status: {type: object, additionalProperties: {type: string}}
