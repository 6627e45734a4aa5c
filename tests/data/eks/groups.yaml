# Twelve made-up managed node groups, as `aws autoscaling describe-auto-scaling-groups --output yaml` prints them.
AutoScalingGroups:
- AutoScalingGroupName: eks-system-54b53072-540e-eeb8-f8e9-343e71f28176
  MinSize: 1
  MaxSize: 3
  DesiredCapacity: 1
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.large}]}}
  Instances:
  - {InstanceId: i-00000000000000001, InstanceType: m5.large, AvailabilityZone: us-east-1a, LifecycleState: InService}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: system}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: system}
  - {Key: k8s.io/cluster-autoscaler/node-template/taint/CriticalAddonsOnly, Value: "true:NoSchedule"}
- AutoScalingGroupName: eks-general-on-demand-a-ae1008de-833a-914e-a6b3-d7fbd8739844
  MinSize: 1
  MaxSize: 2
  DesiredCapacity: 2
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.xlarge}]}}
  Instances:
  - {InstanceId: i-00000000000000002, InstanceType: m5.xlarge, AvailabilityZone: us-east-1a, LifecycleState: InService}
  - {InstanceId: i-00000000000000003, InstanceType: m5.xlarge, AvailabilityZone: us-east-1a, LifecycleState: InService}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: general-on-demand-a}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-general-on-demand-b-75f42663-29a2-f936-6c2f-06d9e5ef260e
  MinSize: 0
  MaxSize: 0
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: general-on-demand-b}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-general-spot-b-9dcce0e8-edca-2e8d-2cc8-6fc3bc08148d
  MinSize: 0
  MaxSize: 20
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m5.xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: general-spot-b}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: spot}
- AutoScalingGroupName: eks-graviton-workers-a-54aa6737-a3ee-8701-addf-b3c8ab3dc0f4
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m7g.2xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: graviton-workers-a}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-graviton-workers-b-535891a2-6908-57e6-2eb4-4b337637cc18
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: m7g.xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: graviton-workers-b}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-small-burstable-a-104fcfa3-1591-499d-30ef-c5a00661a2d2
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: t3.medium}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: small-burstable-a}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-small-burstable-b-b5ca1ede-6365-3357-926a-df115feb80ae
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: t3.large}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: small-burstable-b}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: general}
- AutoScalingGroupName: eks-analytics-high-memory-ff438e32-294e-d455-02d8-baa8cfcab1eb
  MinSize: 0
  MaxSize: 4
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: r5.4xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: analytics-high-memory}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: analytics}
  - {Key: k8s.io/cluster-autoscaler/node-template/taint/team, Value: "analytics:NoSchedule"}
- AutoScalingGroupName: eks-continuous-integration-a8ecbb12-b8b3-8e2a-5fd3-4fec2fb3ce40
  MinSize: 0
  MaxSize: 8
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: c5.4xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: continuous-integration}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: ci}
  - {Key: k8s.io/cluster-autoscaler/node-template/taint/team, Value: "ci:NoSchedule"}
- AutoScalingGroupName: eks-gpu-inference-85fba8d1-6fa7-792c-6d63-9349343346bf
  MinSize: 0
  MaxSize: 4
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: g5.8xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: gpu-inference}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: gpu}
  - {Key: k8s.io/cluster-autoscaler/node-template/taint/nvidia.com/gpu, Value: "true:NoSchedule"}
- AutoScalingGroupName: eks-gpu-training-6f1cf379-61b6-bbe0-786f-b98f298ab79f
  MinSize: 0
  MaxSize: 2
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  MixedInstancesPolicy: {LaunchTemplate: {Overrides: [{InstanceType: p4d.24xlarge}]}}
  Tags:
  - {Key: "eks:cluster-name", Value: shop}
  - {Key: "eks:nodegroup-name", Value: gpu-training}
  - {Key: k8s.io/cluster-autoscaler/node-template/label/pool, Value: gpu}
  - {Key: k8s.io/cluster-autoscaler/node-template/taint/nvidia.com/gpu, Value: "true:NoSchedule"}
