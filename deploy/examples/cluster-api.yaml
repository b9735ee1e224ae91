# A Cluster API cluster called prod. Put this in the Cluster's namespace.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: prod
  annotations:
    plimsoll.dev/kubeconfig-secret: prod-kubeconfig/value
spec:
  configuration:
    node:
      minimumKubeletVersion: 1.32.0
