# Prometheus's alert rules for gpussl. docs/monitoring.md says what to do about each.
groups:
  - name: gpussl
    rules:
      - alert: GpusslDaemonDown
        expr: gpussl_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gpussl daemon on {{ $labels.instance }} does not answer.

      - alert: GpusslMetricsMissing
        expr: up{job="gpussl"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: gpussl status --listen on {{ $labels.instance }} does not answer.

      - alert: GpusslDeviceDown
        expr: gpussl_device_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.device }} on {{ $labels.instance }} has failed or hung.

      # The CPU is meant to serve at low load, and where it is quicker. So this needs either work that
      # fell back for another reason, or clients that are short of cores. The CPU is always meant to
      # serve some curves, so ECDSA counts only where it has fallen back.
      - alert: GpusslOffloadStopped
        expr: |
          sum without (algorithm, path) (
            rate(gpussl_operations_total{algorithm=~"rsa|ecdsa|mldsa", path="device"}[2m])
          ) < 0.05 * sum without (algorithm, path, reason) (
            rate(gpussl_operations_total{algorithm=~"rsa|mldsa"}[2m])
            or rate(gpussl_operations_total{algorithm="ecdsa", path="device"}[2m])
            or rate(gpussl_cpu_operations_total{algorithm="ecdsa", reason!~"low_load|cpu_quicker|no_kernel"}[2m])
          )
          and (
            sum without (algorithm, reason) (rate(gpussl_cpu_operations_total{
              algorithm=~"rsa|ecdsa|mldsa", reason!~"low_load|cpu_quicker|measuring|no_kernel"
            }[2m])) > 10
            or (gpussl_load_high == 1 and gpussl_cores_contended == 1)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is busy with private keys, and under 5% of that runs on the GPU."

      - alert: GpusslFailedCheck
        expr: increase(gpussl_device_failed_checks_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Device {{ $labels.device }} on {{ $labels.instance }} computed a wrong result, which was withheld.

      - alert: GpusslClientsRefused
        expr: increase(gpussl_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The daemon on {{ $labels.instance }} keeps refusing clients ({{ $labels.reason }}).

      - alert: GpusslHeldKeyRefused
        expr: increase(gpussl_held_key_refusals_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The daemon on {{ $labels.instance }} has refused a program one of its held keys.

      - alert: GpusslGatewayDown
        expr: gpussl_remote_gateway_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The relay on {{ $labels.instance }} cannot use the gateway at {{ $labels.gateway }}.

      - alert: GpusslRemoteCallsFailing
        expr: increase(gpussl_remote_calls_total{result!="done"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: No gateway did some of the calls of {{ $labels.instance }} ({{ $labels.result }}).

      - alert: GpusslIdentityExpiring
        expr: gpussl_identity_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The identity of the {{ $labels.role }} {{ $labels.name }} expires within 30 days.
