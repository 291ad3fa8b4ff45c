# A job of a fixed size, for Kubeflow's training operator (v1). Masters are servers, and workers
# are trainers. Needs volume.yaml and the secret `oarlock`; see docs/deploy.md.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: oarlock
spec:
  runPolicy:
    # The job succeeds with its masters. This ends a worker that was restarted too late to join.
    cleanPodPolicy: Running
  paddleReplicaSpecs:
    Master:
      replicas: 2
      # Replaces a pod that a signal ended. Exit codes 1 and 2 fail the job.
      restartPolicy: ExitCode
      template: &pod
        metadata:
          annotations: {sidecar.istio.io/inject: "false"}
        spec:
          # Time to write a checkpoint.
          terminationGracePeriodSeconds: 600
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
            # The operator looks for this name. There is no startup or readiness probe, as a pod
            # that is not ready would have no DNS name.
            - name: paddle
              args: [train, job.toml, "--set=cluster.bind=::"]
              env:
                # --fresh sets the earlier run aside once for each value. Change it to start anew.
                - {name: OARLOCK_RUN_ID, value: first}
                - {name: OARLOCK_STATUS, value: "[::]:8000"}
                - {name: OARLOCK_METRICS, value: "[::]:9100"}
                - name: CPU_NUM
                  valueFrom: {resourceFieldRef: {resource: requests.cpu}}
                - name: OARLOCK_TOKEN
                  valueFrom: {secretKeyRef: {name: oarlock, key: token}}
              ports:
                - {name: master, containerPort: 36543}
                - {name: status, containerPort: 8000}
                - {name: metrics, containerPort: 9100}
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
    Worker:
      replicas: 3
      restartPolicy: ExitCode
      template: *pod
