# Apply in a guest. This identity can only list and watch Nodes, which is enough for reporting.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-reader
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-reader
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: plimsoll-reader
subjects:
  - kind: ServiceAccount
    name: plimsoll-reader
    namespace: kube-system
