# One floor for every production cluster, and a higher one from March.
apiVersion: plimsoll.dev/v1alpha1
kind: KubeletPolicy
metadata:
  name: production
spec:
  clusterSelector:
    matchLabels: {env: prod}
  minimumKubeletVersion: "1.32.0"
  schedule:
    - {minimumKubeletVersion: "1.33.0", from: "2027-03-01T00:00:00Z"}
