# kubectl apply -f cluster/rayjob.yaml, with KubeRay 1.6 or later. Fill in REGISTRY, BUCKET and
# MLFLOW_SERVER, and let the service account `dlvpm` read and write the bucket. Give that account
# imagePullSecrets if the nodes cannot pull from REGISTRY. GPU nodes need NVIDIA's driver 580.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dlvpm
spec:
  entrypoint: dlvpm run s3://BUCKET/cohort/job.yaml --out s3://BUCKET/runs/first --workers 2
  # If the head is lost, a new cluster goes on from the last checkpoint.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars:
      MLFLOW_TRACKING_URI: MLFLOW_SERVER
      PYTHONUNBUFFERED: "1"
      RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S: "900"
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    # The autoscaler also tells dlvpm how many GPUs the cluster can supply.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: dlvpm
          restartPolicy: Never
          containers:
            - name: ray-head
              image: REGISTRY/dlvpm-dist
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu-spot
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: dlvpm
            restartPolicy: Never
            # On GKE: cloud.google.com/gke-spot: "true"
            nodeSelector:
              eks.amazonaws.com/capacityType: SPOT
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: REGISTRY/dlvpm-dist
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
