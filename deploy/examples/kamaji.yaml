# A Kamaji TenantControlPlane called prod. Put this in its namespace: the Secret
# prod-admin-kubeconfig and its key admin.conf are found with no annotation.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: prod
spec:
  configuration:
    node:
      minimumKubeletVersion: 1.32.0
