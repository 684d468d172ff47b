apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: buckets.storage.example.com
spec:
  group: storage.example.com
  scope: Namespaced
  names: {kind: Bucket, listKind: BucketList, plural: buckets, singular: bucket}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Blocked, type: string, jsonPath: '.status.conditions[?(@.type=="Blocked")].reason'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [secretName]
              properties:
                secretName:
                  description: The Secret whose key "token" opens the storage account.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                  # Cleanup must use the Secret that is held, whose account has the data.
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: secretName cannot be changed}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
