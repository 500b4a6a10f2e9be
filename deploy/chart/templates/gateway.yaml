{{- with .Values.gateway }}
{{- if .enabled }}
{{- $name := printf "%s-gateway" $.Release.Name }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty .tlsSecret)) }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  # A template cannot be changed, so another claim makes another template.
  {{- $template := printf "%s-%s" $name (toJson .claim | sha256sum | trunc 8) }}
  name: {{ $template }}
  labels:
    {{- include "microtome.labels" $ | nindent 4 }}
spec:
  spec:
    devices:
      requests:
        - name: vf
          exactly: {{ toJson .claim }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "microtome.labels" $ | nindent 4 }}
spec:
  replicas: {{ int .replicas }}
  # A new replica may need the VF of an old one.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "microtome.selector" $ | nindent 6 }}
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        {{- include "microtome.labels" $ | nindent 8 }}
        app.kubernetes.io/component: gateway
    spec:
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      resourceClaims:
        - name: vf
          resourceClaimTemplateName: {{ $template }}
      containers:
        - name: gateway
          {{- include "microtome.image" $ | nindent 10 }}
          command:
            - microtome-gateway
            - --models={{ ternary "/usr/share/microtome" "/models" (empty .models) }}
            - --http=:8000
            - --grpc=:8001
            {{- if .apiKeySecret }}
            - --api-key-file=/etc/microtome/api-key/key
            {{- end }}
            {{- if .tlsSecret }}
            - --tls-cert=/etc/microtome/tls/tls.crt
            - --tls-key=/etc/microtome/tls/tls.key
            {{- end }}
          args: {{ toJson .args }}
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
          # The Service goes on sending requests for a moment after a pod is deleted.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- include "microtome.security" (dict "user" 65532) | nindent 10 }}
          resources: {{ merge (dict "claims" (list (dict "name" "vf"))) .resources | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if .models }}
            - { name: models, mountPath: /models, readOnly: true }
            {{- end }}
            {{- if .apiKeySecret }}
            - { name: api-key, mountPath: /etc/microtome/api-key, readOnly: true }
            {{- end }}
            {{- if .tlsSecret }}
            - { name: tls, mountPath: /etc/microtome/tls, readOnly: true }
            {{- end }}
      volumes:
        {{- with .models }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
        {{- with .apiKeySecret }}
        - { name: api-key, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "microtome.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "microtome.selector" $ | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc{{ if not .tlsSecret }}, appProtocol: kubernetes.io/h2c{{ end }} }
{{- end }}
{{- end }}
