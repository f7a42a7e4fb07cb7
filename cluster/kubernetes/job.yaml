# One run. A pod that is evicted is started again, and resumes.
apiVersion: batch/v1
kind: Job
metadata: {name: sparsenb-denoise}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: denoise
          image: sparsenb
          command: [sparsenb, denoise, /data/in.ome.tif, /data/out.ome.zarr, --scheduler, "tls://sparsenb-scheduler:8786"]
          env: [{name: DASK_CONFIG, value: /tls/tls.yaml}]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: sparsenb-tls}}
        - {name: data, persistentVolumeClaim: {claimName: sparsenb-data}}
