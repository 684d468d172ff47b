apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databasetemplates.templates.example.com
spec:
  group: templates.example.com
  scope: Namespaced
  names: {kind: DatabaseTemplate, plural: databasetemplates}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: Part of a StatefulSet spec, laid over the defaults.
              type: object
              x-kubernetes-preserve-unknown-fields: true
