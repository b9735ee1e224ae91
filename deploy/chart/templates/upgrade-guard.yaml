{{- /*
A binding either refuses or warns, and each cluster has its own action. So there is a policy for each
action, and each passes the clusters that have another.
*/}}
{{- if include "plimsoll.guards" . }}
{{- range $mode := ternary (list "hypershift" "standalone") (list .Values.mode) (eq .Values.mode "auto") }}
{{- range $action := list "Deny" "Warn" }}
{{- $suffix := printf "-guard-%s-%s" $mode (lower $action) }}
{{- $metadata := include "plimsoll.metadata" (list $ $suffix "" (dict "plimsoll.dev/guard-for" $mode)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  # A fault in the policy must not block an edit.
  failurePolicy: Ignore
  {{- if eq $mode "hypershift" }}
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [hypershift.openshift.io], apiVersions: ["*"], resources: [hostedclusters]}
  matchConditions:
    # In standalone mode, a release is no control plane.
    - name: is-hypershifts
      expression: {{ include "plimsoll.cel.is-hypershifts" (list $ "oldObject") | quote }}
  variables:
    {{- include "plimsoll.cel.hosted-cluster-update" $ | trim | nindent 4 }}
  {{- else }}
  # It is evaluated against each HostedCluster in the edited object's namespace.
  paramKind: {apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster}
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [cluster.x-k8s.io, k0smotron.io], apiVersions: ["*"], resources: [clusters]}
      - {operations: [UPDATE], apiGroups: [kamaji.clastix.io], apiVersions: ["*"], resources: [tenantcontrolplanes]}
      - operations: [UPDATE]
        apiGroups: [controlplane.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [kubeadmcontrolplanes, kamajicontrolplanes, k0smotroncontrolplanes]
  matchConditions:
    - name: is-its-cluster
      expression: >-
        request.resource.group == 'controlplane.cluster.x-k8s.io'
          ? dyn(oldObject).metadata.?ownerReferences.orValue([]).exists(owner,
              owner.kind == 'Cluster' && owner.apiVersion.startsWith('cluster.x-k8s.io/') &&
              owner.name == dyn(params).metadata.name)
          : request.name == dyn(params).metadata.name
    # Of several providers' clusters with one name, a discovered HostedCluster belongs to its source.
    - name: is-its-provider
      expression: >-
        !{{ include "plimsoll.cel.is-hypershifts" (list $ "params") }} &&
        string(dyn(params).metadata.?labels[?'plimsoll.dev/discovered-from'].orValue('secret')) in
          ['secret', {'kamaji.clastix.io': 'kamaji', 'k0smotron.io': 'k0smotron'}[?request.resource.group].orValue('cluster-api')]
    # A version that a controller sets is guarded at its parent. A Cluster has the label too, and is the parent.
    - name: is-edited-by-users
      expression: >-
        request.resource.group == 'cluster.x-k8s.io' ||
        !dyn(oldObject).metadata.?labels[?'topology.cluster.x-k8s.io/owned'].hasValue() &&
        !dyn(oldObject).metadata.?ownerReferences.orValue([]).exists(owner,
          owner.kind in ['KamajiControlPlane', 'K0smotronControlPlane'])
  variables:
    {{- include "plimsoll.cel.provider-update" $ | trim | nindent 4 }}
  {{- end }}
    {{- include "plimsoll.cel.judgement" $ | trim | nindent 4 }}
    - name: outcome
      expression: >-
        variables.exempt || variables.action == 'off' ? 'off'
        : !variables.safe ? variables.action
        : variables.target > 0 ? 'off'
        : {{ ternary "'warn'" "variables.action" (eq $mode "hypershift") }}
  validations:
    - expression: variables.outcome != '{{ lower $action }}'
      reason: Forbidden
      message: This upgrade is unsafe, or cannot be judged. See the annotation plimsoll.dev/allow-upgrade-to.
      messageExpression: >-
        variables.cause + ' To go ahead {{ ternary "anyway" "without this warning" (eq $action "Deny") }}, annotate this ' +
        request.kind.kind + ' with plimsoll.dev/allow-upgrade-to=' + variables.overrideNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ include "plimsoll.name" $ }}{{ $suffix }}
  validationActions: [{{ $action }}]
  {{- if eq $mode "standalone" }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
  {{- include "plimsoll.served-namespaces" $ }}
{{- end }}
{{- end }}
{{- end }}
