# A k0smotron cluster called prod. Put this in the Cluster's namespace.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: prod
  annotations:
    plimsoll.dev/kubeconfig-secret: prod-kubeconfig/value
    # k0s supports workers one minor behind the control plane, where Kubernetes supports three.
    plimsoll.dev/skew-policy: "1"
spec:
  configuration:
    node:
      minimumKubeletVersion: 1.32.0
