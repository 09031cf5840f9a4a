{{- range .Values.placements }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  replicas: {{ $.Values.replicas }}
  selector:
    matchLabels: {app: {{ $.Release.Name | quote }}, imagesmith/placement: {{ .name }}}
  template:
    metadata:
      labels: {app: {{ $.Release.Name | quote }}, imagesmith/placement: {{ .name }}}
    spec:
      affinity: {{- toYaml .affinity | nindent 8 }}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: {{ .image }}
          resources: {limits: {nvidia.com/gpu: 1}}
{{- end }}
