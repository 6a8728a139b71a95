apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancetypes.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: InstanceType, plural: instancetypes}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .spec.allocatable.cpu}
        - {name: Memory, type: string, jsonPath: .spec.allocatable.memory}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [allocatable]
              properties:
                labels: {type: object, additionalProperties: {type: string}}
                allocatable: {type: object, minProperties: 1, additionalProperties: {x-kubernetes-int-or-string: true}}
                capacity: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                offerings:
                  type: array
                  maxItems: 1000
                  items:
                    type: object
                    required: [pricePerHour]
                    properties:
                      zone: {type: string}
                      capacityType: {type: string, enum: [on-demand, spot, reserved]}
                      pricePerHour: {type: number, minimum: 0}
                      available: {type: boolean}
