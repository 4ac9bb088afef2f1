# The daemon on each node that has a GPU, and nginx on those nodes. docs/containers.md has the steps.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpussl
spec:
  selector:
    matchLabels: {app: gpussl}
  template:
    metadata:
      labels: {app: gpussl}
    spec:
      # Kubernetes itself has no label for a node with a GPU. Any one of these will do.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: gpussl, operator: In, values: [daemon]}]
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
              - matchExpressions: [{key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}]
              - matchExpressions: [{key: eks.amazonaws.com/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        # A Secret's files belong to root, and to this group.
        fsGroup: 10443
      # The kubelet makes the socket's folder for root.
      initContainers:
        - name: folder
          image: gpussl:0.3.0
          command: [chown, "10443:10443", /run/gpussl]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl}
      containers:
        - name: daemon
          image: gpussl:0.3.0
          args: [serve, --keys, /run/secrets/keys]
          securityContext:
            runAsUser: 10443
            runAsGroup: 10443
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # There is no limit on CPU: a daemon that is throttled makes every server wait.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {nvidia.com/gpu: 1}
          startupProbe:
            exec: {command: [gpussl, status]}
            periodSeconds: 2
            failureThreshold: 75
          livenessProbe:
            exec: {command: [gpussl, status]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl}
            - {name: keys, mountPath: /run/secrets/keys, readOnly: true}
        # Another user than the daemon's opens the port.
        - name: metrics
          image: gpussl:0.3.0
          args: [status, --listen, ":9836"]
          ports:
            - {name: metrics, containerPort: 9836}
          securityContext:
            runAsUser: 1000
            runAsGroup: 10443
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: /run/gpussl, type: DirectoryOrCreate}
        # The keys that the daemon holds, if there are any. It follows changes to the Secret.
        - name: keys
          secret: {secretName: gpussl-keys, optional: true, defaultMode: 0440}
---
# This goes to a node that has the daemon, and asks for no GPU. With its own key, it signs on the CPU
# whenever the daemon is away.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
spec:
  selector:
    matchLabels: {app: nginx}
  template:
    metadata:
      labels: {app: nginx}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {app: gpussl}}
              topologyKey: kubernetes.io/hostname
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nginx
          image: gpussl-nginx:0.3.0
          ports:
            - containerPort: 8443
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, KILL, SETGID, SETUID]}
          resources:
            requests: {cpu: "4", memory: 256Mi}
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl, readOnly: true}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: socket
          hostPath: {path: /run/gpussl, type: DirectoryOrCreate}
        - name: tls
          secret: {secretName: tls, defaultMode: 0400}
        - name: tmp
          emptyDir: {}
