# For spec.healthCheckExprs of a Flux Kustomization that holds HostedClusters beside HyperShift.
- apiVersion: hypershift.openshift.io/v1beta1
  kind: HostedCluster
  failed: >-
    has(status.conditions) && status.conditions.exists(c,
      c.type == 'Degraded' && c.status == 'True' ||
      c.type in ['MinimumKubeletVersionSatisfied', 'KubeletVersionSkewSupported'] && c.status == 'False' &&
        has(c.observedGeneration) && c.observedGeneration == metadata.generation)
  current: >-
    has(status.conditions) && status.conditions.exists(c, c.type == 'Available' && c.status == 'True') &&
    ['MinimumKubeletVersionSatisfied', 'KubeletVersionSkewSupported'].all(name,
      status.conditions.exists(c, c.type == name && c.status == 'True' &&
        has(c.observedGeneration) && c.observedGeneration == metadata.generation))
