apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.sync.example.com
spec:
  group: sync.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, default: 3}
                public: {type: boolean, default: true}
                backup:
                  type: object
                  properties: &backend
                    name: {type: string}
                    zone: {type: string, default: home}
                    weight: {type: integer, default: 1}
                    note: {type: string}
                backends:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name, zone]
                  items: {type: object, required: [name], properties: *backend}
                fallbacks:
                  type: array
                  items: {type: object, properties: *backend}
                replicas: {type: integer, default: 1}
                paused: {type: boolean}
                tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                pools: {type: object, additionalProperties: {type: object, properties: *backend}}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                manifest: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                peers:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [node.id]
                  items: {type: object, required: [node.id], properties: {node.id: {type: string}}}
                hosts: {type: array, items: {type: string}}
                settings: {type: object, additionalProperties: {type: string}}
                selector: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
                env: {type: array, items: {type: object, properties: {name: {type: string}, value: {type: string}}}}
                listeners:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port]
                  items:
                    type: object
                    required: [port]
                    properties:
                      port: {type: integer}
                      note: {type: string}
                      timeout: {type: integer, default: 30}
                      routes: {type: array, items: {type: object, properties: *backend}}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port, protocol]
                  items: {type: object, required: [port], properties: {port: {type: integer}, protocol: {type: string, default: TCP}}}
