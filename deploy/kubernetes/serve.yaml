# Serves a job's model from the shared volume. Needs volume.yaml and the secret `oarlock-serve`; see
# docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app: oarlock-serve}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: oarlock-serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: oarlock}}
        # Holds the copy of a model that is in S3.
        - {name: cache, emptyDir: {}}
      containers:
        - name: oarlock
          # For an online job, out/published.
          args: [serve, out/model, "--listen=[::]:8080"]
          env:
            # Not the job's token, which would let clients change the model.
            - name: OARLOCK_TOKEN
              valueFrom: {secretKeyRef: {name: oarlock-serve, key: token}}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          lifecycle:
            # SIGTERM closes the port, so the Service must have dropped the pod by then.
            preStop: {sleep: {seconds: 5}}
          image: oarlock:0.1.0
          workingDir: /mnt/oarlock
          volumeMounts:
            - {name: shared, mountPath: /mnt/oarlock, readOnly: true}
            - {name: cache, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: oarlock-serve
spec:
  selector: {app: oarlock-serve}
  ports:
    - {name: http, port: 80, targetPort: http}
