apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: NodeGroup, plural: nodegroups}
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
              required: [maxSize, nodeSelector]
              properties:
                minSize: {type: integer, minimum: 0}
                maxSize: {type: integer, minimum: 0}
                pricePerHour: {type: number, minimum: 0}
                priority: {type: integer}
                nodeSelector: {type: object, additionalProperties: {type: string}}
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                targetSize: {type: integer, minimum: 0}
                failure: {type: string}
