description: A long eyes-only glance at the rear-view mirror.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: rear_mirror, style: eyes, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
