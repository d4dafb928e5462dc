# Alert rules for `waitgraph watch --metrics`. They expect the scrape job to be named waitgraph.
# waitgraph counts an incident only once it has lasted for --stuck-after, so those rules need no `for`.
groups:
  - name: waitgraph
    rules:
      - alert: WaitgraphSessionsStuck
        expr: sum without (waitgraph_status) (waitgraph_incidents{waitgraph_status=~"stuck|orphaned|deadlock"}) > 0
        labels:
          severity: critical
        annotations:
          summary: Sessions are stuck on {{ $labels.server_address }}:{{ $labels.server_port }}.
          description: Run waitgraph snapshot on that server to see who is at the root, and what to do.

      - alert: WaitgraphQueueDoesNotDrain
        expr: waitgraph_incidents{waitgraph_status="contended"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A lock queue on {{ $labels.server_address }}:{{ $labels.server_port }} moves, but does not drain.
          description: Ending a session will not help. Run waitgraph snapshot to see the statements that queue.

      - alert: WaitgraphBackgroundWorkFails
        expr: waitgraph_incidents{waitgraph_status="failing"} > 0
        labels:
          severity: warning
        annotations:
          summary: A subscription, the archiver or replication fails again and again on {{ $labels.server_address }}:{{ $labels.server_port }}.
          description: WAL piles up until it is mended. Run waitgraph snapshot to see what fails, and where its error is.

      - alert: WaitgraphVacuumIsHeldBack
        expr: waitgraph_notices{waitgraph_notice_kind="held-back-vacuum"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Dead rows pile up on {{ $labels.server_address }}:{{ $labels.server_port }}, because vacuum may not remove them.
          description: Run waitgraph snapshot to see who holds vacuum back, and which tables suffer.

      - alert: WaitgraphRetryStorm
        expr: waitgraph_notices{waitgraph_notice_kind="retry-storm"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Most transactions in a database on {{ $labels.server_address }}:{{ $labels.server_port }} fail.
          description: Run waitgraph snapshot to see the application and its statement.

      - alert: WaitgraphDeadlocksWereEnded
        expr: waitgraph_notices{waitgraph_notice_kind="ended-deadlocks"} > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.server_address }}:{{ $labels.server_port }} has ended a deadlock in the last minute.'
          description: Each one failed a statement. Run waitgraph report on the server's log to see the pattern.

      - alert: WaitgraphServerDown
        expr: waitgraph_up == 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.server_address }}:{{ $labels.server_port }} does not answer waitgraph.'
          description: It may be down, full or frozen. The log of waitgraph watch has the reason.

      - alert: WaitgraphCannotSeeEverything
        expr: waitgraph_blind_spots > 0 unless on (job, instance) waitgraph_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: waitgraph at {{ $labels.instance }} has a blind spot that could hide a wait.
          description: Run waitgraph doctor with the same role to see how to fix it.

      - alert: WaitgraphGuardFailed
        expr: increase(waitgraph_guard_actions_total{outcome=~"refused|failed"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The guard at {{ $labels.instance }} could not signal a session.
          description: Run waitgraph doctor with the same role to see whom it may signal.

      - alert: WaitgraphWebhookLosesEvents
        expr: increase(waitgraph_webhook_dropped_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: waitgraph at {{ $labels.instance }} could not deliver events to its webhook.
          description: The log of waitgraph watch has the events, and the reason.

      - alert: WaitgraphNotWatching
        expr: up{job="waitgraph"} == 0 or absent(up{job="waitgraph"})
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Prometheus cannot scrape waitgraph watch.
          description: Until it can, none of the other rules will fire.
