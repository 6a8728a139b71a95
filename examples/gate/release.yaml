# Only the image changes. Of three replicas none may be unavailable, so one more pod must run first.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "web:2", resources: {requests: {cpu: 2, memory: 2Gi}}}]
