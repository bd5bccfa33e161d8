apiVersion: apps/v1
kind: Deployment
metadata: {name: oncoflow-pacs}
spec:
  # One gateway owns the state. Senders repeat a C-STORE that fails during a restart.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: oncoflow-pacs}
  template:
    metadata:
      labels: {app.kubernetes.io/name: oncoflow-pacs}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: oncoflow/components
          command: [python, -m, oncoflow, pacs]
          args:
            - breast-multisite
            - --server=http://breast-multisite-predictor.oncoflow.svc
            - --caller=PACS
            - --send-to=PACS@pacs.example.org:104
            - --host=0.0.0.0
            - --state=/state/gateway
            - --metrics-port=8080
          env:
            - name: ONCOFLOW_TOKEN
              valueFrom:
                secretKeyRef: {name: oncoflow, key: ONCOFLOW_TOKEN}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: oncoflow-pacs}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: oncoflow-pacs}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 30Gi}
---
apiVersion: v1
kind: Service
metadata: {name: oncoflow-pacs}
spec:
  selector: {app.kubernetes.io/name: oncoflow-pacs}
  ports:
    - {name: dicom, port: 11112, targetPort: dicom}
