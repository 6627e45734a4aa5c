# Read when --expander includes priority, as in --expander=priority,least-waste. Edits apply without a restart.
# The highest number wins, and a pattern may match anywhere in an Auto Scaling group's name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: kube-system
data:
  priorities: |
    # Spot first; any other group when those are full or have no capacity.
    50:
      - spot
    10:
      - .*
