# For the Prometheus Operator, with ../tideline.yaml. The chart has its own: set serviceMonitor.enabled.
apiVersion: v1
kind: Service
metadata:
  name: tideline
  namespace: kube-system
  labels: {app.kubernetes.io/name: tideline}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tideline}
  ports:
    - {name: http, port: 8085}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tideline
  namespace: kube-system
  # Add the labels by which your Prometheus selects ServiceMonitors.
  labels: {app.kubernetes.io/name: tideline}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tideline}
  endpoints:
    - {port: http, interval: 15s}
