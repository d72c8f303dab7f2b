description: A long head-led glance at the right mirror.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: right_mirror, style: head, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
