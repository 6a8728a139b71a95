apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Queue, plural: queues}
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
                weight: {type: number, minimum: 0, exclusiveMinimum: true}
                quota: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                namespaces: {type: array, items: {type: string}}
