# What --enable-node-overlays needs. If Karpenter is installed, leave the definition out: Karpenter's own serves too.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeOverlay, plural: nodeoverlays, singular: nodeoverlay, shortNames: [overlays]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            # Tideline checks the rest, and reports what it finds in the status.
            spec:
              type: object
              required: [requirements]
              properties:
                requirements:
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [key, operator]
                    properties:
                      key: {type: string}
                      operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist, Gt, Gte, Lt, Lte]}
                      values: {type: array, items: {type: string}}
                price: {type: string}
                priceAdjustment: {type: string}
                capacity: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                weight: {type: integer, minimum: 1, maximum: 10000}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
# For the account of tideline.yaml. The chart grants this by itself when the flag is on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tideline-node-overlays
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tideline-node-overlays
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tideline-node-overlays}
subjects:
  - {kind: ServiceAccount, name: tideline, namespace: kube-system}
