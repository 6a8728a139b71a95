apiVersion: v2
name: berth
description: A Kubernetes scheduler, autoscaler estimator and rebalancer on one engine
version: 0.1.0
appVersion: 0.1.0
