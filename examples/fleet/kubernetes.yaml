# Two pods that have a GPU and the keys, and front ends on any nodes that have neither. Nothing here
# needs a hostPath. docs/containers.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: gpu
spec:
  # Each pod gets a name of its own, so that relays know both, and choose between them.
  clusterIP: None
  selector: {app: gpussl-gpu}
  ports:
    - {name: gateway, port: 9837}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpu
spec:
  serviceName: gpu
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: gpussl-gpu}
  template:
    metadata:
      labels: {app: gpussl-gpu}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: gpussl-gpu}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        # Both containers are in the gateway's group, and each has only its own Secret mounted.
        fsGroup: 10444
      containers:
        - name: keys
          image: gpussl:0.3.0
          args: [serve, --keys, /run/secrets/keys, --group, "10443",
                 --gateway-socket, /run/gpussl/gateway.sock, --gateway-group, "10444"]
          securityContext:
            runAsUser: 10443
            runAsGroup: 10443
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {nvidia.com/gpu: 1}
          livenessProbe:
            exec: {command: [gpussl, status]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl}
            - {name: keys, mountPath: /run/secrets/keys, readOnly: true}
        - name: gateway
          image: gpussl-fleet:0.3.0
          args: [gateway, --listen, ":9837", --identity, /run/secrets/fleet/gateway.pem,
                 --socket, /run/gpussl/gateway.sock]
          ports:
            - {name: gateway, containerPort: 9837}
          securityContext:
            runAsUser: 10444
            runAsGroup: 10444
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 256Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl, readOnly: true}
            - {name: identity, mountPath: /run/secrets/fleet, readOnly: true}
      volumes:
        - name: socket
          emptyDir: {}
        - name: keys
          secret: {secretName: gpussl-keys, defaultMode: 0440}
        - name: identity
          secret: {secretName: gpussl-gateway, defaultMode: 0440}
---
# A pod's containers share its network, so this keeps the daemon from connecting to anything.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpu
spec:
  podSelector:
    matchLabels: {app: gpussl-gpu}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9837}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10443
      # As a sidecar, the relay starts before nginx and stops after it.
      initContainers:
        - name: relay
          image: gpussl-fleet:0.3.0
          restartPolicy: Always
          args: [serve, --identity, /run/secrets/fleet/identity.pem,
                 --remote, "gpu-0.gpu:9837", "gpu-1.gpu:9837"]
          securityContext:
            runAsUser: 10443
            runAsGroup: 10443
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 64Mi}
          startupProbe:
            exec: {command: [gpussl, status]}
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - {name: socket, mountPath: /run/gpussl}
            - {name: identity, mountPath: /run/secrets/fleet, readOnly: true}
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
          emptyDir: {}
        - name: identity
          secret: {secretName: gpussl-web, defaultMode: 0440}
        - name: tls
          secret: {secretName: tls, defaultMode: 0400}
        - name: tmp
          emptyDir: {}
