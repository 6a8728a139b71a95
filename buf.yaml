version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
  ignore:
    - protos/berth/estimator/providers # Cluster Autoscaler named these
breaking:
  use:
    - FILE
