# promtool test rules iolens.test.yml
rule_files: [iolens.rules.yml]
evaluation_interval: 1m

tests:
  - name: a storm is a job's metadata calls on all its nodes, on a shared file system
    interval: 1m
    input_series:
      # 6,000 a second on each of two nodes.
      - series: iolens_call_duration_seconds_count{instance="n1",job_id="7",user="ada",mount="/scratch",operation="stat"}
        values: 0+360000x20
      - series: iolens_call_duration_seconds_count{instance="n2",job_id="7",user="ada",mount="/scratch",operation="open"}
        values: 0+360000x20
      # Reads, calls on a local disk, and a burst of one minute.
      - series: iolens_call_duration_seconds_count{instance="n1",job_id="8",user="bo",mount="/scratch",operation="read"}
        values: 0+9000000x20
      - series: iolens_call_duration_seconds_count{instance="n1",job_id="8",user="bo",mount="/tmp",operation="stat"}
        values: 0+9000000x20
      - series: iolens_call_duration_seconds_count{instance="n3",job_id="9",user="cy",mount="/scratch",operation="open"}
        values: 0x8 9000000x12
    alert_rule_test:
      - { eval_time: 4m, alertname: IolensMetadataStorm }
      - eval_time: 10m
        alertname: IolensMetadataStorm
        exp_alerts:
          - exp_labels: { severity: warning, job_id: "7", user: ada, mount: /scratch }
            exp_annotations:
              summary: Job 7 of ada makes 12k metadata calls a second on /scratch.

  - name: a mount is stuck if several wait for it, and one job's long wait is only a warning
    interval: 1m
    input_series:
      - series: iolens_oldest_stuck_call_seconds{instance="n1",job_id="7",user="ada",mount="/scratch"}
        values: 10+60x3 stale
      - series: iolens_oldest_stuck_call_seconds{instance="n2",job_id="8",user="bo",mount="/scratch"}
        values: 20+60x3 stale
      - series: iolens_oldest_stuck_call_seconds{instance="n3",job_id="9",user="cy",mount="/home"}
        values: 10+60x10
    alert_rule_test:
      - { eval_time: 1m, alertname: IolensMountStuck }
      - eval_time: 3m
        alertname: IolensMountStuck
        exp_alerts:
          - exp_labels: { severity: critical, mount: /scratch }
            exp_annotations:
              summary: Calls on /scratch have not returned for over a minute, in 2 jobs or nodes.
      - { eval_time: 3m, alertname: IolensCallStuck }
      - { eval_time: 6m, alertname: IolensMountStuck }
      - eval_time: 6m
        alertname: IolensCallStuck
        exp_alerts:
          - exp_labels: { severity: warning, job_id: "9", user: cy, mount: /home }
            exp_annotations:
              summary: Job 9 of cy has waited 6m 10s for a call on /home.

  - name: a GPU is starved if it idles for I/O, and not if it idles for another reason
    interval: 1m
    input_series:
      - series: iolens_gpu_sampled_seconds_total{instance="n1",job_id="7",user="ada"}
        values: 0+240x40
      - series: iolens_gpu_lost_seconds_total{instance="n1",job_id="7",user="ada"}
        values: 0+120x40
      - series: iolens_gpu_sampled_seconds_total{instance="n2",job_id="8",user="bo"}
        values: 0+60x40
      - series: iolens_gpu_idle_seconds_total{instance="n2",job_id="8",user="bo"}
        values: 0+55x40
      - series: iolens_gpu_lost_seconds_total{instance="n2",job_id="8",user="bo"}
        values: 0+3x40
    alert_rule_test:
      - { eval_time: 10m, alertname: IolensGpuStarved }
      - eval_time: 30m
        alertname: IolensGpuStarved
        exp_alerts:
          - exp_labels: { severity: warning, job_id: "7", user: ada }
            exp_annotations:
              summary: The GPUs of job 7 of ada wait for I/O for 50% of the time.

  - name: a helper is down if it does not come back
    interval: 1m
    input_series:
      - series: iolens_helper_up{instance="n1",user="ada"}
        values: 0x20
      - series: iolens_helper_up{instance="n1",user="bo"}
        values: 0 0 1x18
    alert_rule_test:
      - eval_time: 15m
        alertname: IolensHelperDown
        exp_alerts:
          - exp_labels: { severity: info, instance: n1, user: ada }
            exp_annotations:
              summary: The jobs of ada on n1 have no metrics. See `journalctl -u iolens` there.
