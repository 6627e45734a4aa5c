apiVersion: v2
name: tideline
description: A node-group autoscaler for Kubernetes, and a drop-in for Cluster Autoscaler
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [autoscaling, aws, cluster-autoscaler]
