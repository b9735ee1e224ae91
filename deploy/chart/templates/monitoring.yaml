apiVersion: v1
kind: Service
{{ include "plimsoll.metadata" (list . "" .Release.Namespace dict) }}
spec:
  # A replica that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    {{- include "plimsoll.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "plimsoll.metadata" (list . "" .Release.Namespace .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # `namespace` must stay the HostedCluster's, and not become the pod's.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "plimsoll.metadata" (list . "" .Release.Namespace .Values.prometheusRule.labels) }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- with $url := .Values.prometheusRule.runbookUrl }}
  {{- range (first $alerts.groups).rules }}
  {{- $link := replace "docs/alerts.md" $url .annotations.runbook }}
  {{- $_ := set (set .annotations "runbook" $link) "runbook_url" $link }}
  {{- end }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" (list . "-dashboard" .Release.Namespace .Values.dashboard.labels) }}
data:
  plimsoll.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
