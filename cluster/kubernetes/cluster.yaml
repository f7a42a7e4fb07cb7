# A scheduler and its workers, reachable only inside the cluster and only with the key in the secret
# sparsenb-tls. They share no disk. The secret sparsenb-bucket holds the AWS variables for the bucket.
apiVersion: v1
kind: Service
metadata: {name: sparsenb-scheduler}
spec:
  selector: {app: sparsenb-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sparsenb-scheduler}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: sparsenb-scheduler}}
  template:
    metadata: {labels: {app: sparsenb-scheduler}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: sparsenb
          command: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_CONFIG, value: /tls/tls.yaml}
            # A tile is not to blame for the evictions of the workers that held it.
            - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "20"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: sparsenb-tls}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sparsenb-worker}
spec:
  replicas: 8
  selector: {matchLabels: {app: sparsenb-worker}}
  template:
    metadata: {labels: {app: sparsenb-worker}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: sparsenb
          command: [dask, worker, "tls://sparsenb-scheduler:8786", --nthreads, "4", --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_CONFIG, value: /tls/tls.yaml}]
          envFrom: [{secretRef: {name: sparsenb-bucket}}]
          resources:
            requests: {cpu: "4", memory: 5Gi, ephemeral-storage: 3Gi}
            limits: {memory: 5Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: sparsenb-tls}}
