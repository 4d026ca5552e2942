# A sweep on Kubernetes, with KubeRay 1.6 or later. GPU pods start when the sweep needs them, and the
# cluster is deleted at its end. Fill in the image and the volume claim, as docs/clusters.md says.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tgsweep
spec:
  entrypoint: tgsweep launch grid
  backoffLimit: 2  # a new cluster goes on from the sweep folder
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # the older one does not tell a sweep whether it may add GPUs
      idleTimeoutSeconds: 300
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it holds the driver and the datasets, and trains nothing
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image registry.example.org/tgsweep:latest
              workingDir: /work  # gets sweeps/ and mlflow.db
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "off"}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: work, mountPath: /work}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: tgsweep}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
