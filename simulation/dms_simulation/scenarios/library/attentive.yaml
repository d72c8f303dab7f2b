description: Attentive driving, with short checks of the mirrors and the cluster.
timeline:
  - {action: drive, duration_s: 6}
  - {action: drive, duration_s: 54, checks: true}
