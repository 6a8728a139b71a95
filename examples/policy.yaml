apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictTotal: 10
profiles:
  - name: main
    pluginConfig:
      - name: LowNodeUtilization
        args:
          thresholds: {cpu: 20}
          targetThresholds: {cpu: 70}
    plugins:
      deschedule: {enabled: [RemovePodsViolatingNodeTaints]}
      balance:
        enabled: [MakeRoomForPending, RemoveDuplicates, LowNodeUtilization, RemovePodsViolatingTopologySpreadConstraint]
