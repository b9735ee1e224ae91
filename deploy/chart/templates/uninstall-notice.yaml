{{- /* `helm uninstall` prints no notes. It does print the name of each object that it keeps. */}}
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" (list . "-may-have-left-admission-policies-in-guests-read-me" .Release.Namespace dict) }}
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
