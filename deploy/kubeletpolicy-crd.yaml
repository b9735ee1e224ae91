---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: plimsoll
  name: kubeletpolicies.plimsoll.dev
spec:
  group: plimsoll.dev
  names:
    kind: KubeletPolicy
    listKind: KubeletPolicyList
    plural: kubeletpolicies
    shortNames:
    - kpol
    singular: kubeletpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.minimumKubeletVersion
      name: Minimum
      type: string
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.satisfied
      name: Satisfied
      type: integer
    - jsonPath: .status.belowMinimum
      name: Below
      type: integer
    - jsonPath: .status.unknown
      name: Unknown
      type: integer
    - jsonPath: .status.due
      name: Due
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Kubelet settings for every HostedCluster that the policy matches.
            properties:
              clusterSelector:
                description: On the HostedClusters' labels. Absent matches all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                          size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              enforcement:
                description: What happens to a node that joins below the floor.
                enum:
                - Deny
                - Warn
                - "Off"
                type: string
              minimumKubeletVersion:
                description: The lowest version that a kubelet may run, such as "1.32.0".
                pattern: ^v?1\.[0-9]{1,9}(\.[0-9]{1,9})?$
                type: string
              namespaces:
                description: The HostedClusters' namespaces. Absent matches all.
                items:
                  description: A namespace.
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                minItems: 1
                type: array
              schedule:
                description: Floors that start by themselves.
                items:
                  properties:
                    from:
                      description: When it starts, such as "2027-03-01T00:00:00Z".
                      format: date-time
                      type: string
                    minimumKubeletVersion:
                      description: The lowest version that a kubelet may run, such as "1.32.0".
                      pattern: ^v?1\.[0-9]{1,9}(\.[0-9]{1,9})?$
                      type: string
                  required:
                  - minimumKubeletVersion
                  - from
                  type: object
                maxItems: 32
                type: array
              skewPolicy:
                description: kubernetes, openshift or a number of minors, in quotes.
                pattern: ^(kubernetes|openshift|1?[0-9]{1,2}|2[0-4][0-9]|25[0-5])$
                type: string
              upgradeGuard:
                description: What is to happen to an unsafe upgrade of the control plane.
                enum:
                - Deny
                - Warn
                - "Off"
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            properties:
              belowMinimum:
                description: Those with a kubelet below their floor.
                type: integer
              clusters:
                description: How many clusters it matches.
                type: integer
              conditions:
                items:
                  description: One observation about an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed, in RFC 3339.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      type: integer
                    reason:
                      description: Why, for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What is observed.
                      type: string
                  required:
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              due:
                description: Those with a kubelet below a floor of this policy that has yet to start.
                type: integer
              observedGeneration:
                format: int64
                type: integer
              satisfied:
                description: Those that meet their floor.
                type: integer
              unknown:
                description: The rest.
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
