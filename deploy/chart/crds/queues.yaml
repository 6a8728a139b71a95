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
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Guaranteed, type: string, jsonPath: .status.summary.guaranteed}
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Borrowed, type: string, jsonPath: .status.summary.borrowed}
        - {name: Running, type: integer, jsonPath: .status.runningPods}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: number, jsonPath: .spec.weight, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].message', priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A share of the cluster, for the pods that are in one of its namespaces or have the label berth.dev/queue.
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The Queue that this one is a part of.
                  type: string
                guaranteed:
                  description: What its pods can count on. It is lent while idle, and taken back by preemption.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                quota:
                  description: The most that its pods may ask for together.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                weight:
                  description: Its part of what is left after the guarantees. The default is 1.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                minRuntime:
                  description: How long its pods run before another queue may take their resources back, such as 5m.
                  type: string
                namespaces:
                  description: All pods of these namespaces are in this queue, whatever their label.
                  type: array
                  items: {type: string}
            status:
              type: object
              description: Written by berth. The amounts include those of the queues below this one.
              properties:
                observedGeneration: {type: integer, format: int64}
                guaranteed: {type: object, additionalProperties: {type: string}}
                used:
                  description: What its bound pods ask for.
                  type: object
                  additionalProperties: {type: string}
                borrowed:
                  description: What it uses beyond its guarantee.
                  type: object
                  additionalProperties: {type: string}
                waiting:
                  description: What its pending pods ask for.
                  type: object
                  additionalProperties: {type: string}
                runningPods: {type: integer}
                waitingPods: {type: integer}
                summary:
                  description: The main amounts as text, for kubectl's columns.
                  type: object
                  additionalProperties: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
