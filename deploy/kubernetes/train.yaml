# One training job: 3 servers, with every shard on two of them, and 3 trainers. They are Indexed
# Jobs, which ./resize scales while they run, and which end with the training as a StatefulSet would
# not. Needs Kubernetes 1.31 or later, volume.yaml and the secret `oarlock`; see docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: oarlock
data:
  # Keep these two in step with the Jobs' `completions` and `parallelism`.
  PADDLE_PSERVERS_IP_PORT_LIST: oarlock-server-0.oarlock:6170,oarlock-server-1.oarlock:6170,oarlock-server-2.oarlock:6170
  PADDLE_TRAINERS_NUM: "3"
  # How many servers the job began with. It must not change while any pod runs.
  OARLOCK_FIRST_SERVERS: "3"
  PADDLE_PORT: "6170"
  OARLOCK_METRICS: "[::]:9100"
---
# Gives each pod the name JOB-INDEX.oarlock, from its start and while it drains.
apiVersion: v1
kind: Service
metadata:
  name: oarlock
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: oarlock}
  ports:
    - {name: job, port: 6170}
---
# Evicts one server at a time. A Job's pods cannot have `maxUnavailable`, so this is one less than
# the servers' `completions`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oarlock-server
spec:
  minAvailable: 2
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: oarlock, role: server}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock-server
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # Two pods of one index would compete for its name.
  podReplacementPolicy: Failed
  backoffLimit: 100
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # A mistake in flags, job file or environment, which no retry mends.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  # No process exits 0 before the job's results are on disk. One that is restarted after that
  # would find no peers, so it is not waited for.
  successPolicy:
    rules: [{succeededCount: 1}]
  template:
    metadata:
      labels: {app: oarlock, role: server}
    spec:
      subdomain: oarlock
      restartPolicy: Never
      # Time to copy its shards to the others, or else to write a checkpoint.
      terminationGracePeriodSeconds: 600
      # Oarlock sees the pods' names and not their nodes, so any two may hold the same shard.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: oarlock, role: server}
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
        - {name: cache, emptyDir: {}}
      containers:
        - name: oarlock
          # A new pod's name may still resolve to the old pod, so it cannot listen on its name.
          # `::` takes IPv4 as well as IPv6.
          args: [train, job.toml, "--set=cluster.bind=::", --set=cluster.replicas=2]
          envFrom: [{configMapRef: {name: oarlock}}]
          env:
            # Kubernetes would add this at the end of the list, too late for $(...) below.
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: TRAINING_ROLE, value: PSERVER}
            - {name: POD_IP, value: oarlock-server-$(JOB_COMPLETION_INDEX).oarlock}
            # The same for all of the Job's pods, so --fresh sets the earlier run aside only once.
            - name: OARLOCK_RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - {name: OARLOCK_STATUS, value: "[::]:8000"}
            - name: OARLOCK_TOKEN
              valueFrom: {secretKeyRef: {name: oarlock, key: token}}
          ports:
            - {name: job, containerPort: 6170}
            - {name: status, containerPort: 8000}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
            terminationGracePeriodSeconds: 10
          image: oarlock:0.1.0
          workingDir: /mnt/oarlock
          volumeMounts:
            - {name: shared, mountPath: /mnt/oarlock}
            - {name: cache, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock-trainer
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  podReplacementPolicy: Failed
  backoffLimit: 100
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  successPolicy:
    rules: [{succeededCount: 1}]
  template:
    metadata:
      labels: {app: oarlock, role: trainer}
    spec:
      subdomain: oarlock
      restartPolicy: Never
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
        - {name: cache, emptyDir: {}}
      containers:
        - name: oarlock
          args: [train, job.toml]
          envFrom: [{configMapRef: {name: oarlock}}]
          env:
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: TRAINING_ROLE, value: TRAINER}
            - {name: POD_IP, value: oarlock-trainer-$(JOB_COMPLETION_INDEX).oarlock}
            - {name: PADDLE_TRAINER_ID, value: $(JOB_COMPLETION_INDEX)}
            - name: CPU_NUM
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
            - name: OARLOCK_TOKEN
              valueFrom: {secretKeyRef: {name: oarlock, key: token}}
          ports:
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
            terminationGracePeriodSeconds: 10
          image: oarlock:0.1.0
          workingDir: /mnt/oarlock
          volumeMounts:
            - {name: shared, mountPath: /mnt/oarlock}
            - {name: cache, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 4Gi}
