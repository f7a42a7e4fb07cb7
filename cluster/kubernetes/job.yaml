# One run, from a bucket into a bucket. It resumes in a new pod if this one, or the scheduler's, is evicted.
apiVersion: batch/v1
kind: Job
metadata: {name: sparsenb-denoise}
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]  # evictions are free
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      initContainers:
        - name: wait-for-scheduler
          image: sparsenb
          command: [python, -c, 'import distributed; distributed.Client("tls://sparsenb-scheduler:8786", timeout=3600).close()']
          env: [{name: DASK_CONFIG, value: /tls/tls.yaml}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      containers:
        - name: denoise
          image: sparsenb
          command: [sparsenb, denoise, "s3://my-bucket/in.ome.tif", "s3://my-bucket/out.ome.zarr", --scheduler, "tls://sparsenb-scheduler:8786"]
          env: [{name: DASK_CONFIG, value: /tls/tls.yaml}]
          envFrom: [{secretRef: {name: sparsenb-bucket}}]
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 3Gi}
            limits: {memory: 2Gi}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes:
        - {name: tls, secret: {secretName: sparsenb-tls}}
