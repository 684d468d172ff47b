apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.templates.example.com
spec:
  group: templates.example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Template, type: string, jsonPath: .spec.templateName}
        - {name: Applied, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].message'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                templateName:
                  description: A DatabaseTemplate in the same namespace, laid over the defaults.
                  type: string
                patch:
                  description: A sparse StatefulSet spec in YAML or JSON, laid over the template.
                  type: string
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
