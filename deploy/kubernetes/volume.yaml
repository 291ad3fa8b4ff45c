# Holds job.toml, its data and its `output`. Every pod mounts it, so name a storageClassName that
# offers ReadWriteMany and file locks if the default one does not.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
