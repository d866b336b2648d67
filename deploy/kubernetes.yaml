# Three nodes of a cluster. Set the image and CDC_PD first. See docs/deploy.md.

# The API, the console and the metrics. Without TLS, whoever reaches a pod can do anything.
apiVersion: v1
kind: Service
metadata:
  name: tiderace
spec:
  selector:
    app.kubernetes.io/name: tiderace
  ports:
    - name: api
      port: 8300
      targetPort: api
---
# Gives each pod the name that it advertises.
apiVersion: v1
kind: Service
metadata:
  name: tiderace-peer
spec:
  clusterIP: None
  # A node gets work before its probe has passed, and hands work over while it terminates.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tiderace
  ports:
    - name: api
      port: 8300
      targetPort: api
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiderace
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tiderace
---
# For the names, not the disks: a node that comes back under its address clears the hold on GC that a crash left in PD.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tiderace
spec:
  replicas: 3
  serviceName: tiderace-peer
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
    whenScaled: Delete
  selector:
    matchLabels:
      app.kubernetes.io/name: tiderace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tiderace
    spec:
      # On SIGTERM a node hands its work to the others, within 30 seconds.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tiderace
      containers:
        - name: cdc
          image: tiderace:0.1.0
          args:
            - server
            - --pd=$(CDC_PD)
            - --addr=0.0.0.0:8300
            - --advertise-addr=$(POD_NAME).tiderace-peer.$(POD_NAMESPACE).svc:8300
            - --data-dir=/var/lib/tiderace
          env:
            - name: CDC_PD
              value: http://pd:2379
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: api
              containerPort: 8300
          # This route is about one node, and answers 503 until that has loaded the schema. /api/v2/health is about
          # the cluster, and would fail on every pod at once.
          startupProbe:
            httpGet:
              path: /status
              port: api
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet:
              path: /status
              port: api
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /status
              port: api
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              # Three quarters of this become the budget for buffered rows.
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/tiderace
  # A node waits when a disk of its own is full. On the machine's disk it would be evicted first.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
