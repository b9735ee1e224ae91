# A vCluster called prod in the namespace team-a. Its kubeconfig says localhost, so name its Service.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: prod
  annotations:
    plimsoll.dev/kubeconfig-secret: vc-prod/config
    plimsoll.dev/server: https://prod.team-a.svc:443
spec:
  configuration:
    node:
      minimumKubeletVersion: 1.32.0
