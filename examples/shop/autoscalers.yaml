# The shop's pod autoscalers, as `kubectl get hpa,vpa -A -o yaml` has them, less the fields that Tideline does not read.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: shop}
spec:
  scaleTargetRef: {kind: Deployment, name: web}
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: web, namespace: shop}
spec: {targetRef: {kind: Deployment, name: web}, updatePolicy: {updateMode: "Off"}}
status: {recommendation: {containerRecommendations: [{containerName: main, target: {cpu: 720m, memory: 1200Mi}}]}}
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: checkout, namespace: payments}
spec: {targetRef: {kind: Deployment, name: checkout}, updatePolicy: {updateMode: "Off"}}
status: {recommendation: {containerRecommendations: [{containerName: main, target: {cpu: 587m, memory: 1900Mi}}]}}
