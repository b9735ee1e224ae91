# Apply in a control plane's namespace, for its own `plimsoll hcco`. Give that an explicit --mode,
# because a Role cannot read CRDs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-hcco
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-hcco
rules:
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedcontrolplanes, hostedcontrolplanes/status]
    verbs: [list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-hcco
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: plimsoll-hcco
subjects:
  - kind: ServiceAccount
    name: plimsoll-hcco
