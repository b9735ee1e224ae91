{{- /* Each control plane has a namespace of its own, so no Role can hold these. */}}
{{- define "plimsoll.rules.control-planes" }}
{{- if ne .Values.mode "hypershift" }}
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
{{- end }}
- apiGroups: [hypershift.openshift.io]
  resources: [hostedcontrolplanes]
  verbs: [list, watch, patch]
{{- if not .Values.externalHcco }}
- apiGroups: [hypershift.openshift.io]
  resources: [hostedcontrolplanes/status]
  verbs: [patch]
{{- if and .Values.namespaces (ne .Values.mode "standalone") }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [service-network-admin-kubeconfig, admin-kubeconfig]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
{{- end }}

{{- define "plimsoll.rules.clusters" }}
- apiGroups: [hypershift.openshift.io]
  resources: [hostedclusters]
  verbs: [get, list, watch{{ if ne .Values.mode "standalone" }}, patch{{ end }}]
- apiGroups: [hypershift.openshift.io]
  resources: [hostedclusters/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if not .Values.externalHcco }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "plimsoll.metadata" (list . "" .Release.Namespace dict) }}
{{- include "plimsoll.grant" (list . "-control-planes" "" (include "plimsoll.rules.control-planes" .)) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "plimsoll.grant" (list $ "-clusters" . (include "plimsoll.rules.clusters" $)) }}
{{- end }}
