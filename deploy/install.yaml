---
# Source: plimsoll/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/instance: "plimsoll"

---
# Source: plimsoll/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
---
# Source: plimsoll/templates/uninstall-notice.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-may-have-left-admission-policies-in-guests-read-me
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    helm.sh/resource-policy: keep
data:
  README: |
    Uninstalling Plimsoll does not remove the admission policies that it put in guest clusters.
    They go on refusing nodes below the last minimum kubelet version.

    If you turned enforcement off first, as docs/uninstall.md says, there are none.
    Otherwise, run remove.sh against each guest. Then delete this ConfigMap.
  remove.sh: |
    kubectl delete validatingadmissionpolicybindings,validatingadmissionpolicies -l app.kubernetes.io/managed-by=plimsoll

---
# Source: plimsoll/templates/policy-crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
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
            description: Kubelet settings for every HostedCluster that the policy
              matches.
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
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator == 'In' || self.operator == 'NotIn')
                          == (has(self.values) && size(self.values) > 0)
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
                      description: The lowest version that a kubelet may run, such
                        as "1.32.0".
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
                description: What is to happen to an unsafe upgrade of the control
                  plane.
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
                description: Those with a kubelet below a floor of this policy that
                  has yet to start.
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

---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-control-planes
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [hostedclusters.hypershift.openshift.io, hostedcontrolplanes.hypershift.openshift.io]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedcontrolplanes]
    verbs: [create, delete]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedcontrolplanes]
    verbs: [list, watch, patch]
  - apiGroups: [plimsoll.dev]
    resources: [kubeletpolicies]
    verbs: [get, list, watch]
  - apiGroups: [plimsoll.dev]
    resources: [kubeletpolicies/status]
    verbs: [patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedcontrolplanes/status]
    verbs: [patch]
---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-clusters
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinepools, machinesets]
    verbs: [list, watch]
  - apiGroups: [k0smotron.io]
    resources: [clusters]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
# Source: plimsoll/templates/viewer.yaml
# For whoever runs `plimsoll status`, `check`, `report` and `plan -A`. Bind it yourself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-viewer
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters, hostedcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]

---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-control-planes
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: plimsoll-control-planes
subjects:
  - kind: ServiceAccount
    name: plimsoll
    namespace: "plimsoll-system"
---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-clusters
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: plimsoll-clusters
subjects:
  - kind: ServiceAccount
    name: plimsoll
    namespace: "plimsoll-system"

---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-leases
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, delete]
---
# Source: plimsoll/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-leases
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: plimsoll-leases
subjects:
  - kind: ServiceAccount
    name: plimsoll
    namespace: "plimsoll-system"
---
# Source: plimsoll/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: plimsoll
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  # A replica that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics

---
# Source: plimsoll/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll
  namespace: "plimsoll-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/instance: "plimsoll"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: plimsoll
        app.kubernetes.io/name: plimsoll
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: plimsoll
      enableServiceLinks: false
      # No runAsUser: the image has one, and OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: plimsoll
              app.kubernetes.io/instance: "plimsoll"
      containers:
        - name: manager
          image: "plimsoll:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - manager
            - --feature-gates=ClusterDiscovery=false
            - --feature-gates=KubeletPolicy=true
            - --feature-gates=MinimumKubeletVersion=true
            - --feature-gates=NodePools=true
            - --mode=auto
            - --guest-grace-period=60s
            - --default-enforcement=Deny
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
