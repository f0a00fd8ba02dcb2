# A recorder and a shipper on every node. Set the image and the two URLs, and make the secret
# rcap-ship, as fleet.md shows.
apiVersion: v1
kind: Namespace
metadata:
  name: rcap
  labels:
    # No stricter level admits the node's network or its disk.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: rcap, namespace: rcap}
data:
  rcap.rules: |
    version 1
    interface any
    # A pod's packet is seen on its own interface, and again on the node's.
    dedup 1ms
    # Above the 15% at which the kubelet starts to free space.
    directory /var/lib/rcap free 20%
    # Only closed files are shipped, so a lost node takes its last minutes with it.
    # The cut-off also keeps the shipper's own uploads from being recorded and shipped in turn.
    output all rotate 256MiB or 5m keep 10GiB cutoff 100kB index
    output conns flows rotate 1m keep 7d or 1GiB compress zstd
    capture all: any
    capture conns: any
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rcap, namespace: rcap}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rcap}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rcap}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      securityContext:
        runAsGroup: 60801 # rcap
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: record
          image: &image localhost/rcap:0.2.0
          args: [run, /etc/rcap/rcap.rules, --wait, --control, /run/rcap/control]
          securityContext:
            # Kubernetes gives capabilities only to root. rcap makes its directory, becomes the
            # user rcap, and keeps NET_RAW alone.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: [NET_RAW, CHOWN, SETGID, SETUID]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            exec: {command: [rcap, status]}
            timeoutSeconds: 5
          volumeMounts:
            - {name: recording, mountPath: /var/lib}
            - {name: rules, mountPath: /etc/rcap, readOnly: true}
            - {name: control, mountPath: /run/rcap}
        - name: ship
          image: *image
          args:
            - fleet
            - ship
            - /var/lib/rcap
            - --name=$(NODE_NAME)
            - --clickhouse=https://clickhouse.example.net:8443/rcap
            - --store=s3://captures/site1
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # Each key of the secret is read as the variable of that name.
            - {name: CREDENTIALS_DIRECTORY, value: /run/credentials}
          securityContext:
            runAsUser: 60802 # rcap-ship
            runAsNonRoot: true
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: recording, mountPath: /var/lib, readOnly: true}
            - {name: credentials, mountPath: /run/credentials, readOnly: true}
      volumes:
        - name: recording
          hostPath: {path: /var/lib/rcap-node, type: DirectoryOrCreate}
        - name: rules
          configMap: {name: rcap}
        - name: control
          emptyDir: {medium: Memory}
        # Optional, so that a missing secret does not stop the recorder.
        - name: credentials
          secret: {secretName: rcap-ship, optional: true}
