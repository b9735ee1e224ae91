# A vCluster called prod in the namespace team-a. Its kubeconfig says localhost, so name its Service.
# It must sync real nodes from the host: the Nodes that it invents by default have no kubelet version to judge.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: prod
  annotations:
    plimsoll.dev/kubeconfig-secret: vc-prod/config
    plimsoll.dev/server: https://prod.team-a.svc:443
    # vCluster creates each Node without a status, so an admission policy would refuse none.
    plimsoll.dev/enforcement: "Off"
spec:
  configuration:
    node:
      minimumKubeletVersion: 1.32.0
